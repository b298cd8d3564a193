//! Other libraries' arrays as tensors and back, without copying.

pub mod exchange;
pub mod numpy;
pub mod order;
pub mod protocols;
pub mod read_only;
pub mod shared;

use crate::torch;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::PyType;
use shared::share;
use std::sync::OnceLock;

/// A class of arrays that has a quicker or a more exact way in than the protocols.
#[derive(Clone, Copy)]
pub enum Reader {
    NumPy,
    MaskedNumPy,
    Torch(Option<exchange::Exchange>),
    Exchange(exchange::Exchange),
}

/// The first classes that were seen. Each is kept alive, so that its address stays its own.
static KNOWN: [OnceLock<(Py<PyType>, Reader)>; 16] = [const { OnceLock::new() }; 16];

impl Reader {
    #[inline]
    pub fn known(object: &Bound<'_, PyAny>) -> Option<Self> {
        let class = object.get_type_ptr().cast();
        let mut known = KNOWN.iter().map_while(OnceLock::get);
        known.find(|(known, _)| known.as_ptr() == class).map(|(_, reader)| *reader)
    }

    pub fn discover(object: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let class = object.get_type();
        let reader = if is_from(object, "numpy.ma", "MaskedArray")? {
            Some(Self::MaskedNumPy)
        } else if is_from(object, "numpy", "ndarray")? {
            Some(Self::NumPy)
        } else if is_from(object, "torch", "Tensor")? {
            torch::check_class(object)?;
            Some(Self::Torch(exchange::Exchange::of(object)?))
        } else {
            exchange::Exchange::of(object)?.map(Self::Exchange)
        };
        if let Some((reader, free)) = reader.zip(KNOWN.iter().find(|slot| slot.get().is_none())) {
            _ = free.set((class.unbind(), reader));
        }
        Ok(reader)
    }
}

/// A module, if the program has imported it.
pub fn imported<'py>(py: Python<'py>, name: &str) -> Option<Bound<'py, PyAny>> {
    // SAFETY: the dict of modules lives as long as the interpreter.
    let modules = unsafe { Bound::from_borrowed_ptr(py, pyo3::ffi::PyImport_GetModuleDict()) };
    modules.cast_into::<pyo3::types::PyDict>().ok()?.get_item(name).ok()?
}

/// Whether an object is an instance of a library's class. This imports nothing.
pub fn is_from(object: &Bound<'_, PyAny>, module: &str, class: &str) -> PyResult<bool> {
    let class = imported(object.py(), module).and_then(|module| module.getattr(class).ok());
    class.map_or(Ok(false), |class| object.get_type().is_subclass(&class))
}

/// Fails unless each stride in bytes is a whole number of elements.
fn check_strides(shape: &[isize], strides: &[isize], item: isize) -> PyResult<()> {
    if shape.iter().zip(strides).all(|(size, stride)| *size <= 1 || stride % item == 0) {
        return Ok(());
    }
    Err(PyBufferError::new_err(format!(
        "the strides {strides:?} are not multiples of the element's {item} bytes; pass a copy"
    )))
}
