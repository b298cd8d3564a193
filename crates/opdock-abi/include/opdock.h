/* The TVM FFI ABI for C11 and C++17: all that a plugin or a host needs, in one file.
 *
 * A plugin links against nothing, as its host provides these functions. Unless a comment says
 * otherwise, one that returns `int` gives 0, or raises an error on this thread and gives -1.
 * Arguments are borrowed for the call. What arrives in `out` or `result` is the caller's to release.
 *
 * To use it beside <tvm/ffi/c_api.h>, include that one first. */
#ifndef OPDOCK_H_
#define OPDOCK_H_

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#if !defined(DLPACK_DLPACK_H_) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

#ifdef _WIN32
#define OPDOCK_EXPORTED __declspec(dllexport)
#else
#define OPDOCK_EXPORTED __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
#define OPDOCK_VISIBLE extern "C" OPDOCK_EXPORTED
extern "C" {
#else
#define OPDOCK_VISIBLE OPDOCK_EXPORTED
#endif

/* ---- Tensors, as DLPack describes them ---- */

#ifndef DLPACK_DLPACK_H_
#define DLPACK_DLPACK_H_ /* A later dlpack.h would define these again. */
#define DLPACK_MAJOR_VERSION 1
#define DLPACK_MINOR_VERSION 1
#define DLPACK_FLAG_BITMASK_READ_ONLY UINT64_C(1)
#define DLPACK_FLAG_BITMASK_IS_COPIED UINT64_C(2)
#define DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED UINT64_C(4)

typedef enum {
  kDLCPU = 1, kDLCUDA, kDLCUDAHost, kDLOpenCL, kDLVulkan = 7, kDLMetal, kDLVPI, kDLROCM,
  kDLROCMHost, kDLExtDev, kDLCUDAManaged, kDLOneAPI, kDLWebGPU, kDLHexagon, kDLMAIA, kDLTrn
} DLDeviceType;

typedef enum {
  kDLInt, kDLUInt, kDLFloat, kDLOpaqueHandle, kDLBfloat, kDLComplex, kDLBool, kDLFloat8_e3m4,
  kDLFloat8_e4m3, kDLFloat8_e4m3b11fnuz, kDLFloat8_e4m3fn, kDLFloat8_e4m3fnuz, kDLFloat8_e5m2,
  kDLFloat8_e5m2fnuz, kDLFloat8_e8m0fnu, kDLFloat6_e2m3fn, kDLFloat6_e3m2fn, kDLFloat4_e2m1fn
} DLDataTypeCode;

typedef struct { uint32_t major, minor; } DLPackVersion;
typedef struct { DLDeviceType device_type; int32_t device_id; } DLDevice;
typedef struct { uint8_t code, bits; uint16_t lanes; } DLDataType;

typedef struct {
  void* data; /* The first element is `byte_offset` past this. */
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t* shape;
  int64_t* strides; /* In elements. NULL stands for row-major order. */
  uint64_t byte_offset;
} DLTensor;

typedef struct DLManagedTensor {
  DLTensor dl_tensor;
  void* manager_ctx;
  void (*deleter)(struct DLManagedTensor*);
} DLManagedTensor;

typedef struct DLManagedTensorVersioned {
  DLPackVersion version;
  void* manager_ctx;
  void (*deleter)(struct DLManagedTensorVersioned*);
  uint64_t flags;
  DLTensor dl_tensor;
} DLManagedTensorVersioned;
#endif

#if DLPACK_MAJOR_VERSION == 1 && DLPACK_MINOR_VERSION < 2
/* Makes a tensor like `prototype`. On failure, calls `set_error` and gives -1. */
typedef int (*DLPackManagedTensorAllocator)(
    DLTensor* prototype, DLManagedTensorVersioned** out, void* error_context,
    void (*set_error)(void* error_context, const char* kind, const char* message));
#endif

#ifndef TVM_FFI_C_API_H_

/* ---- Values and objects ---- */

/* What a value holds. From kTVMFFIStaticObjectBegin on, it is a counted object. */
enum {
  kTVMFFIAny = -1, kTVMFFINone, kTVMFFIInt, kTVMFFIBool, kTVMFFIFloat, kTVMFFIOpaquePtr,
  kTVMFFIDataType, kTVMFFIDevice, kTVMFFIDLTensorPtr, kTVMFFIRawStr, kTVMFFIByteArrayPtr,
  kTVMFFIObjectRValueRef, kTVMFFISmallStr, kTVMFFISmallBytes, kTVMFFIUnchanged,
  kTVMFFIStaticObjectBegin = 64, kTVMFFIObject = 64, kTVMFFIStr, kTVMFFIBytes, kTVMFFIError,
  kTVMFFIFunction, kTVMFFIShape, kTVMFFITensor, kTVMFFIArray, kTVMFFIMap, kTVMFFIModule,
  kTVMFFIOpaquePyObject, kTVMFFIList, kTVMFFIDict, kTVMFFIVisitInterrupt, kTVMFFIBigInt,
  kTVMFFIDynObjectBegin = 128
};

/* A deleter destroys the contents for Strong, and frees the memory for Weak. */
enum {
  kTVMFFIObjectDeleterFlagBitMaskStrong = 1, kTVMFFIObjectDeleterFlagBitMaskWeak,
  kTVMFFIObjectDeleterFlagBitMaskBoth
};
enum { kTVMFFIBacktraceUpdateModeReplace, kTVMFFIBacktraceUpdateModeAppend };

typedef void* TVMFFIObjectHandle;
typedef struct { uint32_t major, minor, patch; } TVMFFIVersion;
typedef struct { const char* data; size_t size; } TVMFFIByteArray;

/* The start of every object. */
typedef struct {
  uint64_t combined_ref_count; /* Strong in the low half, weak in the high half. */
  int32_t type_index;
  uint32_t __padding;
  void (*deleter)(void* self, int flags);
} TVMFFIObject;

/* A tagged value. Every byte that its member does not use is zero. */
typedef struct {
  int32_t type_index;
  union { uint32_t zero_padding, small_str_len; };
  union {
    int64_t v_int64; /* Also a bool. */
    uint64_t v_uint64;
    double v_float64;
    void* v_ptr;
    const char* v_c_str;
    TVMFFIObject* v_obj;
    DLDataType v_dtype;
    DLDevice v_device;
    char v_bytes[8];
  };
} TVMFFIAny;

/* Every function's signature. The caller sets `result` to None first. */
typedef int (*TVMFFISafeCallType)(void* handle, const TVMFFIAny* args, int32_t num_args,
                                  TVMFFIAny* result);

/* What follows an object's header. A string's is a TVMFFIByteArray, and a tensor's a DLTensor. */
typedef struct { const int64_t* data; size_t size; } TVMFFIShapeCell;
typedef struct { void* data; int64_t size, capacity; void (*data_deleter)(void*); } TVMFFISeqCell;
typedef struct { TVMFFISafeCallType safe_call; void* cpp_call; } TVMFFIFunctionCell;
typedef struct { void* handle; } TVMFFIOpaqueObjectCell;
typedef struct {
  TVMFFIByteArray kind, message, backtrace;
  void (*update_backtrace)(TVMFFIObjectHandle self, const TVMFFIByteArray* text, int32_t mode);
  TVMFFIObjectHandle cause_chain, extra_context; /* Absent from errors made before ABI 0.1.8. */
} TVMFFIErrorCell;

typedef struct { void (*delete_space)(void* space); } TVMFFIObjectAllocHeader;
typedef struct {
  void* (*allocate)(size_t size, size_t alignment, int32_t type_index, void* context);
  void* context;
} TVMFFICustomAllocator;

/* The version of the ABI that the runtime speaks. */
void TVMFFIGetVersion(TVMFFIVersion* out);
/* Take and release a strong reference. Both accept NULL. */
int TVMFFIObjectIncRef(TVMFFIObjectHandle object);
int TVMFFIObjectDecRef(TVMFFIObjectHandle object);
/* Wraps `handle` in an object, which passes it to `deleter` when it dies. */
int TVMFFIObjectCreateOpaque(void* handle, int32_t type_index, void (*deleter)(void*),
                             TVMFFIObjectHandle* out);
/* The process's allocator for objects. One that is set must live as long as the process. */
TVMFFICustomAllocator* TVMFFIGetCustomAllocator(void);
int TVMFFISetCustomAllocator(TVMFFICustomAllocator* allocator);
/* Makes a borrowed value, such as an argument, one that can be kept or returned. */
int TVMFFIAnyViewToOwnedAny(const TVMFFIAny* view, TVMFFIAny* out);
/* Copy `input` into a string, bytes, or an integer (two's complement, in 64-bit words). */
int TVMFFIStringFromByteArray(const TVMFFIByteArray* input, TVMFFIAny* out);
int TVMFFIBytesFromByteArray(const TVMFFIByteArray* input, TVMFFIAny* out);
int TVMFFIBigIntFromByteArray(const TVMFFIByteArray* input, TVMFFIAny* out);
/* The words of an integer of any size, borrowed from `value`. */
TVMFFIByteArray TVMFFIBigIntGetContentByteArray(const TVMFFIAny* value);
/* Convert between a dtype and its name, such as "float32". */
int TVMFFIDataTypeFromString(const TVMFFIByteArray* text, DLDataType* out);
int TVMFFIDataTypeToString(const DLDataType* dtype, TVMFFIAny* out);

/* ---- Errors ---- */

/* Takes this thread's raised error, or NULL. */
void TVMFFIErrorMoveFromRaised(TVMFFIObjectHandle* out);
/* Raise an error on this thread: an existing one, one from a text, or one from joined texts. */
void TVMFFIErrorSetRaised(TVMFFIObjectHandle error);
void TVMFFIErrorSetRaisedFromCStr(const char* kind, const char* message);
void TVMFFIErrorSetRaisedFromCStrParts(const char* kind, const char** parts, int32_t count);
/* Make an error without raising it. `cause` and `context` may be NULL. */
int TVMFFIErrorCreate(const TVMFFIByteArray* kind, const TVMFFIByteArray* message,
                      const TVMFFIByteArray* backtrace, TVMFFIObjectHandle* out);
int TVMFFIErrorCreateWithCauseAndExtraContext(
    const TVMFFIByteArray* kind, const TVMFFIByteArray* message, const TVMFFIByteArray* backtrace,
    TVMFFIObjectHandle cause, TVMFFIObjectHandle context, TVMFFIObjectHandle* out);
/* The stack as text, valid until this thread asks again. */
const TVMFFIByteArray* TVMFFIBacktrace(const char* file, int line, const char* function,
                                       int cross_boundary);

/* ---- Tensor objects ---- */

/* Take over a DLPack tensor. Where they are not 0, `alignment` and `contiguous` are checked. */
int TVMFFITensorFromDLPack(DLManagedTensor* from, int32_t alignment, int32_t contiguous,
                           TVMFFIObjectHandle* out);
int TVMFFITensorFromDLPackVersioned(DLManagedTensorVersioned* from, int32_t alignment,
                                    int32_t contiguous, TVMFFIObjectHandle* out);
/* Share a tensor's memory until the deleter of `out` is called. */
int TVMFFITensorToDLPack(TVMFFIObjectHandle from, DLManagedTensor** out);
int TVMFFITensorToDLPackVersioned(TVMFFIObjectHandle from, DLManagedTensorVersioned** out);
/* A tensor laid out as `prototype`, which keeps `source` alive. Its bounds are not checked. */
int TVMFFITensorCreateUnsafeView(TVMFFIObjectHandle source, const DLTensor* prototype,
                                 TVMFFIObjectHandle* out);

/* ---- Reflection ---- */

enum {
  kTVMFFIFieldFlagBitMaskWritable = 1 << 0, kTVMFFIFieldFlagBitMaskHasDefault = 1 << 1,
  kTVMFFIFieldFlagBitMaskIsStaticMethod = 1 << 2, kTVMFFIFieldFlagBitMaskSEqHashIgnore = 1 << 3,
  kTVMFFIFieldFlagBitMaskSEqHashDefPattern = 1 << 4,
  kTVMFFIFieldFlagBitMaskDefaultFromFactory = 1 << 5, kTVMFFIFieldFlagBitMaskReprOff = 1 << 6,
  kTVMFFIFieldFlagBitMaskCompareOff = 1 << 7, kTVMFFIFieldFlagBitMaskHashOff = 1 << 8,
  kTVMFFIFieldFlagBitMaskInitOff = 1 << 9, kTVMFFIFieldFlagBitMaskKwOnly = 1 << 10,
  kTVMFFIFieldFlagBitSetterIsFunctionObj = 1 << 11,
  kTVMFFIFieldFlagBitMaskSEqHashDefSimple = 1 << 12
};
enum {
  kTVMFFISEqHashKindUnsupported, kTVMFFISEqHashKindTreeNode, kTVMFFISEqHashKindFreeVar,
  kTVMFFISEqHashKindDAGNode, kTVMFFISEqHashKindConstTreeNode, kTVMFFISEqHashKindUniqueInstance
};

typedef int (*TVMFFIFieldGetter)(void* field, TVMFFIAny* result);
typedef int (*TVMFFIFieldSetter)(void* field, const TVMFFIAny* value);
typedef int (*TVMFFIObjectCreator)(TVMFFIObjectHandle* result);

typedef struct {
  TVMFFIByteArray name, doc, metadata;
  int64_t flags, size, alignment, offset; /* The offset counts from the object's header. */
  TVMFFIFieldGetter getter;
  void* setter; /* A TVMFFIFieldSetter, or a function object if the flags say so. */
  TVMFFIAny default_value_or_factory;
  int32_t field_static_type_index;
} TVMFFIFieldInfo;

typedef struct { TVMFFIByteArray name, doc, metadata; int64_t flags; TVMFFIAny method; } TVMFFIMethodInfo;
typedef struct { const TVMFFIAny* data; int32_t size, begin_index; } TVMFFITypeAttrColumn;
typedef struct {
  TVMFFIByteArray doc;
  TVMFFIObjectCreator creator;
  int32_t total_size, structural_eq_hash_kind;
} TVMFFITypeMetadata;

typedef struct TVMFFITypeInfo {
  int32_t type_index, type_depth;
  TVMFFIByteArray type_key;
  const struct TVMFFITypeInfo** type_ancestors; /* `type_depth` of them, the root first. */
  uint64_t type_key_hash;
  int32_t num_fields, num_methods;
  const TVMFFIFieldInfo* fields;
  const TVMFFIMethodInfo* methods;
  const TVMFFITypeMetadata* metadata;
} TVMFFITypeInfo;

/* The index of a type. An unknown key is an error. */
int TVMFFITypeKeyToIndex(const TVMFFIByteArray* key, int32_t* out);
/* The index of a type, which is added if it is new. `static_index` is -1 for all but the ABI's. */
int32_t TVMFFITypeGetOrAllocIndex(const TVMFFIByteArray* key, int32_t static_index, int32_t depth,
                                  int32_t child_slots, int32_t can_overflow, int32_t parent);
/* A type's description, which lives as long as the process. */
const TVMFFITypeInfo* TVMFFIGetTypeInfo(int32_t index);
/* Add to a type's description. The runtime copies what it keeps. */
int TVMFFITypeRegisterField(int32_t index, const TVMFFIFieldInfo* info);
int TVMFFITypeRegisterMethod(int32_t index, const TVMFFIMethodInfo* info);
int TVMFFITypeRegisterMetadata(int32_t index, const TVMFFITypeMetadata* metadata);
int TVMFFITypeRegisterAttr(int32_t index, const TVMFFIByteArray* name, const TVMFFIAny* value);
/* One attribute's values by type index, or NULL if no type has it. */
const TVMFFITypeAttrColumn* TVMFFIGetTypeAttrColumn(const TVMFFIByteArray* name);

/* ---- Functions ---- */

/* A function that passes `handle` to `call`, and at its end to `deleter`, which may be NULL. */
int TVMFFIFunctionCreate(void* handle, TVMFFISafeCallType call, void (*deleter)(void*),
                         TVMFFIObjectHandle* out);
/* Calls a function. Set `result` to None first. */
int TVMFFIFunctionCall(TVMFFIObjectHandle function, TVMFFIAny* args, int32_t count, TVMFFIAny* result);
/* The global function of this name. An unknown name is no error: it gives NULL. */
int TVMFFIFunctionGetGlobal(const TVMFFIByteArray* name, TVMFFIObjectHandle* out);
/* Register a global function, the second with its documentation and metadata. */
int TVMFFIFunctionSetGlobal(const TVMFFIByteArray* name, TVMFFIObjectHandle function,
                            int allow_override);
int TVMFFIFunctionSetGlobalFromMethodInfo(const TVMFFIMethodInfo* info, int allow_override);
/* Fill a NULL `slot` through `init`, or empty a full one through `deinit`: once among all threads. */
int TVMFFIHandleInitOnce(void** slot, int (*init)(void**));
int TVMFFIHandleDeinitOnce(void** slot, int (*deinit)(void*));
#endif

/* ---- The environment ---- */

typedef void* TVMFFIStreamHandle;

/* This thread's current stream on a device. `previous` may be NULL. */
int TVMFFIEnvSetStream(int32_t device_type, int32_t device_id, TVMFFIStreamHandle stream,
                       TVMFFIStreamHandle* previous);
TVMFFIStreamHandle TVMFFIEnvGetStream(int32_t device_type, int32_t device_id);
/* The tensor allocator of this thread, or `globally` of all. `previous` may be NULL. */
int TVMFFIEnvSetDLPackManagedTensorAllocator(DLPackManagedTensorAllocator allocator, int globally,
                                             DLPackManagedTensorAllocator* previous);
DLPackManagedTensorAllocator TVMFFIEnvGetDLPackManagedTensorAllocator(void);
/* A new tensor from that allocator, with the shape, dtype and device of `prototype`. */
int TVMFFIEnvTensorAlloc(DLTensor* prototype, TVMFFIObjectHandle* out);
/* Not 0 if the host's language has an interrupt pending, and long work should stop. */
int TVMFFIEnvCheckSignals(void);
/* Tells the runtime of a function of the host's language, such as "PyErr_CheckSignals". */
int TVMFFIEnvRegisterCAPI(const char* name, void* symbol);
/* A function of an imported module, or else a global one. `context` is the value of the library's
 * `__tvm_ffi__library_ctx`. The handle is borrowed from that module. */
int TVMFFIEnvModLookupFromImports(void* context, const char* name, TVMFFIObjectHandle* out);
/* Gives the pointer variable `name` the value `symbol` in each library that is loaded later. */
int TVMFFIEnvModRegisterContextSymbol(const char* name, void* symbol);
/* Adds a symbol to the system lib. It may be called before `main`. */
int TVMFFIEnvModRegisterSystemLibSymbol(const char* name, void* symbol);

/* ---- Services for kernels ----
 * A shared library that is to run in any host reaches each through a pointer variable that the
 * loader fills, named as the function with `__` in front. */

typedef struct { void* sync_handle; int32_t num_task; } TVMParallelGroupEnv;
typedef int (*FTVMParallelLambda)(int task, TVMParallelGroupEnv* group, void* data);

/* Runs `count` tasks, or one for each thread if that is 0, and waits for them. */
int TVMBackendParallelLaunch(FTVMParallelLambda task, void* data, int count);
/* Waits until every task of the group has arrived. */
int TVMBackendParallelBarrier(int task, TVMParallelGroupEnv* group);
/* Borrow aligned scratch memory, which is NULL on failure, and give it back. */
void* TVMBackendAllocWorkspace(int device_type, int device_id, uint64_t bytes, int dtype_code,
                               int dtype_bits);
int TVMBackendFreeWorkspace(int device_type, int device_id, void* space);
/* Runs `body(data)` unless `flag`, which starts as NULL, shows that it has run. */
int TVMBackendRunOnce(void** flag, int (*body)(void*), void* data, int size);
/* The older name of TVMFFIEnvModLookupFromImports. */
int TVMBackendGetFuncFromEnv(void* context, const char* name, TVMFFIObjectHandle* out);

#ifdef __cplusplus
}
#endif

