/* Results that not every Python library can hold. */
#include <opdock.h>

/* A map of the keys and values that are given in turn. */
OPDOCK_EXPORT(map_of) {
  TVMFFIByteArray name = {"ffi.Map", 7};
  TVMFFIObjectHandle make_map;
  if (TVMFFIFunctionGetGlobal(&name, &make_map)) return -1;
  int status = TVMFFIFunctionCall(make_map, (TVMFFIAny*)args, num_args, result);
  TVMFFIObjectDecRef(make_map);
  return status;
}

/* A tensor of two elements, from a dtype, a device, a byte offset, a stride and a rank. */
OPDOCK_EXPORT(describe) {
  static _Alignas(64) float data[16] = {1, 2, 3, 4};
  static int64_t shape[100], strides[100];
  static DLManagedTensorVersioned managed = {.version = {1, 1}};
  int32_t rank = (int32_t)args[4].v_int64;
  for (int32_t axis = 0; axis < rank; axis++) shape[axis] = strides[axis] = 1;
  shape[0] = 2;
  strides[0] = args[3].v_int64;
  managed.dl_tensor = (DLTensor){
      data, args[1].v_device, rank, args[0].v_dtype, shape, strides, (uint64_t)args[2].v_int64};
  TVMFFIObjectHandle tensor;
  if (TVMFFITensorFromDLPackVersioned(&managed, 0, 0, &tensor)) return -1;
  *result = opdock_pointer(kTVMFFITensor, tensor);
  return 0;
}
