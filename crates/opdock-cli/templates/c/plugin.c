/* A plugin for opdock, and for any other TVM FFI host. Without the `opdock` command:
 *
 *     cc -O2 -shared -fPIC -Wl,-Bsymbolic -I include src/plugin.c -o {{name}}.so */
#include <opdock.h>

/* The function is also an op, which `opdock run` and `opdock check` can use. */
OPDOCK_MANIFEST(
    "format = 1\n"
    "name = '{{name}}'\n"
    "version = '0.1.0'\n"
    "[[op]]\n"
    "schema = 'add_one(x: float32[...]) -> (y: float32[...])'\n"
    "kernels = { cpu = 'add_one' }\n");

OPDOCK_DOC(add_one, "Sets each element of `y` to that of `x` plus one.")
OPDOCK_EXPORT(add_one) {
  if (num_args != 2) {
    return opdock_raise("TypeError", "add_one: expected 2 arguments (x, y), got %d", num_args);
  }
  const DLTensor* x = opdock_tensor(&args[0]);
  const DLTensor* y = opdock_tensor(&args[1]);
  if (!opdock_is_array(x, kDLFloat, 32) || !opdock_is_array(y, kDLFloat, 32)) {
    return opdock_raise("TypeError", "add_one: x and y must be contiguous float32 on the CPU");
  }
  long long count = opdock_count(x), room = opdock_count(y);
  if (count != room) {
    return opdock_raise("ValueError", "add_one: x has %lld elements, y has %lld", count, room);
  }
  const float* from = opdock_data(x);
  float* to = opdock_data(y);
  for (long long i = 0; i < count; i++) to[i] = from[i] + 1.0f;
  return 0;
}
