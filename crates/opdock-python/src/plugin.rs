//! `opdock.Plugin`, and the plugin manager.

use crate::convert::Converter;
use crate::errors::Raise;
use crate::function::{About, Function};
use crate::held::{HeldBuild, as_check};
use crate::interpreter::Held;
use crate::module::{Module, load_options};
use crate::namespace::shared_op;
use crate::op::Op;
use crate::tensor::Tensor;
use crate::vectorcall::Vectorcall;
use opdock::plugins::{self as manager, InstallOptions};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyTuple};
use std::path::{Path, PathBuf};

/// An installed plugin. It follows reloads and upgrades. Once it is uninstalled, whatever needs its
/// build raises `LookupError`.
#[pyclass(frozen, module = "opdock")]
#[derive(Clone)]
pub struct Plugin(manager::Plugin);

#[pymethods]
impl Plugin {
    /// The name under which it is installed.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The absolute path of its pack, library or manifest.
    #[getter]
    fn path(&self) -> &Path {
        self.0.path()
    }

    /// Its manifest, if that is a file, and its libraries.
    #[getter]
    fn files(&self) -> PyResult<Vec<PathBuf>> {
        self.0.files().raise()
    }

    /// The version in its manifest, if it has one.
    #[getter]
    fn version(&self) -> PyResult<Option<String>> {
        self.0.version().raise()
    }

    /// Whether its code runs in worker processes.
    #[getter]
    fn isolated(&self) -> bool {
        self.0.is_isolated()
    }

    /// The ops of its current build.
    #[getter]
    fn ops<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, Op>>> {
        self.0.ops().raise()?.into_iter().map(|op| shared_op(py, op)).collect()
    }

    /// The main library of its current build.
    #[getter]
    fn module(&self) -> PyResult<Module> {
        let (module, path) = self.0.module_and_path().raise()?;
        Ok(Module::new(module, Some(path)))
    }

    /// One op of its current build. Raises `LookupError` if it has none of this name.
    fn op<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, Op>> {
        shared_op(py, self.0.op(name).raise()?)
    }

    /// A function that follows reloads. Raises `AttributeError` if it has none of this name.
    fn function<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, Function>> {
        let handle = py.detach(|| self.0.function(name)).raise()?;
        // SAFETY: the closure holds nothing that it took from the arguments.
        let function =
            opdock::Function::variadic(move |call| unsafe { call.forward(&handle.current()?) });
        let (doc, metadata) = py.detach(|| self.0.hold()?.describe(name)).raise()?;
        let (name, origin) =
            (name.to_owned(), Some(Held::new(Bound::new(py, self.clone())?.as_any())));
        let is_isolated = self.isolated();
        let about = About { name, doc, metadata, origin, is_isolated, follows_reloads: true };
        Function::new(function, about).into_object(py)
    }

    /// Its current build, for a request that must not change builds halfway.
    fn hold(&self) -> PyResult<HeldBuild> {
        self.0.hold().map(HeldBuild).raise()
    }

    /// Swaps in the build on disk. Raises what `install` does, and then keeps the old one.
    fn reload(&self, py: Python<'_>) -> PyResult<()> {
        // SAFETY: calling this is how a Python program says that it trusts the new build.
        py.detach(|| unsafe { self.0.reload() }).raise()
    }

    /// Removes it with all that it registered.
    fn uninstall(&self, py: Python<'_>) -> PyResult<()> {
        // Asking for its files fails if the name has since gone to another plugin.
        py.detach(|| self.0.files().and_then(|_| manager::uninstall(self.name()))).raise()
    }

    fn __eq__(&self, other: &Self) -> bool {
        // Each installation allocates its name once, so the name's address identifies it.
        std::ptr::eq(self.name(), other.name())
    }

    fn __hash__(&self) -> usize {
        self.name().as_ptr().addr()
    }

    fn __repr__(&self) -> String {
        let state = if self.0.files().is_ok() { "" } else { ", uninstalled" };
        format!("<opdock.Plugin {} from {}{state}>", self.name(), self.path().display())
    }
}

