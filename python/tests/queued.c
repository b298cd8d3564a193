/* A kernel that queues a copy, and the exchange API of a library that has one array on cuda:0. */
#include <dlfcn.h>
#include <opdock.h>

static void* stream;
static DLManagedTensorVersioned array = {
    {1, 1}, NULL, NULL, 0, {NULL, {kDLCUDA, 0}, 1, {kDLUInt, 8, 1}, (int64_t[]){4}, NULL, 0}};

static int export_tensor(void* object, DLManagedTensorVersioned** out) { return *out = &array, 0; }
static int current_stream(int32_t kind, int32_t index, void** out) { return *out = stream, 0; }

static const struct {
  uint32_t version[2];
  void *previous, *allocate, *export_tensor, *import_tensor, *describe, *current_stream;
} exchange = {{1, 2}, NULL, NULL, export_tensor, export_tensor, NULL, current_stream};

OPDOCK_EXPORT(table) { return *result = opdock_pointer(kTVMFFIOpaquePtr, &exchange), 0; }
OPDOCK_EXPORT(capsule_name) { return *result = opdock_pointer(kTVMFFIOpaquePtr, "dlpack_exchange_api"), 0; }
OPDOCK_EXPORT(describe) { return array.dl_tensor.data = args[0].v_ptr, stream = args[1].v_ptr, 0; }

OPDOCK_EXPORT(copy) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context = (void*)100;
  int (*push)(void*) = dlsym(driver, "cuCtxPushCurrent_v2"), (*pop)(void**) = dlsym(driver, "cuCtxPopCurrent_v2");
  int (*copy)(void*, void*, size_t, void*) = dlsym(driver, "cuMemcpyDtoDAsync_v2");
  void *from = opdock_data(opdock_tensor(&args[0])), *to = opdock_data(opdock_tensor(&args[1]));
  return push(context) || copy(to, from, 4, TVMFFIEnvGetStream(kDLCUDA, 0)) || pop(&context);
}
