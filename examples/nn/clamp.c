/* A plugin in C that declares an op. Try: opdock check examples/nn/clamp.c */
#include <opdock.h>

OPDOCK_MANIFEST(
    "format = 1\n"
    "name = 'small'\n"
    "version = '1.0.0'\n"
    "[[op]]\n"
    "schema = 'clamp(x: float32[...], low: float = -1.0, high: float = 1.0) -> (y: float32[...])'\n"
    "doc = 'Limits each element to the range from low to high.'\n"
    "kernels = { cpu = 'clamp' }\n");

/* The op has checked the call: these are contiguous float32 tensors of one shape, and two floats. */
OPDOCK_EXPORT(clamp) {
  const DLTensor* input = opdock_tensor(&args[0]);
  const float* x = opdock_data(input);
  float low = (float)args[1].v_float64, high = (float)args[2].v_float64;
  float* y = opdock_data(opdock_tensor(&args[3]));
  for (int64_t i = 0, count = opdock_count(input); i < count; i++) {
    y[i] = x[i] < low ? low : x[i] > high ? high : x[i];
  }
  return 0;
}
