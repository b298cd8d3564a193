//! What `opdock._pytorch` needs. Only Linux hosts PyTorch's extensions.

#[cfg(target_os = "linux")]
use opdock::runtime::internal as runtime;
use pyo3::prelude::*;
use std::path::PathBuf;

/// Names the folder with PyTorch's libraries, and the folders of packages.
#[pyfunction]
#[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "there is nobody to tell"))]
pub fn set_python(py: Python<'_>, pytorch: Option<PathBuf>, packages: Vec<PathBuf>) {
    #[cfg(target_os = "linux")]
    py.detach(|| runtime::set_python(pytorch, packages));
}

#[pyfunction]
pub fn stands_in_for_pytorch() -> bool {
    #[cfg(target_os = "linux")]
    return runtime::is_standing_in();
    #[cfg(not(target_os = "linux"))]
    false
}
