//! Values, objects and reflection records.

use core::ffi::{c_int, c_void};

pub type TVMFFIObjectHandle = *mut TVMFFIObject;
pub type TVMFFIStreamHandle = *mut c_void;
pub type TVMFFIDeleter = unsafe extern "C" fn(*mut c_void);

pub type TVMFFISafeCallType = unsafe extern "C" fn(
    handle: *mut c_void,
    args: *const TVMFFIAny,
    num_args: i32,
    result: *mut TVMFFIAny,
) -> c_int;
pub type TVMFFIFieldGetter = unsafe extern "C" fn(*mut c_void, *mut TVMFFIAny) -> c_int;
pub type TVMFFIFieldSetter = unsafe extern "C" fn(*mut c_void, *const TVMFFIAny) -> c_int;
pub type TVMFFIObjectCreator = unsafe extern "C" fn(*mut TVMFFIObjectHandle) -> c_int;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TVMFFIVersion {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

/// The header that every object starts with. The cells below follow it directly.
#[repr(C)]
pub struct TVMFFIObject {
    /// Strong count in the low half, weak count in the high half. The strong references together
    /// hold one weak reference.
    pub combined_ref_count: u64,
    pub type_index: i32,
    pub __padding: u32,
    pub deleter: Option<unsafe extern "C" fn(*mut c_void, c_int)>,
}

/// A tagged value. C's union is one integer here: bytes that a member does not use are zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TVMFFIAny {
    pub type_index: i32,
    pub small_str_len: u32,
    pub v_uint64: u64,
}

impl TVMFFIAny {
    pub const NONE: Self = Self::new(crate::kTVMFFINone, 0);

    #[inline]
    pub const fn new(type_index: i32, payload: u64) -> Self {
        Self { type_index, small_str_len: 0, v_uint64: payload }
    }

    #[inline]
    pub fn from_ptr<T>(type_index: i32, pointer: *const T) -> Self {
        Self::new(type_index, pointer.expose_provenance() as u64)
    }

