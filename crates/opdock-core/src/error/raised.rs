//! How errors cross C: a status code, and an error left in a thread-local slot.

use crate::per_thread::PerThread;
use crate::sys::calls::{TVMFFIErrorMoveFromRaised, TVMFFIErrorSetRaised};
use crate::{Error, Object, Result};
use opdock_abi::c_int;
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local! {
    /// This thread's raised error, if this binary is the runtime or the process has none.
    static RAISED: PerThread<Option<Error>> = const { PerThread::new(None, || RAISED.with(PerThread::clear)) };
}

/// Stores `error` as this thread's raised error, in this binary's own slot.
pub fn put_local(error: Error) {
    // The old error's deleter may raise, so it is dropped after the borrow has ended.
    let _previous = RAISED.with(|slot| slot.borrow_mut().replace(error));
}

/// Takes the error from this binary's own slot, or makes one if a function failed without raising.
pub fn take_local() -> Error {
    RAISED.with(|slot| slot.borrow_mut().take()).unwrap_or_else(silent_failure)
}

fn silent_failure() -> Error {
    error!(RuntimeError, "a function failed without raising an error")
}

/// Leaves `error` for the caller, and returns the status that says so.
#[cold]
pub fn raise(error: Error) -> c_int {
    // Callers append to the backtrace in place, which would race with the error's other owners.
    let error = if error.as_object().is_unique() { error } else { error.duplicate() };
    // SAFETY: the handle is a live error, which the runtime shares.
    if unsafe { TVMFFIErrorSetRaised(error.as_object().as_raw()) }.is_err() {
        put_local(error);
    }
    -1
}

/// Turns a C status into a result, taking the raised error.
#[inline]
pub fn status(code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(fetch()) }
}

#[cold]
fn fetch() -> Error {
    let mut handle = std::ptr::null_mut();
    // SAFETY: `handle` is a valid place for the runtime to write.
    let raised = match unsafe { TVMFFIErrorMoveFromRaised(&mut handle) } {
        // SAFETY: the runtime has stored null, or a reference that we now own.
        Ok(()) => unsafe { Object::from_raw(handle) }.and_then(|object| object.downcast().ok()),
        Err(_) => Some(take_local()),
    };
    raised.unwrap_or_else(silent_failure)
}

/// Runs the body of a C function: an error or a panic is raised, and becomes a status.
#[inline]
pub fn guard(body: impl FnOnce() -> Result<()>) -> c_int {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => raise(error),
        Err(payload) => raise(panic_error(payload)),
    }
}

const PANICKED: &str = "Rust code panicked";

/// Whether an error came from a panic. It goes by the text, which works for plugins of any release.
pub fn is_panic(error: &Error) -> bool {
    error.message().contains(PANICKED)
}

#[cold]
fn panic_error(payload: Box<dyn Any + Send>) -> Error {
    if let Some(error) = super::no_memory::from_panic(&*payload) {
        return error;
    }
    let text = payload.downcast_ref::<&str>().copied();
    let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
    let error = error!(RuntimeError, "{PANICKED}: {}", text.unwrap_or("no message"));
    contain(|| drop(payload));
    error
}

/// Runs code that has no way to report a panic. The panic hook has already shown it.
#[inline]
pub(crate) fn contain(body: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(body)) {
        // Dropping the payload could panic again.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    }
}
