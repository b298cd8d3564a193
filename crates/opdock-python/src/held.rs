//! `opdock.HeldBuild`.

use crate::errors::{Raise, to_error};
use crate::function::{About, Function};
use crate::interpreter::{Held, call_python, with_gil};
use crate::namespace::op_of_any_build;
use crate::op::Op;
use crate::vectorcall::Vectorcall;
use opdock::{ensure, error, plugins};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::path::Path;

/// One build of a plugin, which stays as it is through upgrades.
#[pyclass(frozen, module = "opdock")]
pub struct HeldBuild(pub plugins::HeldBuild);

#[pymethods]
impl HeldBuild {
    /// The absolute path of the pack, library or manifest that it was installed from.
    #[getter]
    fn path(&self) -> &Path {
        self.0.path()
    }

    /// The version in its manifest, if it has one.
    #[getter]
    fn version(&self) -> Option<&str> {
        self.0.version()
    }

    /// The hash that pins it: that of its pack, or else of its main library.
    #[getter]
    fn sha256(&self) -> &str {
        self.0.sha256()
    }

    #[getter]
    fn ops<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, Op>>> {
        self.0.ops().iter().map(|op| op_of_any_build(py, op.clone())).collect()
    }

    /// One of its ops. Raises `LookupError` if it has none of this name.
    fn op<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, Op>> {
        op_of_any_build(py, self.0.op(name).raise()?)
    }

    /// One of its module's functions. Raises `AttributeError` if it has none of this name.
    fn function<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, Function>> {
        let function = py.detach(|| self.0.function(name)).raise()?;
        let (doc, metadata) = py.detach(|| self.0.describe(name)).raise()?;
        let (name, is_isolated) = (name.to_owned(), self.0.is_isolated());
        let about = About { name, doc, metadata, is_isolated, ..About::default() };
        Function::new(function, about).into_object(py)
    }

    fn __repr__(&self) -> String {
        format!("<opdock.HeldBuild from {}>", self.path().display())
    }
}

/// A Python callable as the check of an install. It fails by raising, or by returning false.
pub fn as_check(
    callable: &Bound<'_, PyAny>,
) -> impl Fn(&plugins::HeldBuild) -> opdock::Result<()> + use<> {
    let callable = Held::new(callable);
    move |build| {
        let ask = |py: Python<'_>| {
            let answer =
                call_python(&callable.bind(py), &PyTuple::new(py, [HeldBuild(build.clone())])?)?;
            // A coroutine, a generator or a list would count as true, whatever it has to say.
            if answer.hasattr("__await__")? || answer.try_iter().is_ok() {
                let kind = answer.get_type().name()?;
                let problem = format!("`check` must return true, false or None, not `{kind}`");
                return Err(PyTypeError::new_err(problem));
            }
            Ok(answer.is_none() || answer.is_truthy()?)
        };
        let passed = with_gil(|py| ask(py).map_err(|error| to_error(py, error)));
        let passed = passed.ok_or_else(|| error!(RuntimeError, "the interpreter has ended"))??;
        ensure!(passed, AssertionError, "it returned false");
        Ok(())
    }
}