/* ---- Conveniences: these are opdock's own, and need nothing more of a host ---- */

#define OPDOCK_PARAMS                                                           \
  __attribute__((unused)) void* handle, __attribute__((unused)) const TVMFFIAny* args, \
  __attribute__((unused)) int32_t num_args, __attribute__((unused)) TVMFFIAny* result

#ifdef OPDOCK_SYSTEM_LIB
#define OPDOCK_SYMBOL(kind, name)                                                            \
  static int kind##name(OPDOCK_PARAMS);                                                      \
  __attribute__((constructor)) static void opdock_add##kind##name(void) {                    \
    TVMFFIEnvModRegisterSystemLibSymbol(#kind OPDOCK_SYSTEM_LIB #name,                       \
                                        __extension__(void*) kind##name);                    \
  }                                                                                          \
  static int kind##name(OPDOCK_PARAMS)
#else
#define OPDOCK_SYMBOL(kind, name) OPDOCK_VISIBLE int kind##name(OPDOCK_PARAMS)
#endif

/* Starts an exported function, whose body sees `args`, `num_args` and `result`:
 *
 *     OPDOCK_EXPORT(count) { *result = opdock_int(num_args); return 0; }
 *
 * With -DOPDOCK_SYSTEM_LIB='"demo_"', it joins the system lib under that prefix instead. */
