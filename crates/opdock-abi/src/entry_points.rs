//! The one list of C functions, from which tables and exports are generated.

use crate::*;

/// Passes the signatures of the ABI's functions to the macro `$with`.
///
/// The caller must have `opdock_abi::*` in scope.
#[macro_export]
macro_rules! entry_points {
    ($($with:ident)::+) => {
        $($with)::+! {
            fn TVMFFIGetVersion(out: *mut TVMFFIVersion) -> ();
            fn TVMFFIObjectIncRef(object: TVMFFIObjectHandle) -> c_int;
            fn TVMFFIObjectDecRef(object: TVMFFIObjectHandle) -> c_int;
            fn TVMFFIObjectCreateOpaque(handle: *mut c_void, type_index: i32,
                deleter: Option<TVMFFIDeleter>, out: *mut TVMFFIObjectHandle) -> c_int;
            fn TVMFFIGetCustomAllocator() -> *mut TVMFFICustomAllocator;
            fn TVMFFISetCustomAllocator(allocator: *mut TVMFFICustomAllocator) -> c_int;
            fn TVMFFIAnyViewToOwnedAny(view: *const TVMFFIAny, out: *mut TVMFFIAny) -> c_int;
            fn TVMFFIStringFromByteArray(input: *const TVMFFIByteArray, out: *mut TVMFFIAny) -> c_int;
            fn TVMFFIBytesFromByteArray(input: *const TVMFFIByteArray, out: *mut TVMFFIAny) -> c_int;
            fn TVMFFIBigIntFromByteArray(input: *const TVMFFIByteArray, out: *mut TVMFFIAny) -> c_int;
            fn TVMFFIBigIntGetContentByteArray(value: *const TVMFFIAny) -> TVMFFIByteArray;
            fn TVMFFIDataTypeFromString(text: *const TVMFFIByteArray, out: *mut DLDataType) -> c_int;
            fn TVMFFIDataTypeToString(dtype: *const DLDataType, out: *mut TVMFFIAny) -> c_int;

            fn TVMFFIFunctionCreate(handle: *mut c_void, call: Option<TVMFFISafeCallType>,
                deleter: Option<TVMFFIDeleter>, out: *mut TVMFFIObjectHandle) -> c_int;
            fn TVMFFIFunctionCall(function: TVMFFIObjectHandle, args: *mut TVMFFIAny, count: i32,
                result: *mut TVMFFIAny) -> c_int;
            fn TVMFFIFunctionGetGlobal(name: *const TVMFFIByteArray,
                out: *mut TVMFFIObjectHandle) -> c_int;
            fn TVMFFIFunctionSetGlobal(name: *const TVMFFIByteArray, function: TVMFFIObjectHandle,
                allow_override: c_int) -> c_int;
            fn TVMFFIFunctionSetGlobalFromMethodInfo(info: *const TVMFFIMethodInfo,
                allow_override: c_int) -> c_int;

            fn TVMFFIErrorMoveFromRaised(out: *mut TVMFFIObjectHandle) -> ();
            fn TVMFFIErrorSetRaised(error: TVMFFIObjectHandle) -> ();
            fn TVMFFIErrorSetRaisedFromCStr(kind: *const c_char, message: *const c_char) -> ();
            fn TVMFFIErrorSetRaisedFromCStrParts(kind: *const c_char, parts: *mut *const c_char,
                count: i32) -> ();
            fn TVMFFIErrorCreate(kind: *const TVMFFIByteArray, message: *const TVMFFIByteArray,
                backtrace: *const TVMFFIByteArray, out: *mut TVMFFIObjectHandle) -> c_int;
            fn TVMFFIErrorCreateWithCauseAndExtraContext(kind: *const TVMFFIByteArray,
                message: *const TVMFFIByteArray, backtrace: *const TVMFFIByteArray,
                cause: TVMFFIObjectHandle, context: TVMFFIObjectHandle,
                out: *mut TVMFFIObjectHandle) -> c_int;
            fn TVMFFIBacktrace(file: *const c_char, line: c_int, function: *const c_char,
                cross_boundary: c_int) -> *const TVMFFIByteArray;

            fn TVMFFITensorFromDLPack(from: *mut DLManagedTensor, alignment: i32, contiguous: i32,
                out: *mut TVMFFIObjectHandle) -> c_int;
            fn TVMFFITensorToDLPack(from: TVMFFIObjectHandle, out: *mut *mut DLManagedTensor) -> c_int;
            fn TVMFFITensorFromDLPackVersioned(from: *mut DLManagedTensorVersioned, alignment: i32,
                contiguous: i32, out: *mut TVMFFIObjectHandle) -> c_int;
            fn TVMFFITensorToDLPackVersioned(from: TVMFFIObjectHandle,
                out: *mut *mut DLManagedTensorVersioned) -> c_int;
            fn TVMFFITensorCreateUnsafeView(source: TVMFFIObjectHandle, prototype: *const DLTensor,
                out: *mut TVMFFIObjectHandle) -> c_int;

            fn TVMFFITypeKeyToIndex(key: *const TVMFFIByteArray, out: *mut i32) -> c_int;
            fn TVMFFITypeGetOrAllocIndex(key: *const TVMFFIByteArray, static_index: i32, depth: i32,
                child_slots: i32, can_overflow: i32, parent: i32) -> i32;
            fn TVMFFIGetTypeInfo(index: i32) -> *const TVMFFITypeInfo;
            fn TVMFFITypeRegisterField(index: i32, info: *const TVMFFIFieldInfo) -> c_int;
            fn TVMFFITypeRegisterMethod(index: i32, info: *const TVMFFIMethodInfo) -> c_int;
            fn TVMFFITypeRegisterMetadata(index: i32, metadata: *const TVMFFITypeMetadata) -> c_int;
            fn TVMFFITypeRegisterAttr(index: i32, name: *const TVMFFIByteArray,
                value: *const TVMFFIAny) -> c_int;
            fn TVMFFIGetTypeAttrColumn(name: *const TVMFFIByteArray) -> *const TVMFFITypeAttrColumn;

            fn TVMFFIHandleInitOnce(slot: *mut *mut c_void,
                init: Option<unsafe extern "C" fn(*mut *mut c_void) -> c_int>) -> c_int;
            fn TVMFFIHandleDeinitOnce(slot: *mut *mut c_void,
                deinit: Option<unsafe extern "C" fn(*mut c_void) -> c_int>) -> c_int;
            fn TVMFFIEnvSetStream(device_type: i32, device_id: i32, stream: TVMFFIStreamHandle,
                previous: *mut TVMFFIStreamHandle) -> c_int;
            fn TVMFFIEnvGetStream(device_type: i32, device_id: i32) -> TVMFFIStreamHandle;
            fn TVMFFIEnvSetDLPackManagedTensorAllocator(
                allocator: Option<DLPackManagedTensorAllocator>, globally: c_int,
                previous: *mut Option<DLPackManagedTensorAllocator>) -> c_int;
            fn TVMFFIEnvGetDLPackManagedTensorAllocator() -> Option<DLPackManagedTensorAllocator>;
            fn TVMFFIEnvTensorAlloc(prototype: *mut DLTensor, out: *mut TVMFFIObjectHandle) -> c_int;
            fn TVMFFIEnvCheckSignals() -> c_int;
            fn TVMFFIEnvRegisterCAPI(name: *const c_char, symbol: *mut c_void) -> c_int;
            fn TVMFFIEnvModLookupFromImports(context: *mut c_void, name: *const c_char,
                out: *mut TVMFFIObjectHandle) -> c_int;
            fn TVMFFIEnvModRegisterContextSymbol(name: *const c_char, symbol: *mut c_void) -> c_int;
            fn TVMFFIEnvModRegisterSystemLibSymbol(name: *const c_char, symbol: *mut c_void) -> c_int;
        }
    };
}

