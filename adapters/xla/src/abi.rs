//! The part of XLA's C interface for handlers that the adapter uses, at version 0.3.

use crate::STATE_TYPE;
use opdock_core::{Error, Result, ensure, error};
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) const INSTANTIATE: i32 = 0;
pub(crate) const EXECUTE: i32 = 3;
const METADATA_EXTENSION: i32 = 1;
const STRING_ATTRIBUTE: i32 = 4;
const INVALID_ARGUMENT: i32 = 3;
const RESOURCE_EXHAUSTED: i32 = 8;
const INTERNAL: i32 = 13;

/// `XLA_FFI_Handler`.
pub type Handler = unsafe extern "C" fn(*mut CallFrame) -> *mut Failure;

/// `XLA_FFI_Error`.
#[repr(C)]
pub struct Failure([u8; 0]);

/// Every struct starts with its size, and a list of extensions.
#[repr(C)]
struct Versioned<T> {
    size: usize,
    extensions: usize,
    fields: T,
}

impl<T> Versioned<T> {
    const fn new(fields: T) -> Self {
        Self { size: size_of::<Self>(), extensions: 0, fields }
    }
}

/// `XLA_FFI_TypeInfo`.
#[repr(transparent)]
pub struct TypeInfo(Versioned<unsafe extern "C" fn(*mut c_void)>);

impl TypeInfo {
    pub(crate) const fn new(deleter: unsafe extern "C" fn(*mut c_void)) -> Self {
        Self(Versioned::new(deleter))
    }
}

#[repr(C)]
struct Metadata {
    size: usize,
    version: Versioned<[i32; 2]>,
    traits: u32,
    state_type: i64,
}

#[repr(C)]
struct Extension {
    size: usize,
    kind: i32,
    next: *const c_void,
    /// Only an extension of the kind `METADATA_EXTENSION` has this field.
    metadata: *mut Metadata,
}

#[repr(C)]
pub(crate) struct Buffer {
    header: Versioned<()>,
    pub(crate) dtype: i32,
    pub(crate) data: *mut c_void,
    rank: usize,
    dims: *const usize,
}

#[repr(C)]
struct Buffers {
    count: usize,
    kinds: *const i32,
    items: *const &'static Buffer,
}

#[repr(C)]
struct Span(*const u8, usize);

#[repr(C)]
struct Attributes {
    count: usize,
    kinds: *const i32,
    names: *const *const Span,
    values: *const *const Span,
}

#[repr(C)]
struct Pair<A, B>(A, B);
#[repr(C)]
struct State(*mut c_void, i32, *mut i64, *mut c_void);
#[repr(C)]
struct Allocation(*mut c_void, usize, usize, *mut c_void);
#[repr(C)]
struct Release(*mut c_void, usize, *mut c_void);

type ApiFunction<T> = unsafe extern "C" fn(*mut Versioned<T>) -> *mut Failure;
type Unused = *const c_void;

#[repr(C)]
struct Api {
    header: Versioned<()>,
    version: Versioned<[i32; 2]>,
    internal: Unused,
    create_error: ApiFunction<Pair<*const c_char, i32>>,
    /// Later versions write a code after the message.
    error_message:
        unsafe extern "C" fn(*mut Versioned<Pair<*mut Failure, Pair<*const c_char, i32>>>),
    destroy_error: unsafe extern "C" fn(*mut Versioned<*mut Failure>),
    register_handler: Unused,
    stream: ApiFunction<Pair<*mut c_void, *mut c_void>>,
    register_type_and_get_context: [Unused; 2],
    set_state: ApiFunction<State>,
    get_state: ApiFunction<State>,
    allocate: ApiFunction<Allocation>,
    free: ApiFunction<Release>,
    threads_futures_and_run_id: [Unused; 6],
    device_ordinal: ApiFunction<Pair<*mut c_void, i32>>,
}

/// `XLA_FFI_CallFrame`. Only XLA makes one.
#[repr(C)]
pub struct CallFrame {
    size: usize,
    extension: *const Extension,
    api: *const Api,
    context: *mut c_void,
    pub(crate) stage: i32,
    operands: Versioned<Buffers>,
    results: Versioned<Buffers>,
    attributes: Versioned<Attributes>,
}

/// # Safety
/// Unless `count` is zero, that many items at `first` last for `'a`.
#[inline(always)]
unsafe fn slice<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: `count` is not zero, so the caller guarantees that many items at `first` for `'a`.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

impl Buffer {
    pub(crate) fn shape(&self) -> &[usize] {
        // SAFETY: a buffer has a size for each axis.
        unsafe { slice(self.dims, self.rank) }
    }
}

impl CallFrame {
    /// Answers XLA's first call of a handler, which only asks for metadata. False for any other.
    #[inline(always)]
    pub(crate) fn answer_about_handler(&self) -> bool {
        // SAFETY: an extension starts with its kind, and this kind points to metadata to fill in.
        unsafe {
            let is_asked =
                !self.extension.is_null() && (*self.extension).kind == METADATA_EXTENSION;
            if is_asked {
                let metadata = (*self.extension).metadata;
                (*metadata).version = Versioned::new([0, 3]);
                (*metadata).traits = 0;
                (*metadata).state_type = STATE_TYPE.load(Relaxed);
            }
            is_asked
        }
    }