#define OPDOCK_EXPORT(name) OPDOCK_SYMBOL(__tvm_ffi_, name)

/* Documents an exported function with a string literal. */
#define OPDOCK_DOC(name, text)                        \
  OPDOCK_SYMBOL(__tvm_ffi__doc_, name) {              \
    TVMFFIByteArray doc = {text, sizeof(text) - 1};   \
    return TVMFFIStringFromByteArray(&doc, result);   \
  }

/* Declares the library's ops. The argument is a string literal that holds a manifest. */
#define OPDOCK_MANIFEST(text) OPDOCK_VISIBLE const char __opdock_manifest[] = text

/* Raises an error of a kind such as "ValueError", and gives -1: `return opdock_raise(...);`. */
__attribute__((format(printf, 2, 3)))
static inline int opdock_raise(const char* kind, const char* format, ...) {
  char message[1024];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  TVMFFIErrorSetRaisedFromCStr(kind, message);
  return -1;
}

/* A value of a type whose payload is an integer or a pointer. */
static inline TVMFFIAny opdock_value(int32_t type_index, int64_t payload) {
  TVMFFIAny value = {type_index, {0}, {payload}};
  return value;
}

static inline TVMFFIAny opdock_none(void) { return opdock_value(kTVMFFINone, 0); }
static inline TVMFFIAny opdock_int(int64_t number) { return opdock_value(kTVMFFIInt, number); }
static inline TVMFFIAny opdock_pointer(int32_t type_index, const void* pointer) {
  return opdock_value(type_index, (int64_t)(intptr_t)pointer);
}
static inline TVMFFIAny opdock_float(double number) {
  TVMFFIAny value = opdock_value(kTVMFFIFloat, 0);
  value.v_float64 = number;
  return value;
}

