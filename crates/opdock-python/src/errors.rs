//! Errors to exceptions and back. An exception travels inside its error, and so returns as itself.

use crate::interpreter::{Held, attached};
use opdock::abi::kTVMFFIOpaquePyObject;
use opdock::internal::{body, new_object};
use opdock::{Error, Object};
use pyo3::exceptions::{PyAttributeError, PyBaseException, PyRuntimeError, PyUnicodeError};
use pyo3::prelude::*;
use pyo3::types::PyType;

/// More causes than anyone reads.
const MAX_CAUSES: usize = 32;

/// Turns a failure into its exception.
pub trait Raise<T> {
    fn raise(self) -> PyResult<T>;

    /// Raises `AttributeError` whatever the kind, as `hasattr` expects of `__getattr__`.
    fn raise_as_attribute(self) -> PyResult<T>;
}

impl<T> Raise<T> for opdock::Result<T> {
    #[inline]
    fn raise(self) -> PyResult<T> {
        // SAFETY: this is called only on the way back to Python, so the interpreter is there.
        self.map_err(|error| unsafe { Python::attach_unchecked(|py| to_exception(py, &error)) })
    }

    fn raise_as_attribute(self) -> PyResult<T> {
        self.map_err(|error| PyAttributeError::new_err(error.to_string()))
    }
}

/// The Python object inside an opaque object of the ABI.
pub fn unwrap_opaque<'py>(py: Python<'py>, object: &Object) -> Option<Bound<'py, PyAny>> {
    // SAFETY: the body of an object of this type is a reference to a Python object.
    (object.type_index() == kTVMFFIOpaquePyObject)
        .then(|| unsafe { &*body::<Held>(object.as_raw()) }.bind(py))
}

fn original(py: Python<'_>, error: &Error) -> Option<PyErr> {
    let exception = unwrap_opaque(py, error.extra_context()?)?;
    exception.is_instance_of::<PyBaseException>().then(|| PyErr::from_value(exception))
}

fn built_in(py: Python<'_>, error: &Error) -> Option<PyErr> {
    let class = py.import("builtins").ok()?.getattr(error.kind()).ok()?;
    let class = class.cast_into::<PyType>().ok()?;
    class.is_subclass_of::<PyBaseException>().ok().filter(|is_exception| *is_exception)?;
    class.call1((error.message(),)).ok().map(PyErr::from_value)
}

/// The exception for an error and its causes.
pub fn exception_for(py: Python<'_>, error: &Error, causes: usize) -> PyErr {
    original(py, error).unwrap_or_else(|| {
        let exception = built_in(py, error)
            .unwrap_or_else(|| PyRuntimeError::new_err(format!("{}: {error}", error.kind())));
        if let Some(cause) = error.cause().filter(|_| causes < MAX_CAUSES) {
            exception.set_cause(py, Some(exception_for(py, cause, causes + 1)));
        }
        let backtrace = error.backtrace();
        if !backtrace.is_empty() {
            let note = format!("Native backtrace, innermost call first:\n{}", backtrace.trim_end());
            _ = exception.value(py).setattr("__notes__", vec![note]);
        }
        exception
    })
}

#[cold]
pub fn to_exception(py: Python<'_>, error: &Error) -> PyErr {
    // A kernel that was interrupted has left the signal handler's exception pending.
    let pending = || PyErr::take(py).or_else(|| crate::interrupts::take(error));
    attached(py, || pending().unwrap_or_else(|| exception_for(py, error, 0)))
}

/// Says which argument an exception is about.
#[cold]
pub fn blame(py: Python<'_>, error: PyErr, argument: usize) -> PyErr {
    attached(py, || {
        // An exception with a traceback came from Python code, and is passed on as it is.
        if error.traceback(py).is_some() {
            return error;
        }
        let message = format!("argument {argument}: {}", error.value(py));
        // A Unicode error cannot be made from a message, and would show the whole string.
        match error.is_instance_of::<PyUnicodeError>(py) {
            true => PyUnicodeError::new_err(message),
            false => PyErr::from_type(error.get_type(py), message),
        }
    })
}

/// The error that carries an exception through native code.
#[cold]
pub fn to_error(py: Python<'_>, exception: PyErr) -> Error {
    let exception = exception.into_value(py).into_bound(py);
    let kind = exception.get_type().name().map_or("RuntimeError".into(), |name| name.to_string());
    let message = exception.str().map(|text| text.to_string()).unwrap_or_default();
    // SAFETY: this is the body that the ABI gives that type, and any thread may drop it.
    let context = unsafe { new_object(kTVMFFIOpaquePyObject, Held::new(exception.as_any())) };
    Error::from_parts(kind.as_bytes(), message.as_bytes(), b"", None, Some(context))
}
