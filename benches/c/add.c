/* Adds two vectors, as an op and as a plain function. */
#include <opdock.h>

OPDOCK_MANIFEST(
    "format = 1\n"
    "name = 'bench'\n"
    "version = '1.0.0'\n"
    "[[op]]\n"
    "schema = 'add(a: float32[N], b: float32[N]) -> (c: float32[N])'\n"
    "kernels = { cpu = 'add' }\n");

OPDOCK_EXPORT(add) {
  const DLTensor* first = opdock_tensor(&args[0]);
  const float *a = opdock_data(first), *b = opdock_data(opdock_tensor(&args[1]));
  float* c = opdock_data(opdock_tensor(&args[2]));
  for (int64_t i = 0, count = opdock_count(first); i < count; i++) c[i] = a[i] + b[i];
  return 0;
}