    #[inline]
    pub fn ptr<T>(&self) -> *mut T {
        core::ptr::with_exposed_provenance_mut(self.v_uint64 as usize)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct TVMFFIByteArray {
    pub data: *const u8,
    pub size: usize,
}

impl TVMFFIByteArray {
    pub const EMPTY: Self = Self { data: c"".as_ptr().cast(), size: 0 };

    #[inline]
    pub fn new(bytes: &(impl AsRef<[u8]> + ?Sized)) -> Self {
        let bytes = bytes.as_ref();
        if bytes.is_empty() {
            Self::EMPTY
        } else {
            Self { data: bytes.as_ptr(), size: bytes.len() }
        }
    }

    /// # Safety
    /// `data` is null, or points to `size` bytes that stay unchanged for `'a`.
    #[inline]
    pub unsafe fn as_slice<'a>(&self) -> &'a [u8] {
        // SAFETY: the caller keeps `size` bytes at `data` unchanged for `'a`, or `data` is null.
        unsafe { slice_or_empty(self.data, self.size) }
    }
}

/// A slice from C, where an empty one may have a null pointer.
///
/// # Safety
/// `data` is null, or points to `len` items that stay unchanged for `'a`.
#[inline]
pub unsafe fn slice_or_empty<'a, T>(data: *const T, len: usize) -> &'a [T] {
    // SAFETY: `data` is not null, so the caller keeps `len` items there unchanged for `'a`.
    if data.is_null() { &[] } else { unsafe { core::slice::from_raw_parts(data, len) } }
}

#[repr(C)]
pub struct TVMFFIShapeCell {
    pub data: *const i64,
    pub size: usize,
}

/// The body of an Array or a List.
#[repr(C)]
pub struct TVMFFISeqCell {
    pub data: *mut TVMFFIAny,
    pub size: i64,
    pub capacity: i64,
    pub data_deleter: Option<TVMFFIDeleter>,
}

/// The body of a Map or a Dict. The last three fields exist only in the dense form.
#[repr(C)]
pub struct MapCell {
    pub data: *mut c_void,
    pub size: u64,
    /// The top bit marks the small form, whose `data` is a plain array of pairs.
    pub slots: u64,
    pub data_deleter: Option<TVMFFIDeleter>,
    pub fib_shift: u32,
    pub first: u64,
    pub last: u64,
}

/// The body of an error. One made by headers older than 0.1.8 lacks the last two fields.
#[repr(C)]
pub struct TVMFFIErrorCell {
    pub kind: TVMFFIByteArray,
    pub message: TVMFFIByteArray,
    pub backtrace: TVMFFIByteArray,
    pub update_backtrace:
        Option<unsafe extern "C" fn(TVMFFIObjectHandle, *const TVMFFIByteArray, i32)>,
    pub cause_chain: TVMFFIObjectHandle,
    pub extra_context: TVMFFIObjectHandle,
}

#[repr(C)]
pub struct TVMFFIFunctionCell {
    pub safe_call: TVMFFISafeCallType,
    pub cpp_call: *mut c_void,
}

#[repr(C)]
pub struct TVMFFIOpaqueObjectCell {
    pub handle: *mut c_void,
}

#[repr(C)]
pub struct TVMFFIObjectAllocHeader {
    pub delete_space: Option<TVMFFIDeleter>,
}

#[repr(C)]
pub struct TVMFFICustomAllocator {
    pub allocate: Option<unsafe extern "C" fn(usize, usize, i32, *mut c_void) -> *mut c_void>,
    pub context: *mut c_void,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TVMFFIFieldInfo {
    pub name: TVMFFIByteArray,
    pub doc: TVMFFIByteArray,
    pub metadata: TVMFFIByteArray,
    pub flags: i64,
    pub size: i64,
    pub alignment: i64,
    /// From the object's header.
    pub offset: i64,
    pub getter: Option<TVMFFIFieldGetter>,
    /// A [`TVMFFIFieldSetter`], or a function object if the flags say so.
    pub setter: *mut c_void,
    pub default_value_or_factory: TVMFFIAny,
    pub field_static_type_index: i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TVMFFIMethodInfo {
    pub name: TVMFFIByteArray,
    pub doc: TVMFFIByteArray,
    pub metadata: TVMFFIByteArray,
    pub flags: i64,
    pub method: TVMFFIAny,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TVMFFITypeMetadata {
    pub doc: TVMFFIByteArray,
    pub creator: Option<TVMFFIObjectCreator>,
    pub total_size: i32,
    pub structural_eq_hash_kind: i32,
}

#[repr(C)]
pub struct TVMFFITypeAttrColumn {
    pub data: *const TVMFFIAny,
    pub size: i32,
    pub begin_index: i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TVMFFITypeInfo {
    pub type_index: i32,
    pub type_depth: i32,
    pub type_key: TVMFFIByteArray,
    /// `type_depth` entries, the root first.
    pub type_ancestors: *const *const TVMFFITypeInfo,
    pub type_key_hash: u64,
    pub num_fields: i32,
    pub num_methods: i32,
    pub fields: *const TVMFFIFieldInfo,
    pub methods: *const TVMFFIMethodInfo,
    pub metadata: *const TVMFFITypeMetadata,
}

/// What each task of a parallel launch is told about its group.
#[repr(C)]
pub struct TVMParallelGroupEnv {
    pub sync_handle: *mut c_void,
    pub num_task: i32,
}

pub type FTVMParallelLambda =
    unsafe extern "C" fn(task: c_int, group: *mut TVMParallelGroupEnv, data: *mut c_void) -> c_int;

/// Runs the indices `begin..end` of a loop. It returns 0, or raises an error and returns -1.
pub type OpdockLoopBody = unsafe extern "C" fn(begin: i64, end: i64, data: *mut c_void) -> c_int;

/// What opdock adds to the ABI for parallel loops. Binaries of any release share this layout.
#[repr(C)]
pub struct OpdockThreadPool {
    /// Runs `body` on several threads at once, on ranges that make up `0..count`, and waits.
    pub parallel_for:
        unsafe extern "C" fn(count: i64, body: OpdockLoopBody, data: *mut c_void) -> c_int,
    /// The most threads that a loop on this thread gets.
    pub threads: extern "C" fn() -> c_int,
}

impl OpdockThreadPool {
    /// The global function that gives the table's address, in a host that has one.
    pub const GETTER: &str = "opdock.GetThreadPool";
}
