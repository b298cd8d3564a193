// The least that any library can do, to compare runtimes with.
#include <tvm/ffi/c_api.h>

// `TVMFFIFunctionCall` without a check or an object: one jump.
__attribute__((aligned(64))) int floor_jump(TVMFFISafeCallType* kernel, TVMFFIAny* args, int32_t n,
                                            TVMFFIAny* out) {
  return (*kernel)(0, args, n, out);
}

int64_t floor_add(int64_t a, int64_t b) { return a + b; }
