//! The C functions of the ABI. They convert pointers and statuses, and hold no logic.
//!
//! None is exported as a symbol here: that is for the final binary to decide.

#![allow(non_snake_case, reason = "these keep their C names")]
#![allow(missing_docs, clippy::missing_safety_doc, reason = "`opdock.h` has the contract of each")]

mod environment;
mod errors;
mod functions;
mod kernels;
mod tensors;
mod types;
mod values;

pub use crate::log::{log_line, log_shows};
pub use environment::*;
pub use errors::*;
pub use functions::*;
pub use kernels::*;
pub use tensors::*;
pub use types::*;
pub use values::*;

use opdock_abi::*;
use opdock_core::internal::guard;
use opdock_core::{Object, Result, error};

/// A caller's pointer, and how to free it.
#[repr(C)]
pub(crate) struct CallerHandle(pub(crate) *mut c_void, pub(crate) Option<TVMFFIDeleter>);

// SAFETY: the ABI lets any thread release an object.
unsafe impl Send for CallerHandle {}

impl Drop for CallerHandle {
    fn drop(&mut self) {
        if let Some(deleter) = self.1 {
            // SAFETY: the deleter came with the pointer, and runs once.
            unsafe { deleter(self.0) }
        }
    }
}

#[cold]
fn null_argument() -> opdock_core::Error {
    error!(ValueError, "a null pointer was passed to the runtime")
}

/// # Safety
/// `pointer` is null or valid for `'a`.
#[inline]
pub(crate) unsafe fn required<'a, T>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: the caller passes null or a pointer that is valid for `'a`.
    unsafe { pointer.as_ref() }.ok_or_else(null_argument)
}

/// # Safety
/// `array` is null, or it and its bytes are valid for `'a`.
#[inline]
pub(crate) unsafe fn bytes<'a>(array: *const TVMFFIByteArray) -> Result<&'a [u8]> {
    // SAFETY: the caller passes null, or an array that is valid for `'a`, as its bytes are.
    unsafe { required(array).map(|array| array.as_slice()) }
}

/// Null reads as empty.
///
/// # Safety
/// `text` is null or a C string that is valid for `'a`.
pub(crate) unsafe fn c_text<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: `text` is not null here, so it ends in NUL and is valid for `'a`.
    if text.is_null() { &[] } else { unsafe { std::ffi::CStr::from_ptr(text) }.to_bytes() }
}

/// A new reference to the object behind a borrowed handle, which must be a `T`.
///
/// # Safety
/// `handle` is null or a live object.
#[inline]
pub(crate) unsafe fn shared<T: opdock_core::FromValue>(handle: TVMFFIObjectHandle) -> Result<T> {
    // SAFETY: `handle` is null or an object that the caller keeps alive during the call.
    opdock_core::Value::from(unsafe { Object::borrow_raw(&handle) }.cloned()).get()
}

/// Runs `make`, and stores its result in `out`.
///
/// # Safety
/// `out` is null or may be written.
#[inline]
pub(crate) unsafe fn returning<T>(out: *mut T, make: impl FnOnce() -> Result<T>) -> c_int {
    guard(|| {
        let out = std::ptr::NonNull::new(out).ok_or_else(null_argument)?;
        // SAFETY: `out` is not null, so the caller has made it valid for a write.
        unsafe { out.write(make()?) };
        Ok(())
    })
}

/// Defines C entry points. Each body is one `unsafe` block, which relies only on `opdock.h`.
macro_rules! c_functions {
    ($(fn $name:ident($($arg:ident: $type:ty),* $(,)?) $(-> $ret:ty)? $body:block)*) => {$(
        #[inline]
        #[allow(unused_unsafe, reason = "some bodies need none")]
        pub unsafe extern "C" fn $name($($arg: $type),*) $(-> $ret)? {
            // SAFETY: each pointer is null or valid for the use that `opdock.h` documents for it.
            unsafe { $body }
        }
    )*};
}
use c_functions;