/// Installs a pack, a library or a `.toml` manifest. The hash is the pack's or the library's.
///
/// With `replace`, it takes the place of the plugin of the same name, unless it would break
/// callers and `allow_breaking` is false. `check` gets the new build first, and refuses it by
/// raising or by returning false.
///
/// An isolated plugin runs in up to `workers` processes, where a crash is a `RuntimeError` of that
/// call. One that takes over `timeout` seconds, 60 by default, is a `TimeoutError`.
///
/// Raises what `load` does, `ValueError` if the manifest or an option is invalid, the name is taken
/// or callers would break, and `AssertionError` if `check` returns false.
#[pyfunction]
#[pyo3(signature = (
    path, *, name = None, reloadable = false, sha256 = None,
    replace = false, allow_breaking = false, check = None,
    isolated = None, timeout = None, workers = None, memory_limit = None, with_libraries = Vec::new(),
))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn install(
    py: Python<'_>,
    path: PathBuf,
    name: Option<String>,
    reloadable: bool,
    sha256: Option<&str>,
    replace: bool,
    allow_breaking: bool,
    check: Option<Bound<'_, PyAny>>,
    isolated: Option<bool>,
    timeout: Option<f64>,
    workers: Option<usize>,
    memory_limit: Option<u64>,
    with_libraries: Vec<PathBuf>,
) -> PyResult<Plugin> {
    let options = InstallOptions::new().reloadable(reloadable).load_options(load_options(sha256));
    let timeout = timeout.map(InstallOptions::seconds).transpose().raise()?;
    let options = options.replace(replace).allow_breaking(allow_breaking);
    let options = check.iter().map(as_check).fold(options, InstallOptions::check);
    let options = isolated.into_iter().fold(options, InstallOptions::isolated);
    let options = timeout.into_iter().fold(options, InstallOptions::timeout);
    let options = workers.into_iter().fold(options, InstallOptions::workers);
    let options = memory_limit.into_iter().fold(options, InstallOptions::memory_limit);
    let options = with_libraries.iter().fold(options, InstallOptions::with_library);
    let options = name.into_iter().fold(options, InstallOptions::name);
    // SAFETY: calling this is how a Python program says that it trusts the plugin.
    py.detach(|| unsafe { options.install(path) }).map(Plugin).raise()
}

/// Copies an array to shared memory, from which isolated ops read it with no further copy.
/// The arrays of a list or a dict go there together, and come back in one. Raises `TypeError` for
/// what is no array, and `ValueError` for one that is not on the CPU.
#[pyfunction]
pub fn share<'py>(arrays: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = arrays.py();
    if let Ok(named) = arrays.cast::<PyDict>() {
        let (keys, shared) = (named.keys(), share(named.values().as_any())?.cast_into::<PyList>()?);
        return keys.iter().zip(shared).into_py_dict(py).map(Bound::into_any);
    } else if !arrays.is_instance_of::<PyList>() && !arrays.is_instance_of::<PyTuple>() {
        return share(PyList::new(py, [arrays])?.as_any())?.get_item(0);
    }
    let tensors = arrays
        .try_iter()?
        .map(|it| Converter::new(py).tensor(&it?))
        .collect::<PyResult<Vec<_>>>()?;
    let shared = py.detach(|| manager::share_all(tensors.iter().map(|it| &**it))).raise()?;
    PyList::new(py, shared.into_iter().map(Tensor::from)).map(Bound::into_any)
}

/// The installed plugin of this name. Raises `LookupError` if there is none.
#[pyfunction(name = "plugin")]
pub fn get_plugin(name: &str) -> PyResult<Plugin> {
    manager::get(name).map(Plugin).raise()
}

/// Every installed plugin.
#[pyfunction]
pub fn plugins() -> PyResult<Vec<Plugin>> {
    Ok(manager::list().raise()?.into_iter().map(Plugin).collect())
}
