/* Ops with each kind of input and output that a schema can have. */
#include <opdock.h>
#include <string.h>

OPDOCK_MANIFEST(
    "format = 1\n"
    "name = 'varied-ops'\n"
    "version = '1.0.0'\n"
    "[[op]]\n"
    "schema = 'accumulate(mut total: float64[N], x: float64[N]) -> ()'\n"
    "kernels = { cpu = 'accumulate' }\n"
    "[[op]]\n"
    "schema = 'halves(x: float64[N], pad: int = 1) "
    "-> (low: float64[N / 2], high: float64[N - N / 2 + pad])'\n"
    "kernels = { cpu = 'halves' }\n"
    "[[op]]\n"
    "schema = 'shift(x: float64[N], bias: float64[N]?, more: float64[N]*, by: float = 0.0) "
    "-> (y: float64[N])'\n"
    "kernels = { cpu = 'shift' }\n"
    "backward = 'shift_backward'\n"
    "[[op]]\n"
    "schema = 'shift_backward(grad_y: float64[N]) -> (grad_x: float64[N], grad_bias: float64[N])'\n"
    "kernels = { cpu = 'shift_backward' }\n"
    "[[op]]\n"
    "schema = '''zeros(n: int, to: dtype = float16, limit: float = inf, axes: list[int] = [0, 1], "
    "note: str = 'a\") -> (', mode: str = 'max', exact: bool = true) -> (y: to[n])'''\n"
    "kernels = { cpu = 'zeros' }\n"
    "args = ['y']\n"
    "[[op]]\n"
    "schema = 'zeros_like(x: Tensor) -> (y: Tensor)'\n"
    "kernels = { cpu = 'zeros' }\n"
    "args = ['y']\n"
    "infer = 'same'\n"
    "[[op]]\n"
    "schema = 'sized(x: T[N], k: int) -> (y: uint8[min(N, k), max(N % 4, 2), N * sizeof(T)])'\n"
    "kernels = { cpu = 'zeros' }\n"
    "args = ['y']\n");

static double* numbers(const TVMFFIAny* value) { return opdock_data(opdock_tensor(value)); }
static int64_t count(const TVMFFIAny* value) { return opdock_count(opdock_tensor(value)); }

static void add(const TVMFFIAny* total, const TVMFFIAny* x) {
  for (int64_t i = 0; i < count(x); i++) numbers(total)[i] += numbers(x)[i];
}

OPDOCK_EXPORT(accumulate) {
  add(&args[0], &args[1]);
  return 0;
}

OPDOCK_EXPORT(halves) {
  const double* x = numbers(&args[0]);
  int64_t all = count(&args[0]), low = count(&args[2]);
  for (int64_t i = 0; i < low; i++) numbers(&args[2])[i] = x[i];
  for (int64_t i = 0; i < count(&args[3]); i++) numbers(&args[3])[i] = low + i < all ? x[low + i] : 0;
  return 0;
}

OPDOCK_EXPORT(shift) {
  for (int64_t i = 0; i < count(&args[4]); i++) numbers(&args[4])[i] = args[3].v_float64;
  add(&args[4], &args[0]);
  if (opdock_tensor(&args[1])) add(&args[4], &args[1]);
  const TVMFFISeqCell* more = opdock_cell(args[2].v_obj);
  for (int64_t i = 0; i < more->size; i++) add(&args[4], (const TVMFFIAny*)more->data + i);
  return 0;
}

OPDOCK_EXPORT(shift_backward) {
  for (int64_t i = 0; i < count(&args[0]); i++) {
    numbers(&args[1])[i] = numbers(&args[2])[i] = numbers(&args[0])[i];
  }
  return 0;
}

OPDOCK_EXPORT(zeros) {
  const DLTensor* y = opdock_tensor(&args[0]);
  memset(opdock_data(y), 0, opdock_count(y) * y->dtype.bits / 8);
  return 0;
}

/* Describes one output that is like the one input. */
OPDOCK_EXPORT(same) {
  TVMFFIByteArray name = {"ffi.Array", 9};
  TVMFFIObjectHandle make_array;
  if (TVMFFIFunctionGetGlobal(&name, &make_array)) return -1;
  int status = TVMFFIFunctionCall(make_array, (TVMFFIAny*)args, 1, result);
  TVMFFIObjectDecRef(make_array);
  return status;
}
