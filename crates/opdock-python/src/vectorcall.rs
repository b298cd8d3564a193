//! Python's fastest calling convention, which PyO3 does not offer for a class's instances.

use crate::interpreter::attached;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyClass, PyClassInitializer, ffi};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A class that is called through its [`CallSettings`].
pub trait Vectorcall: PyClass<Frozen = True> + Sync + Into<PyClassInitializer<Self>> {
    fn entry(&self) -> &CallSettings;

    /// The last arguments are those that `names` names.
    fn call<'py>(
        &self,
        py: Python<'py>,
        args: &[Bound<'py, PyAny>],
        names: &[Bound<'py, PyAny>],
    ) -> PyResult<Bound<'py, PyAny>>;

    /// Makes the Python object, and tells its class where the entry is.
    fn into_object(self, py: Python<'_>) -> PyResult<Bound<'_, Self>> {
        let object = Bound::new(py, self)?;
        let offset = std::ptr::from_ref(object.get().entry()).addr() - object.as_ptr().addr();
        // SAFETY: the class is final, so every instance has its entry at this offset.
        unsafe {
            let class = ffi::Py_TYPE(object.as_ptr());
            (*class).tp_vectorcall_offset = offset.cast_signed();
            (*class).tp_flags |= ffi::Py_TPFLAGS_HAVE_VECTORCALL;
        }
        Ok(object)
    }
}

/// How an instance is called. Python reads the function pointer at its start.
#[repr(C)]
pub struct CallSettings {
    enter: ffi::vectorcallfunc,
    releases_gil: AtomicBool,
    /// An isolated call always releases the GIL: the thread that has its worker may need it.
    is_isolated: bool,
}

impl CallSettings {
    pub fn of<T: Vectorcall>(is_isolated: bool) -> Self {
        Self { enter: enter::<T>, releases_gil: true.into(), is_isolated }
    }

    #[inline]
    pub fn releases_gil(&self) -> bool {
        self.releases_gil.load(Relaxed)
    }

    pub fn release_gil(&self, release: bool) {
        self.releases_gil.store(release || self.is_isolated, Relaxed);
    }
}

/// Gives a [`Vectorcall`] class the Python methods that all of them have.
macro_rules! callable_methods {
    ($class:ident) => {
        #[pymethods]
        impl $class {
            #[pyo3(signature = (*args, **kwargs))]
            fn __call__<'py>(
                &self,
                args: &Bound<'py, pyo3::types::PyTuple>,
                kwargs: Option<&Bound<'py, pyo3::types::PyDict>>,
            ) -> PyResult<Bound<'py, PyAny>> {
                let (all, names) = $crate::vectorcall::split_keywords(args, kwargs);
                self.call(args.py(), &all, &names)
            }

            /// With a `__get__`, `inspect` and `help` take the object for a function.
            fn __get__(
                this: Py<Self>,
                _instance: &Bound<'_, PyAny>,
                _class: &Bound<'_, PyAny>,
            ) -> Py<Self> {
                this
            }

            /// Whether other threads run during a call. Turn it off for a short one.
            #[getter]
            fn release_gil(&self) -> bool {
                self.entry().releases_gil()
            }

            #[setter]
            fn set_release_gil(&self, release: bool) {
                self.entry().release_gil(release);
            }
        }
    };
}
pub(crate) use callable_methods;

unsafe extern "C" fn enter<T: Vectorcall>(
    callee: *mut ffi::PyObject,
    args: *const *mut ffi::PyObject,
    count: usize,
    names: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: Python calls this with the GIL.
    let py = unsafe { Python::assume_attached() };
    // SAFETY: Python passes a `T`, null or a tuple of names, and that many more arguments than the
    // count, all alive during the call. `Bound` has the layout of a pointer.
    let outcome = catch_unwind(AssertUnwindSafe(|| unsafe {
        let names = Borrowed::from_ptr_or_opt(py, names);
        let names =
            names.as_deref().map_or(&[][..], |names| names.cast_unchecked::<PyTuple>().as_slice());
        let count = ffi::PyVectorcall_NARGS(count).cast_unsigned() + names.len();
        let args = if count == 0 { &[] } else { std::slice::from_raw_parts(args.cast(), count) };
        let callee = Borrowed::from_ptr(py, callee).cast_unchecked::<T>();
        callee.get().call(py, args, names).map_or_else(|error| fail(py, error), Bound::into_ptr)
    }));
    outcome.unwrap_or_else(|_| fail(py, PyRuntimeError::new_err("opdock panicked during the call")))
}

#[cold]
fn fail(py: Python<'_>, error: PyErr) -> *mut ffi::PyObject {
    attached(py, || error.restore(py));
    std::ptr::null_mut()
}

/// All the arguments, and the names of the last of them.
pub fn split_keywords<'py>(
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> (Vec<Bound<'py, PyAny>>, Vec<Bound<'py, PyAny>>) {
    let (names, named): (Vec<_>, Vec<_>) = kwargs.into_iter().flatten().unzip();
    ([args.as_slice(), &named].concat(), names)
}
