//! The builder, the cache and the command.

use opdock_build::Build;
use opdock_cli::Launch;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use std::ffi::OsString;
use std::path::PathBuf;

#[pyfunction]
pub fn build(
    py: Python<'_>,
    inputs: Vec<PathBuf>,
    flags: Vec<OsString>,
    link_flags: Vec<OsString>,
    includes: Vec<PathBuf>,
    tvm_ffi: Option<PathBuf>,
) -> PyResult<PathBuf> {
    let build = flags.into_iter().fold(Build::new(inputs), Build::flag);
    let build = link_flags.into_iter().fold(build, Build::link_flag);
    let build = includes.into_iter().fold(build, Build::include);
    let build = tvm_ffi.into_iter().fold(build, Build::tvm_ffi);
    py.detach(|| build.run().map_err(|error| error.to_string())).map_err(PyRuntimeError::new_err)
}

#[pyfunction]
pub fn cache_folder(name: &str) -> std::io::Result<PathBuf> {
    opdock_cache::folder(name)
}

#[pyfunction]
pub fn run_command(py: Python<'_>, interpreter: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| opdock_cli::run(Launch { interpreter, arguments }))
}
