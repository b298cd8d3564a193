/* Functions that show what native code was given, and ops with each kind of argument. */
#define _POSIX_C_SOURCE 200809L
#include <opdock.h>
#include <string.h>
#include <time.h>

OPDOCK_MANIFEST(
    "format = 1\n"
    "name = 'probes'\n"
    "version = '1.0.0'\n"
    "[[op]]\n"
    "schema = 'bump(mut x: float32[...], by: float = 1.0) -> ()'\n"
    "kernels = { cpu = 'bump' }\n"
    "[[op]]\n"
    "schema = 'blank(x: T[N], extra: T[N]?, to: dtype = int32) -> (same: T[N], twice: to[2 * N])'\n"
    "kernels = { cpu = 'nothing' }\n"
    "[[op]]\n"
    "schema = 'same(x: T[]) -> (y: T[])'\n"
    "kernels = { cpu = 'same' }\n");

int PyGILState_Check(void);

OPDOCK_EXPORT(nothing) { return 0; }

OPDOCK_EXPORT(bump) {
  const DLTensor* tensor = opdock_tensor(&args[0]);
  float* x = opdock_data(tensor);
  for (int64_t i = 0; i < opdock_count(tensor); i++) x[i] += (float)args[1].v_float64;
  return 0;
}

OPDOCK_EXPORT(same) {
  const DLTensor *x = opdock_tensor(&args[0]), *y = opdock_tensor(&args[1]);
  memcpy(opdock_data(y), opdock_data(x), x->dtype.bits / 8);
  return 0;
}

/* Sets y = x + 1, without saying that it writes y. */
OPDOCK_EXPORT(add_one) {
  const DLTensor *x = opdock_tensor(&args[0]), *y = opdock_tensor(&args[1]);
  float *from = opdock_data(x), *to = opdock_data(y);
  for (int64_t i = 0; i < opdock_count(x); i++) to[i] = from[i] + 1;
  return 0;
}

OPDOCK_EXPORT(address) {
  *result = opdock_int((intptr_t)opdock_data(opdock_tensor(&args[0])));
  return 0;
}

OPDOCK_EXPORT(holds_gil) {
  *result = opdock_int(PyGILState_Check());
  return 0;
}

OPDOCK_EXPORT(stream) {
  DLDevice device = opdock_tensor(&args[0])->device;
  *result = opdock_int((intptr_t)TVMFFIEnvGetStream(device.device_type, device.device_id));
  return 0;
}

/* A tensor like the argument, from the allocator that the caller lends. */
OPDOCK_EXPORT(allocate_like) {
  TVMFFIObjectHandle tensor;
  if (TVMFFIEnvTensorAlloc(opdock_tensor(&args[0]), &tensor) != 0) return -1;
  *result = opdock_pointer(kTVMFFITensor, tensor);
  return 0;
}

/* Keeps its argument, and returns the one that it kept before. */
OPDOCK_EXPORT(swap) {
  static TVMFFIAny kept;
  *result = kept;
  return TVMFFIAnyViewToOwnedAny(&args[0], &kept);
}

OPDOCK_EXPORT(fail) { return opdock_raise(opdock_string(&args[0]), "as asked"); }

/* Calls a function with a borrowed tensor on the stack, and returns its sum afterwards. */
OPDOCK_EXPORT(lend) {
  float data[2] = {1, 2};
  int64_t shape = 2;
  DLTensor tensor = {data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &shape, NULL, 0};
  TVMFFIAny argument = opdock_pointer(kTVMFFIDLTensorPtr, &tensor), ignored = opdock_none();
  if (TVMFFIFunctionCall(args[0].v_obj, &argument, 1, &ignored) != 0) return -1;
  *result = opdock_float(data[0] + data[1]);
  return 0;
}

/* Says that it has started, and runs until it is interrupted. */
OPDOCK_EXPORT(spin) {
  *(volatile uint8_t*)opdock_data(opdock_tensor(&args[0])) = 1;
  while (TVMFFIEnvCheckSignals() == 0) nanosleep(&(struct timespec){0, 1000000}, NULL);
  return -2;
}
