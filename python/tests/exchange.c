/* The exchange API of a library whose every array is on rocm:3, where its stream is 1003. */
#include <opdock.h>

static int export_tensor(void* array, DLManagedTensorVersioned** out) {
  static float data;
  static DLManagedTensorVersioned tensor = {
      {1, 1}, NULL, NULL, 0, {&data, {kDLROCM, 3}, 0, {kDLFloat, 32, 1}, NULL, NULL, 0}};
  *out = &tensor;
  return 0;
}

static int refuse_import(DLManagedTensorVersioned* tensor, void** out) { return -1; }

static int current_stream(int32_t device_type, int32_t device_id, void** out) {
  *out = (void*)(intptr_t)(1000 + device_id);
  return 0;
}

static const struct {
  uint32_t version[2];
  void *previous, *allocate, *export_tensor, *import_tensor, *describe, *current_stream;
} exchange = {{1, 2}, NULL, NULL, export_tensor, refuse_import, NULL, current_stream};

OPDOCK_EXPORT(table) {
  *result = opdock_pointer(kTVMFFIOpaquePtr, &exchange);
  return 0;
}

OPDOCK_EXPORT(capsule_name) {
  *result = opdock_pointer(kTVMFFIOpaquePtr, "dlpack_exchange_api");
  return 0;
}
