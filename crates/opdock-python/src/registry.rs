//! The global functions. The GIL is released to change them, as a loading library may hold the
//! registry while it waits for a Python callback.

use crate::convert::Converter;
use crate::errors::Raise;
use crate::function::{About, Function};
use crate::interpreter::Held;
use crate::vectorcall::Vectorcall;
use opdock::registry::{self, Global};
use pyo3::prelude::*;

/// The global function of this name. Raises `LookupError` if there is none.
#[pyfunction]
pub fn get_function(py: Python<'_>, name: String) -> PyResult<Bound<'_, Function>> {
    let function = registry::get(&name).raise()?;
    let (doc, metadata) = (registry::doc(&name).raise()?, registry::metadata(&name).raise()?);
    let origin = Some(Held::new(pyo3::intern!(py, "registry")));
    Function::new(function, About { name, doc, metadata, origin, ..About::default() })
        .into_object(py)
}

/// The name of every global function.
#[pyfunction]
pub fn list_functions() -> PyResult<Vec<String>> {
    registry::names().raise()
}

#[pyfunction]
pub fn set_function(
    name: &str,
    function: &Bound<'_, PyAny>,
    doc: &str,
    replace: bool,
) -> PyResult<()> {
    let py = function.py();
    let metadata = function.cast::<Function>().ok().and_then(|f| f.get().about.metadata.clone());
    let global = Global::from_function(name, Converter::new(py).value(function)?.get().raise()?);
    // SAFETY: a program that takes a reserved name must do all that its callers expect.
    let global = unsafe { global.allow_reserved() }.doc(doc).metadata(metadata.unwrap_or_default());
    py.detach(|| if replace { global.replace() } else { global.register() }).raise()
}

/// Removes a global function, and says whether it was there.
#[pyfunction]
pub fn unregister(py: Python<'_>, name: &str) -> PyResult<bool> {
    // SAFETY: no tensor is passed. A program must not remove a function that native code needs.
    let remove = || unsafe { registry::get("ffi.FunctionRemoveGlobal")?.call_unchecked((name,)) };
    py.detach(|| remove()?.get()).raise()
}