/* What follows the header of an object. */
static inline void* opdock_cell(TVMFFIObjectHandle object) { return (TVMFFIObject*)object + 1; }

/* The tensor in a value, which comes in two forms, or NULL if it holds none. */
static inline DLTensor* opdock_tensor(const TVMFFIAny* value) {
  if (value->type_index == kTVMFFITensor) return (DLTensor*)opdock_cell(value->v_obj);
  return value->type_index == kTVMFFIDLTensorPtr ? (DLTensor*)value->v_ptr : NULL;
}

/* The text in a value, which comes in three forms, or NULL if it holds none. It ends in NUL. */
static inline const char* opdock_string(const TVMFFIAny* value) {
  if (value->type_index == kTVMFFIStr) return ((TVMFFIByteArray*)opdock_cell(value->v_obj))->data;
  if (value->type_index == kTVMFFISmallStr) return value->v_bytes;
  return value->type_index == kTVMFFIRawStr ? value->v_c_str : NULL;
}

/* The address of a tensor's first element. */
static inline void* opdock_data(const DLTensor* tensor) {
  return (void*)((uintptr_t)tensor->data + tensor->byte_offset);
}

/* How many elements a tensor has. */
static inline int64_t opdock_count(const DLTensor* tensor) {
  int64_t count = 1;
  for (int32_t axis = 0; axis < tensor->ndim; axis++) count *= tensor->shape[axis];
  return count;
}

