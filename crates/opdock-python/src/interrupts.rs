//! Ctrl-C during an isolated call. A framework turns the call's error into one of its own, so the
//! handler's exception is also raised as soon as Python runs again.

use crate::interpreter::with_gil;
use opdock::internal::lock;
use pyo3::prelude::*;
use std::ffi::{c_int, c_void};
use std::sync::Mutex;

/// What a handler has raised, until Python's code has been given it.
static RAISED: Mutex<Option<PyErr>> = Mutex::new(None);

/// The handler's exception, for the error of the call that it ended.
pub fn take(error: &opdock::Error) -> Option<PyErr> {
    (error.kind() == "KeyboardInterrupt").then(|| lock(&RAISED).take())?
}

extern "C" fn raise_if_left(_: *mut c_void) -> c_int {
    let left = lock(&RAISED).take();
    left.and_then(|exception| with_gil(|py| exception.restore(py))).map_or(0, |()| -1)
}

/// Runs the signal handlers, and says whether one has raised an exception.
pub fn check() -> bool {
    let Some(Err(exception)) = with_gil(|py| py.check_signals()) else { return false };
    let _earlier = lock(&RAISED).replace(exception);
    // SAFETY: any thread may call this, and the function ignores its argument.
    unsafe { pyo3::ffi::Py_AddPendingCall(Some(raise_if_left), std::ptr::null_mut()) };
    true
}
