// A plugin for opdock, and for any other TVM FFI host. Its headers come with
// `pip install apache-tvm-ffi`; or set OPDOCK_TVM_FFI to a folder that has them.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/function.h>

namespace {

using tvm::ffi::TensorView;

float* Floats(const TensorView& tensor, const char* name) {
  if (tensor.dtype() != DLDataType{kDLFloat, 32, 1} || tensor.device().device_type != kDLCPU ||
      !tensor.IsContiguous()) {
    TVM_FFI_THROW(TypeError) << name << " must be contiguous float32 on the CPU";
  }
  return reinterpret_cast<float*>(static_cast<char*>(tensor.data_ptr()) + tensor.byte_offset());
}

void AddOne(TensorView x, TensorView y) {
  const float* from = Floats(x, "add_one: x");
  float* to = Floats(y, "add_one: y");
  const int64_t count = x.numel();
  if (count != y.numel()) {
    TVM_FFI_THROW(ValueError) << "add_one: x has " << count << " elements, y has " << y.numel();
  }
  for (int64_t i = 0; i < count; i++) to[i] = from[i] + 1.0f;
}

}  // namespace

// The function is also an op, which `opdock run` and `opdock check` can use.
extern "C" TVM_FFI_DLL_EXPORT const char __opdock_manifest[] = R"toml(
format = 1
name = "{{name}}"
version = "0.1.0"

[[op]]
schema = "add_one(x: float32[...]) -> (y: float32[...])"
kernels = { cpu = "add_one" }
)toml";

TVM_FFI_DLL_EXPORT_TYPED_FUNC(add_one, AddOne);
#ifdef TVM_FFI_DLL_EXPORT_TYPED_FUNC_DOC
TVM_FFI_DLL_EXPORT_TYPED_FUNC_DOC(add_one, "Sets each element of `y` to that of `x` plus one.");
#endif
