//! Using Python from code that may run on any thread, and at any time up to the process's exit.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::ptr::NonNull;

/// A reference that native code may drop anywhere. Unlike `Py`, it is then released at once.
#[repr(transparent)]
pub struct Held(NonNull<ffi::PyObject>);

// SAFETY: the object is touched only with the GIL.
unsafe impl Send for Held {}
// SAFETY: as above.
unsafe impl Sync for Held {}

impl Held {
    #[inline]
    pub fn new(object: &Bound<'_, PyAny>) -> Self {
        // SAFETY: a `Bound` is never null.
        Self(unsafe { NonNull::new_unchecked(object.clone().into_ptr()) })
    }

    pub fn bind<'py>(&self, py: Python<'py>) -> Bound<'py, PyAny> {
        // SAFETY: `self` keeps the object alive.
        unsafe { Bound::from_borrowed_ptr(py, self.0.as_ptr()) }
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the reference is ours. Once the interpreter has ended it is left alone.
        unsafe {
            if ffi::Py_IsInitialized() != 0 {
                let state = ffi::PyGILState_Ensure();
                ffi::Py_DECREF(self.0.as_ptr());
                ffi::PyGILState_Release(state);
            }
        }
    }
}

/// Tells PyO3 that this thread has the GIL, which a vectorcall skips until it needs to.
/// Otherwise, each `Py` that `body` dropped would wait in a queue.
pub fn attached<R>(_: Python<'_>, body: impl FnOnce() -> R) -> R {
    // SAFETY: the token shows that the thread is attached already.
    unsafe { Python::attach_unchecked(|_| body()) }
}

/// At exit, Python ends a daemon thread by unwinding it, which aborts if it reaches Rust's frames.
struct HangIfUnwound;

impl Drop for HangIfUnwound {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

/// Calls Python code that may still be running on a daemon thread when the interpreter ends.
pub fn call_python<'py>(
    callable: &Bound<'py, PyAny>,
    args: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    type Call =
        unsafe extern "C-unwind" fn(*mut ffi::PyObject, *mut ffi::PyObject) -> *mut ffi::PyObject;
    // SAFETY: this is the function's signature. Hiding which function it is keeps the compiler
    // from assuming that it never unwinds.
    let call: Call =
        std::hint::black_box(unsafe { std::mem::transmute(ffi::PyObject_CallObject as *const ()) });
    let guard = HangIfUnwound;
    // SAFETY: both objects are alive, and the thread is attached.
    let result = unsafe { call(callable.as_ptr(), args.as_ptr()) };
    std::mem::forget(guard);
    // SAFETY: the result is a new reference, or null with an exception.
    unsafe { Bound::from_owned_ptr_or_err(callable.py(), result) }
}