    #[inline(always)]
    pub(crate) fn operands(&self) -> &[&Buffer] {
        // SAFETY: each operand is a buffer, as the interface has no other kind.
        unsafe { slice(self.operands.fields.items, self.operands.fields.count) }
    }

    #[inline(always)]
    pub(crate) fn results(&self) -> &[&Buffer] {
        // SAFETY: each result is a buffer, as the interface has no other kind.
        unsafe { slice(self.results.fields.items, self.results.fields.count) }
    }

    pub(crate) fn only_attribute(&self) -> Result<&str> {
        let Attributes { count, kinds, values, .. } = self.attributes.fields;
        // SAFETY: there is a kind and a value for each attribute, and a string's value is a span.
        let bytes = unsafe {
            ensure!(
                slice(kinds, count) == [STRING_ATTRIBUTE],
                TypeError,
                "a call has one attribute, a string"
            );
            slice((**values).0, (**values).1)
        };
        str::from_utf8(bytes).map_err(|_| error!(ValueError, "a call's attribute is not UTF-8"))
    }

    #[inline(always)]
    fn api(&self) -> &Api {
        // SAFETY: each call of a stage has the table, which is at least as new as the handler.
        unsafe { &*self.api }
    }

    /// # Safety
    /// The fields are what the entry takes.
    #[inline(always)]
    unsafe fn ask<T>(&self, entry: ApiFunction<T>, fields: T) -> Result<T> {
        let mut arguments = Versioned::new(fields);
        // SAFETY: the arguments are the entry's, and an error that it returns is ours.
        unsafe {
            let failure = entry(&mut arguments);
            if failure.is_null() { Ok(arguments.fields) } else { Err(self.take(failure)) }
        }
    }

    /// # Safety
    /// The caller owns the error, and gives it up.
    #[cold]
    unsafe fn take(&self, failure: *mut Failure) -> Error {
        let mut asked = Versioned::new(Pair(failure, Pair(c"".as_ptr(), 0)));
        // SAFETY: the message is a C string, and is copied before its error is destroyed.
        unsafe {
            (self.api().error_message)(&mut asked);
            let error =
                error!(RuntimeError, "XLA: {}", CStr::from_ptr(asked.fields.1.0).to_string_lossy());
            (self.api().destroy_error)(&mut Versioned::new(failure));
            error
        }
    }

    #[cold]
    pub(crate) fn failure(&self, error: &Error) -> *mut Failure {
        let code = match error.kind() {
            "ValueError" | "TypeError" | "IndexError" => INVALID_ARGUMENT,
            "MemoryError" => RESOURCE_EXHAUSTED,
            _ => INTERNAL,
        };
        let text = format!("{}: {}", error.kind(), error.message()).replace('\0', "\\0");
        let text = CString::new(text).unwrap_or_default();
        // SAFETY: XLA copies the message.
        unsafe { (self.api().create_error)(&mut Versioned::new(Pair(text.as_ptr(), code))) }
    }

    /// # Safety
    /// `state` is what the deleter in `STATE_INFO` takes.
    pub(crate) unsafe fn set_state(&self, state: *mut c_void) -> Result<()> {
        let fields = State(self.context, INSTANTIATE, STATE_TYPE.as_ptr(), state);
        // SAFETY: the context is this call's, and the state is of that type.
        unsafe { self.ask(self.api().set_state, fields) }.map(drop)
    }

    #[inline(always)]
    pub(crate) fn state(&self) -> Result<*mut c_void> {
        let fields = State(self.context, INSTANTIATE, STATE_TYPE.as_ptr(), null_mut());
        // SAFETY: the context is this call's.
        unsafe { self.ask(self.api().get_state, fields) }.map(|it| it.3)
    }

    pub(crate) fn stream(&self) -> Result<*mut c_void> {
        // SAFETY: the context is this call's.
        unsafe { self.ask(self.api().stream, Pair(self.context, null_mut())) }.map(|it| it.1)
    }

    pub(crate) fn device_ordinal(&self) -> Result<i32> {
        // SAFETY: the context is this call's.
        unsafe { self.ask(self.api().device_ordinal, Pair(self.context, 0)) }.map(|it| it.1)
    }

    pub(crate) fn allocate(&self, bytes: usize, alignment: usize) -> Result<*mut c_void> {
        let fields = Allocation(self.context, bytes, alignment, null_mut());
        // SAFETY: the context is this call's.
        unsafe { self.ask(self.api().allocate, fields) }.map(|it| it.3)
    }

    /// # Safety
    /// The memory is from `allocate`, and only work that is already on the stream still uses it.
    pub(crate) unsafe fn free(&self, data: *mut c_void, bytes: usize) -> Result<()> {
        // SAFETY: the context is this call's, and the memory is its allocator's.
        unsafe { self.ask(self.api().free, Release(self.context, bytes, data)) }.map(drop)
    }
}
