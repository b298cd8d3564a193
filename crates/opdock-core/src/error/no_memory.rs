//! Running out of memory, as a `MemoryError`.

use crate::{Error, Object, Result};
use opdock_abi::*;
use std::any::Any;
use std::collections::TryReserveError;
use std::fmt::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, panic_any, resume_unwind};
use std::sync::atomic::Ordering;

/// The header's mark for the shared, static `MemoryError`, in this binary or another.
const STATIC: u32 = 0x0d0c_0003;
const PANIC_MESSAGE: &str = "out of memory for a value of the ABI";

#[repr(C)]
struct StaticError(TVMFFIObject, TVMFFIErrorCell);

extern "C" fn keep_no_backtrace(_: TVMFFIObjectHandle, _: *const TVMFFIByteArray, _: i32) {}

/// The `MemoryError` for when no message fits. Its count starts at one, so it is never freed.
static mut LAST_RESORT: StaticError = StaticError(
    TVMFFIObject {
        combined_ref_count: 1 << 32 | 1,
        type_index: kTVMFFIError,
        __padding: STATIC,
        deleter: None,
    },
    TVMFFIErrorCell {
        kind: c_text(c"MemoryError"),
        message: c_text(c"out of memory"),
        backtrace: c_text(c""),
        update_backtrace: Some(keep_no_backtrace),
        cause_chain: std::ptr::null_mut(),
        extra_context: std::ptr::null_mut(),
    },
);

const fn c_text(text: &'static std::ffi::CStr) -> TVMFFIByteArray {
    TVMFFIByteArray { data: text.as_ptr().cast(), size: text.count_bytes() }
}

impl Error {
    /// A `MemoryError` for a failed allocation of `what`. It works even with no memory left.
    #[cold]
    pub fn out_of_memory(what: impl fmt::Display) -> Self {
        // The compiler would otherwise leave out an allocation that is not used.
        if std::hint::black_box(&mut Vec::<u8>::new()).try_reserve(1 << 20).is_ok() {
            return error!(MemoryError, "out of memory for {what}");
        }
        let handle: TVMFFIObjectHandle = (&raw mut LAST_RESORT).cast();
        // SAFETY: the static is an error that is never freed, and only its counts change.
        Self(unsafe { Object::borrow_raw(&handle).unwrap_unchecked() }.clone())
    }

    /// Whether this is the static `MemoryError`, to which no text may be added.
    pub(super) fn is_last_resort(&self) -> bool {
        self.0.marks().load(Ordering::Relaxed) == STATIC
    }
}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Self::out_of_memory("a copy of the data")
    }
}

/// Unwraps an allocation where no error can be returned. `guard` makes the panic a `MemoryError`.
#[inline]
pub(crate) fn or_panic<T>(allocated: Result<T>) -> T {
    allocated.unwrap_or_else(|_| panic_any(PANIC_MESSAGE))
}

/// The error that a panic stands for, if it came from [`or_panic`].
pub(super) fn from_panic(payload: &(dyn Any + Send)) -> Option<Error> {
    (payload.downcast_ref() == Some(&PANIC_MESSAGE)).then(|| Error::out_of_memory("a value"))
}

/// Runs a conversion that cannot return an error, and turns a panic of [`or_panic`] into one.
#[inline(always)]
pub(crate) fn catching<T>(convert: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(convert))
        .map_err(|payload| from_panic(&*payload).unwrap_or_else(|| resume_unwind(payload)))
}

/// Like `collect`, but fails if memory runs out.
pub fn try_collect<T>(items: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let (items, mut collected) = (items.into_iter(), Vec::new());
    collected.try_reserve_exact(items.size_hint().0)?;
    for item in items {
        try_push(&mut collected, item?)?;
    }
    Ok(collected)
}

/// Like `to_vec`, but fails if memory runs out.
pub fn try_copy<T: Copy>(items: &[T]) -> Result<Vec<T>> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(items.len())?;
    copy.extend_from_slice(items);
    Ok(copy)
}

/// Like `write!` to a string, but fails if memory runs out.
pub fn try_write(text: &mut String, more: impl fmt::Display) -> Result<()> {
    struct Fallible<'a>(&'a mut String);

    impl Write for Fallible<'_> {
        fn write_str(&mut self, more: &str) -> fmt::Result {
            try_append(self.0, more).map_err(|_| fmt::Error)
        }
    }

    write!(Fallible(text), "{more}").map_err(|_| Error::out_of_memory("the text of a value"))
}

/// Like `push`, but fails if memory runs out.
#[inline]
pub fn try_push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    items.try_reserve(1)?;
    items.push(item);
    Ok(())
}

/// Like `+=`, but fails if memory runs out.
pub fn try_append(text: &mut String, more: &str) -> Result<()> {
    text.try_reserve(more.len())?;
    text.push_str(more);
    Ok(())
}
