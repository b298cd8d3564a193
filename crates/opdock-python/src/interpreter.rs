//! Using Python from code that may run on any thread, and at any time up to the process's exit.

use opdock::internal::{calls, raise, status};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;

/// A reference that native code may drop anywhere. Unlike `Py`, it is then released at once.
#[repr(transparent)]
pub struct Held(ManuallyDrop<Py<PyAny>>);

impl Held {
    #[inline]
    pub fn new(object: &Bound<'_, PyAny>) -> Self {
        Self(ManuallyDrop::new(object.clone().unbind()))
    }

    #[inline]
    pub fn into_bound(self, py: Python<'_>) -> Bound<'_, PyAny> {
        // SAFETY: the reference moves into the result.
        unsafe { Bound::from_owned_ptr(py, ManuallyDrop::new(self).0.as_ptr()) }
    }

    pub fn bind<'py>(&self, py: Python<'py>) -> Bound<'py, PyAny> {
        self.0.bind(py).clone()
    }

    /// Shows the reference to the garbage collector.
    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&*self.0)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // SAFETY: `self` owns the reference, and `with_gil` runs this only while Python is alive.
        with_gil(|_| unsafe { ffi::Py_DECREF(self.0.as_ptr()) });
    }
}

/// Releases the GIL while it lives. It is faster than `Python::detach` as it does not tell PyO3, so
/// native code must come back through [`with_gil`], and never `Python::attach`.
pub struct Released(*mut ffi::PyThreadState);

impl Released {
    /// # Safety
    /// Until the result is dropped, the thread uses Python only inside [`with_gil`].
    #[inline(always)]
    pub unsafe fn new(_: Python<'_>) -> Self {
        // SAFETY: the token shows that the thread has the GIL.
        Self(unsafe { ffi::PyEval_SaveThread() })
    }
}

impl Drop for Released {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this is the state that this thread saved.
        unsafe { ffi::PyEval_RestoreThread(self.0) }
    }
}

/// Call this before using the runtime with the GIL held. A thread's first use of `tvm_ffi`'s
/// thread-locals waits for any library that is loading, whose initialiser may need the GIL.
#[inline]
pub fn prepare_thread(py: Python<'_>) {
    thread_local! {
        static IS_PREPARED: Cell<bool> = const { Cell::new(false) };
    }
    #[cold]
    fn use_thread_locals(py: Python<'_>) {
        // SAFETY: neither step uses Python.
        let _released = opdock::is_guest().then(|| unsafe { Released::new(py) });
        opdock::Device::CPU.current_stream();
        _ = status(raise("".to_owned().into()));
    }
    if !IS_PREPARED.replace(true) {
        use_thread_locals(py);
    }
}

/// Runs `body` with the GIL, on any thread, unless the interpreter has ended.
pub fn with_gil<R>(body: impl FnOnce(Python<'_>) -> R) -> Option<R> {
    struct Ensured(ffi::PyGILState_STATE);

    impl Drop for Ensured {
        fn drop(&mut self) {
            // SAFETY: the state is from this thread's one matching `PyGILState_Ensure`.
            unsafe { ffi::PyGILState_Release(self.0) }
        }
    }

    // SAFETY: the interpreter is running, and the thread has the GIL while the guard lives.
    unsafe {
        let _guard = (ffi::Py_IsInitialized() != 0).then(|| Ensured(ffi::PyGILState_Ensure()))?;
        Some(Python::attach_unchecked(body))
    }
}

/// Tells PyO3 that this thread has the GIL, which a vectorcall skips until it needs to.
/// Otherwise, each `Py` that `body` dropped would wait in a queue.
pub fn attached<R>(_: Python<'_>, body: impl FnOnce() -> R) -> R {
    // SAFETY: the token shows that the thread is attached already.
    unsafe { Python::attach_unchecked(|_| body()) }
}

/// Lets a long kernel notice Ctrl-C through `TVMFFIEnvCheckSignals`.
///
/// The runtime would take the GIL even while the interpreter ends, which aborts on a daemon thread.
/// So the check takes the GIL itself, and the runtime's own steps do nothing.
pub fn lend_signal_check() -> opdock::Result<()> {
    extern "C" fn check() -> c_int {
        // SAFETY: the thread has the GIL.
        with_gil(|_| unsafe { ffi::PyErr_CheckSignals() }).unwrap_or(0)
    }
    extern "C" fn before() -> c_int {
        0
    }
    extern "C" fn after(_: c_int) {}

    let functions = [
        (c"PyErr_CheckSignals", check as *mut c_void),
        (c"PyGILState_Ensure", before as *mut c_void),
        (c"PyGILState_Release", after as *mut c_void),
    ];
    functions.into_iter().try_for_each(|(name, function)| {
        // SAFETY: each function has the signature of its name, and `check` takes the GIL itself.
        status(unsafe { calls::TVMFFIEnvRegisterCAPI(name.as_ptr(), function) }?)
    })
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
    let call: Call = std::hint::black_box(unsafe {
        std::mem::transmute::<*const (), Call>(ffi::PyObject_CallObject as *const ())
    });
    let guard = HangIfUnwound;
    // SAFETY: both objects are alive, and the thread is attached.
    let result = unsafe { call(callable.as_ptr(), args.as_ptr()) };
    std::mem::forget(guard);
    // SAFETY: the result is a new reference, or null with an exception.
    unsafe { Bound::from_owned_ptr_or_err(callable.py(), result) }
}
