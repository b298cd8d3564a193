//! What `_pickling.py` needs to know of the builds that are running. The GIL is released
//! throughout, as each of these may wait for a load.

use crate::errors::Raise;
use crate::function::Function;
use crate::module::Module;
use crate::op::Op;
use opdock::plugins::{self, InstallOptions};
use opdock::runtime::{self, LoadedFile};
use opdock::{LoadOptions, ensure, registry};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A library's file as it was when it was loaded, under the path that it was asked for by.
#[pyclass(frozen, module = "opdock._native")]
pub struct File(PathBuf, Arc<LoadedFile>);

#[pymethods]
impl File {
    #[getter]
    fn path(&self) -> &Path {
        &self.0
    }

    #[getter]
    fn size(&self) -> u64 {
        self.1.size()
    }

    fn sha256(&self, py: Python<'_>) -> PyResult<&str> {
        py.detach(|| self.1.sha256()).raise()
    }

    fn contents<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let contents = py.detach(|| self.1.contents()).raise()?;
        PyBytes::new_with(py, contents.len(), |bytes| {
            bytes.copy_from_slice(&contents);
            Ok(())
        })
    }
}

/// A library that has been loaded.
#[pyclass(frozen, module = "opdock._native")]
pub struct Library(PathBuf, runtime::Library);

#[pymethods]
impl Library {
    #[getter]
    fn file(&self) -> File {
        File(self.0.clone(), self.1.file().clone())
    }

    /// The support libraries that count as parts of its build, by the names that it needs them by.
    #[getter]
    fn parts(&self) -> Vec<(&str, File)> {
        let supports = self.1.supports().iter();
        supports
            .filter_map(|it| Some((it.name(), File(it.path_as_part()?.into(), it.file().clone()))))
            .collect()
    }

    fn sha256_of_dependency(&self, py: Python<'_>, name: &str) -> PyResult<Option<String>> {
        py.detach(|| self.1.sha256_of_dependency(name)).raise()
    }
}

fn by_own_path(library: runtime::Library) -> Library {
    Library(library.path().to_owned(), library)
}

/// The library that a module is of, unless a later build of the same contents has replaced it.
#[pyfunction]
pub fn library_of_module(py: Python<'_>, module: &Module) -> Option<Library> {
    py.detach(|| runtime::Library::behind(&module.inner)).map(by_own_path)
}

/// The library that has registered a global function. Fails if the name has gone to another.
#[pyfunction]
pub fn library_of_global(py: Python<'_>, function: &Function) -> PyResult<Option<Library>> {
    let name = &function.about.name;
    let find = || {
        let library = runtime::Library::providing(name);
        let is_current = registry::get(name)?.as_object() == function.inner.as_object();
        ensure!(is_current, LookupError, "`{name}` is another function by now");
        Ok(library.map(by_own_path))
    };
    py.detach(find).raise()
}

type Manifest = Option<(PathBuf, Vec<u8>)>;

/// The manifest and the libraries of a plugin's current build. Fails if `op` is of another.
#[pyfunction]
#[pyo3(signature = (name, op = None))]
pub fn build_of_plugin(name: &str, op: Option<&Op>) -> PyResult<(Manifest, Vec<Library>)> {
    let find = || {
        let op = op.map(|op| &op.inner);
        let plugin = plugins::get(name)?;
        ensure!(
            !plugin.is_isolated(),
            OSError,
            "the plugin `{name}` is isolated here: install it in each process"
        );
        let (files, current) = plugin.current_build(op.map_or("", |op| op.name()))?;
        let is_current = op.map(opdock::ops::Op::id) == current.map(|op| op.id());
        ensure!(is_current, LookupError, "it is of an earlier build of `{name}`: look it up again");
        let libraries = files.libraries.iter().cloned().map(|(path, it)| Library(path, it));
        Ok((files.manifest.clone(), libraries.collect()))
    };
    find().raise()
}

/// Loads a library so that it is safe from what happens to its file.
#[pyfunction]
pub fn load_received(py: Python<'_>, path: PathBuf) -> PyResult<(Module, Library)> {
    let options = LoadOptions::new().for_plugin(false);
    // SAFETY: whoever loads a pickle trusts the code in it.
    let (library, module) = py.detach(|| unsafe { options.load_library(&path) }).raise()?;
    Ok((Module::new(module, Some(path)), by_own_path(library)))
}

/// Installs a plugin, whose files may be in other places than those that it names.
#[pyfunction]
pub fn install_received(
    py: Python<'_>,
    path: PathBuf,
    name: String,
    places: Option<HashMap<PathBuf, PathBuf>>,
    replace: bool,
) -> PyResult<()> {
    let options = InstallOptions::new().name(name).replace(replace).allow_breaking(replace);
    let options = places.into_iter().fold(options, InstallOptions::moved);
    // SAFETY: whoever loads a pickle trusts the code in it.
    py.detach(|| unsafe { options.install(path) }).map(drop).raise()
}
