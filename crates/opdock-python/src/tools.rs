//! The builder, the cache and the command.

use opdock_build::{Build, Cache};
use opdock_cli::CommandLine;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use std::ffi::OsString;
use std::path::PathBuf;

/// Files and folders, or source code with its language's extension.
#[derive(FromPyObject)]
pub enum Inputs {
    Source {
        #[pyo3(item)]
        text: String,
        #[pyo3(item)]
        extension: String,
    },
    Paths(Vec<PathBuf>),
}

fn build_error(error: opdock_build::Error) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

/// Runs Python's signal handlers, and leaves an exception of theirs set.
fn has_handler_raised() -> bool {
    let check = |py: Python<'_>| py.check_signals().map_err(|error| error.restore(py)).is_err();
    Python::try_attach(check).unwrap_or(false)
}

#[pyfunction]
pub fn build(
    py: Python<'_>,
    inputs: Inputs,
    flags: Vec<OsString>,
    link_flags: Vec<OsString>,
    includes: Vec<PathBuf>,
    tvm_ffi: Option<PathBuf>,
) -> PyResult<PathBuf> {
    let build = match inputs {
        Inputs::Source { text, extension } => Build::from_source(text, &extension),
        Inputs::Paths(paths) => Build::new(paths),
    };
    let build = flags.into_iter().fold(build, Build::flag);
    let build = link_flags.into_iter().fold(build, Build::link_flag);
    let build = includes.into_iter().fold(build, Build::include);
    let build = tvm_ffi.into_iter().fold(build, Build::tvm_ffi);
    let built = py.detach(|| build.on_signal(has_handler_raised).run());
    PyErr::take(py).map_or_else(|| built.map_err(build_error), Err)
}

#[pyfunction]
pub fn is_source(path: PathBuf) -> bool {
    opdock_pack::is_source(&path)
}

#[pyfunction]
pub fn include_dir() -> PyResult<PathBuf> {
    Cache::open().and_then(|cache| cache.include_dir()).map_err(build_error)
}

#[pyfunction]
pub fn cache_folder(name: &str) -> std::io::Result<PathBuf> {
    opdock_cache::folder(name)
}

#[pyfunction]
pub fn run_command(py: Python<'_>, interpreter: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| opdock_cli::run(CommandLine { interpreter, arguments }))
}
