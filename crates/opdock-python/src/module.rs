//! `opdock.Module`, and the two ways to get one.

use crate::errors::{Raise, to_error};
use crate::function::{About, Function};
use crate::interpreter::Held;
use crate::vectorcall::Vectorcall;
use opdock::LoadOptions;
use pyo3::prelude::*;
use pyo3::types::PyString;
use std::path::PathBuf;

// A doc comment would take the place of each instance's own `__doc__`.
#[pyclass(frozen, dict, weakref, module = "opdock")]
#[derive(Clone)]
pub struct Module {
    pub inner: opdock::Module,
    /// The absolute path that it was loaded from.
    #[pyo3(get, name = "__file__")]
    path: Option<PathBuf>,
}

impl Module {
    pub fn new(inner: opdock::Module, path: Option<PathBuf>) -> Self {
        Self { inner, path }
    }

    /// The names of its functions and its imports'.
    fn names(&self) -> Vec<String> {
        let mut names = self.inner.function_names().unwrap_or_default();
        names.extend(self.__imports__().iter().flatten().flat_map(Self::names));
        names.sort();
        names.dedup();
        names
    }

    /// Another runtime looks a name up through the system's loader, so the GIL is released.
    fn function(&self, py: Python<'_>, name: &str) -> opdock::Result<Function> {
        let (function, about) =
            py.detach(|| self.inner.function(name).map(|it| (it, self.about(name))))?;
        let origin = Bound::new(py, self.clone()).map_err(|error| to_error(py, error))?;
        Ok(Function::new(function, About { origin: Some(Held::new(&origin)), ..about }))
    }

    fn about(&self, name: &str) -> About {
        About {
            name: name.to_owned(),
            doc: self.inner.doc(name).ok().flatten(),
            metadata: self.inner.metadata(name).ok().flatten(),
            ..About::default()
        }
    }
}

#[pymethods]
impl Module {
    /// Keeps each function as an attribute, which is found fastest and remembers its settings.
    fn __getattr__<'py>(
        this: &Bound<'py, Self>,
        name: &Bound<'py, PyString>,
    ) -> PyResult<Bound<'py, Function>> {
        let py = this.py();
        let function = this.get().function(py, name.to_str()?).raise()?.into_object(py)?;
        this.setattr(name, &function)?;
        Ok(function)
    }

    fn __getitem__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, Function>> {
        let missing = |error: opdock::Error| opdock::Error::new("KeyError", &error.message());
        self.function(py, name).map_err(missing).raise()?.into_object(py)
    }

    fn __contains__(&self, py: Python<'_>, name: &str) -> PyResult<bool> {
        Ok(py.detach(|| self.inner.find_function(name)).raise()?.is_some())
    }

    fn __dir__(&self) -> Vec<String> {
        self.names()
    }

    /// The modules that it imports.
    #[getter]
    fn __imports__(&self) -> PyResult<Vec<Self>> {
        Ok(self.inner.imports().raise()?.into_iter().map(|inner| Self::new(inner, None)).collect())
    }

    #[getter]
    fn __doc__(&self, py: Python<'_>) -> String {
        let functions: String =
            py.detach(|| self.names().iter().map(|name| self.about(name).summary()).collect());
        format!("Native functions, as attributes or items.\n{functions}")
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.inner.as_object() == other.inner.as_object()
    }

    fn __hash__(&self) -> usize {
        self.inner.as_object().as_raw().addr()
    }

    fn __repr__(&self) -> PyResult<String> {
        Ok(match &self.path {
            Some(path) => format!("<opdock.Module from {}>", path.display()),
            None => format!("<opdock.Module of kind {}>", self.inner.kind().raise()?),
        })
    }
}

pub fn load_options(sha256: Option<&str>) -> LoadOptions {
    sha256.into_iter().fold(LoadOptions::new(), LoadOptions::sha256)
}

/// Loads a library, which runs its code. A private copy lets the file be overwritten.
///
/// Raises `OSError` if it cannot be loaded, `ValueError` if its hash is not `sha256`, and
/// `RuntimeError` if it registers a name that is taken.
#[pyfunction]
#[pyo3(signature = (path, *, sha256 = None, private_copy = false))]
pub fn load(
    py: Python<'_>,
    path: PathBuf,
    sha256: Option<&str>,
    private_copy: bool,
) -> PyResult<Module> {
    let options = load_options(sha256).private_copy(private_copy);
    // SAFETY: calling this is how a Python program says that it trusts the library.
    let module = py.detach(|| unsafe { options.load(&path) }).raise()?;
    Ok(Module::new(module, Some(std::path::absolute(path)?)))
}

/// The code that has registered itself under a prefix. Raises `LookupError` if there is none.
#[pyfunction]
#[pyo3(signature = (prefix = ""))]
pub fn system_lib(py: Python<'_>, prefix: &str) -> PyResult<Module> {
    Ok(Module::new(py.detach(|| opdock::Module::system_lib(prefix)).raise()?, None))
}
