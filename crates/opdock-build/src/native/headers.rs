//! Finds TVM FFI's headers, which C++ plugins use.

use crate::{Build, Result, os, tool};
use std::path::{Path, PathBuf};
use std::process::Command;

pub(super) const ADVICE: &str = "TVM FFI's headers were not found: `pip install apache-tvm-ffi`, \
    or give their folder with --tvm-ffi or OPDOCK_TVM_FFI";

/// The folders to search, which are none if none is given and the package is not installed.
pub(super) fn folders(build: &Build) -> Result<Vec<PathBuf>> {
    let given = build.tvm_ffi.clone().or_else(|| Some(tool::variable("OPDOCK_TVM_FFI")?.into()));
    let Some(given) = given else {
        let active = tool::variable("VIRTUAL_ENV").map(|env| Path::new(&env).join(os::PYTHON));
        let mut names = active.into_iter().chain(["python3".into(), "python".into()]);
        return Ok(names.find_map(|name| ask(&tool::locate(name.as_ref())?)).unwrap_or_default());
    };
    let Some(folders) = folders_under(&given) else {
        fail!("{} has neither tvm/ffi/c_api.h nor include/tvm/ffi/c_api.h", given.display());
    };
    Ok(folders)
}

fn folders_under(root: &Path) -> Option<Vec<PathBuf>> {
    let root = root.canonicalize().ok()?;
    let has_headers = |folder: &PathBuf| folder.join("tvm/ffi/c_api.h").is_file();
    let own = [root.join("include"), root.clone()].into_iter().find(has_headers)?;
    let dlpack = own.with_file_name("3rdparty/dlpack/include");
    Some([own, dlpack].into_iter().filter(|folder| folder.is_dir()).collect())
}

fn ask(python: &Path) -> Option<Vec<PathBuf>> {
    // Python searches the working folder first, unless that entry is dropped.
    const SCRIPT: &str = "import sys; sys.path = [folder for folder in sys.path if folder]\n\
        import importlib.util; print(importlib.util.find_spec('tvm_ffi').origin, end='')";
    let output = tool::output(Command::new(python).args(["-c", SCRIPT])).ok()?;
    folders_under(os::path_from(&output.stdout).parent()?)
}
