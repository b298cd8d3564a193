// A plugin with a kernel of its own. As C++, it has the same ops for the CPU alone.
#include <opdock.h>

#ifdef __CUDACC__
#define TARGETS(name) "kernels = { cpu = '" name "', cuda = '" name "' }\n"

__global__ void multiply_on_gpu(const float* a, const float* b, float scale, float* y, int64_t count) {
  int64_t at = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
  if (at < count) y[at] = scale * a[at] * b[at];
}
#else
#define TARGETS(name) "kernels.cpu = '" name "'\n"
#endif

OPDOCK_MANIFEST("format = 1\n name = 'square'\n version = '1.0.0'\n"
                "[[op]]\n schema = 'square(x: float32[...]) -> (y: float32[...])'\n"
                "backward = 'square_backward'\n" TARGETS("square")
                "[[op]]\n schema = 'square_backward(grad_y: float32[...], x: float32[...]) -> (grad_x: float32[...])'\n"
                TARGETS("square_backward"));

static int multiply(const TVMFFIAny& first, const TVMFFIAny& second, float scale, const TVMFFIAny& result) {
  const DLTensor* output = opdock_tensor(&result);
  float *a = (float*)opdock_data(opdock_tensor(&first)), *b = (float*)opdock_data(opdock_tensor(&second));
  float* y = (float*)opdock_data(output);
  int64_t count = opdock_count(output);
#ifdef __CUDACC__
  if (output->device.device_type == kDLCUDA && count > 0) {
    auto stream = (cudaStream_t)TVMFFIEnvGetStream(kDLCUDA, output->device.device_id);
    multiply_on_gpu<<<(count + 255) / 256, 256, 0, stream>>>(a, b, scale, y, count);
    cudaError_t status = cudaGetLastError();
    return status == cudaSuccess ? 0 : opdock_raise("RuntimeError", "%s", cudaGetErrorString(status));
  }
#endif
  for (int64_t at = 0; at < count; at++) y[at] = scale * a[at] * b[at];
  return 0;
}

OPDOCK_EXPORT(square) { return multiply(args[0], args[0], 1, args[1]); }
OPDOCK_EXPORT(square_backward) { return multiply(args[0], args[1], 2, args[2]); }