/// Passes the signatures of the services that TVM's compiled kernels call to the macro `$with`.
///
/// They are apart from [`entry_points!`] because TVM's own runtime library defines them too.
#[macro_export]
macro_rules! kernel_services {
    ($($with:ident)::+) => {
        $($with)::+! {
            fn TVMBackendParallelLaunch(task: Option<FTVMParallelLambda>, data: *mut c_void,
                count: c_int) -> c_int;
            fn TVMBackendParallelBarrier(task: c_int, group: *mut TVMParallelGroupEnv) -> c_int;
            fn TVMBackendAllocWorkspace(device_type: c_int, device_id: c_int, bytes: u64,
                dtype_code: c_int, dtype_bits: c_int) -> *mut c_void;
            fn TVMBackendFreeWorkspace(device_type: c_int, device_id: c_int,
                space: *mut c_void) -> c_int;
            fn TVMBackendRunOnce(flag: *mut *mut c_void,
                body: Option<unsafe extern "C" fn(*mut c_void) -> c_int>, data: *mut c_void,
                size: c_int) -> c_int;
            fn TVMBackendGetFuncFromEnv(context: *mut c_void, name: *const c_char,
                out: *mut TVMFFIObjectHandle) -> c_int;
        }
    };
}

macro_rules! table {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $ret:ty;)*) => {
        /// A runtime's entry points. An older runtime lacks the newer ones.
        #[derive(Clone, Copy, Default)]
        pub struct Api {
            $(pub $name: Option<unsafe extern "C" fn($($type),*) -> $ret>,)*
        }

        impl Api {
            /// Fills the table from a symbol lookup, which gets each name with a final NUL.
            ///
            /// # Safety
            /// `find` returns null or the function of that name.
            pub unsafe fn resolve(mut find: impl FnMut(&str) -> *mut c_void) -> Self {
                Self {$(
                    // SAFETY: `find` gives null, which is `None`, or this very function.
                    $name: unsafe {
                        core::mem::transmute::<
                            *mut c_void,
                            Option<unsafe extern "C" fn($($type),*) -> $ret>,
                        >(find(concat!(stringify!($name), "\0")))
                    },
                )*}
            }
        }
    };
}
entry_points!(table);