/* Whether a tensor is a plain array: on the CPU, in row-major order, and of this dtype. */
static inline int opdock_is_array(const DLTensor* tensor, int dtype_code, int bits) {
  if (!tensor || tensor->device.device_type != kDLCPU) return 0;
  if (tensor->dtype.code != dtype_code || tensor->dtype.bits != bits) return 0;
  if (tensor->dtype.lanes != 1) return 0;
  if (!tensor->strides || opdock_count(tensor) == 0) return 1;
  int64_t step = 1;
  for (int32_t axis = tensor->ndim; axis-- > 0; step *= tensor->shape[axis]) {
    if (tensor->shape[axis] != 1 && tensor->strides[axis] != step) return 0;
  }
  return 1;
}

/* ---- A parallel loop, on the host's pool of threads ---- */

/* Does the indices from `begin` up to, but not including, `end`. */
typedef int (*OpdockLoopBody)(int64_t begin, int64_t end, void* data);

typedef struct {
  int (*parallel_for)(int64_t count, OpdockLoopBody body, void* data);
  int (*threads)(void);
} OpdockThreadPool;

/* The host's pool, or NULL if it has none. It is found by name, so a library needs no symbol. */
static inline const OpdockThreadPool* opdock_thread_pool(void) {
  static void* known;
  void* pool = __atomic_load_n(&known, __ATOMIC_ACQUIRE);
  if (pool) return (const OpdockThreadPool*)pool;
  static const char getter_name[] = "opdock.GetThreadPool";
  TVMFFIByteArray name = {getter_name, sizeof getter_name - 1};
  TVMFFIObjectHandle getter = NULL;
  if (TVMFFIFunctionGetGlobal(&name, &getter) || !getter) return NULL;
  TVMFFIAny address = opdock_none();
  int status = TVMFFIFunctionCall(getter, NULL, 0, &address);
  TVMFFIObjectDecRef(getter);
  if (status || address.type_index != kTVMFFIOpaquePtr) return NULL;
  __atomic_store_n(&known, address.v_ptr, __ATOMIC_RELEASE);
  return (const OpdockThreadPool*)address.v_ptr;
}

