//! PyTorch's tensors, of which DLPack tells only where the elements are.

mod loans;
mod memory;
mod observers;
mod outputs;

pub use loans::{Access, Loans};
pub use memory::{can_hold, check_class, check_export, read};
pub use observers::unseen_by;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// An attribute of one of PyTorch's modules, which is found at its first use.
struct Item(&'static str, &'static str, PyOnceLock<Py<PyAny>>);

impl Item {
    const fn new(module: &'static str, name: &'static str) -> Self {
        Self(module, name, PyOnceLock::new())
    }

    #[inline]
    fn get<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyAny>> {
        self.2.import(py, self.0, self.1)
    }

    #[inline]
    fn ask(&self, py: Python<'_>) -> PyResult<bool> {
        self.get(py)?.call0()?.is_truthy()
    }
}
