// Launches an empty task as TVM's compiled kernels do: through a slot that the loader fills.
#include <tvm/ffi/c_api.h>

typedef struct { void* sync_handle; int32_t num_task; } Group;
int (*__TVMBackendParallelLaunch)(int (*task)(int, Group*, void*), void* data, int count);

static int task(int index, Group* group, void* count) {
  if (index == 0) *(int64_t*)count = group->num_task;
  return 0;
}

// Returns the number of tasks.
int __tvm_ffi_launch(void* self, const TVMFFIAny* args, int32_t n, TVMFFIAny* out) {
  out->type_index = kTVMFFIInt;
  return __TVMBackendParallelLaunch(task, &out->v_int64, 0);
}