/* The most threads that a loop would get, if it began on this thread now. */
static inline int opdock_threads(void) {
  const OpdockThreadPool* pool = opdock_thread_pool();
  return pool ? pool->threads() : 1;
}

/* opdock_parallel_for, for a body that throws nothing. */
static inline int opdock_share_out(int64_t count, OpdockLoopBody body, void* data) {
  if (count <= 0) return 0;
  const OpdockThreadPool* pool = count > 1 ? opdock_thread_pool() : NULL;
  return (pool ? pool->parallel_for(count, body, data) : body(0, count, data)) ? -1 : 0;
}

/* opdock_parallel_for calls `body` on several threads at once, with ranges that have each index
 * below `count` once, and waits. If a call fails, so does the loop, with the first error, and other
 * ranges may be left undone. With one index, no pool or a busy one, it all runs on this thread. */
#ifndef __cplusplus
static inline int opdock_parallel_for(int64_t count, OpdockLoopBody body, void* data) {
  return opdock_share_out(count, body, data);
}
#else
extern "C++" {
#include <exception>

/* In C++, the body may be a lambda of `begin` and `end`, and what it throws becomes the error. */
template <class Body>
static inline int opdock_parallel_for(int64_t count, Body body) {
  OpdockLoopBody guarded = [](int64_t begin, int64_t end, void* data) -> int {
#ifdef __cpp_exceptions
    try {
      return (*static_cast<const Body*>(data))(begin, end);
    } catch (const std::exception& error) {
      return opdock_raise("RuntimeError", "%s", error.what());
    } catch (...) {
      return opdock_raise("RuntimeError", "the body of a parallel loop threw an exception");
    }
#else
    return (*static_cast<const Body*>(data))(begin, end);
#endif
  };
  return opdock_share_out(count, guarded, &body);
}

static inline int opdock_parallel_for(int64_t count, OpdockLoopBody body, void* data) {
  auto with_data = [=](int64_t begin, int64_t end) { return body(begin, end, data); };
  return opdock_parallel_for(count, with_data);
}
}
#endif

#endif
