//! Compiles CUDA C++ at run time.

use crate::context::text;
use cudarc::nvrtc::{result, sys};
use opdock_core::{Error, Result, ensure, error, fail};
use std::ffi::CString;
use std::path::PathBuf;

struct Compilation(sys::nvrtcProgram);

impl Drop for Compilation {
    fn drop(&mut self) {
        // SAFETY: the program is ours.
        _ = unsafe { result::destroy_program(self.0) };
    }
}

fn failed(status: result::NvrtcError) -> Error {
    error!(RuntimeError, "NVRTC failed with {:?}", status.0)
}

/// TVM's kernels include the toolkit's headers, which NVRTC does not look for by itself.
fn include_options() -> impl Iterator<Item = String> {
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os);
    let roots = named.map(PathBuf::from).chain(["/usr/local/cuda".into()]);
    let folders = roots.flat_map(|root| [root.join("include"), root.join("include/cccl")]);
    folders.filter(|folder| folder.is_dir()).map(|folder| format!("-I{}", folder.display()))
}

/// Compiles CUDA C++ to a cubin for an architecture such as `sm_90`. This needs NVRTC, but no GPU.
///
/// Headers come from the toolkit in `CUDA_HOME`, `CUDA_PATH` or `/usr/local/cuda`.
pub fn compile(source: &str, architecture: &str) -> Result<Vec<u8>> {
    ensure!(
        // SAFETY: this loads NVIDIA's library, if the system has it.
        unsafe { sys::is_culib_present() },
        RuntimeError,
        "CUDA source needs NVRTC, but libnvrtc was not found; add its folder to LD_LIBRARY_PATH"
    );
    let has_nul = source.contains('\0') || architecture.contains('\0');
    ensure!(!has_nul, ValueError, "the CUDA source or architecture has a NUL character");
    let source = CString::new(source).unwrap_or_default();
    let program = Compilation(result::create_program(&source, None).map_err(failed)?);
    // Unlike PTX, a cubin also loads in a driver that is older than NVRTC.
    let options = [format!("-arch={architecture}"), "-std=c++17".to_owned()];
    let options: Vec<String> = options.into_iter().chain(include_options()).collect();
    // SAFETY: the program and its source are live, and the buffer has the size that NVRTC gave.
    unsafe {
        if let Err(status) = result::compile_program(program.0, &options) {
            let log = result::get_program_log(program.0).unwrap_or_default();
            let log: Vec<u8> = log.into_iter().map(|byte| byte.to_ne_bytes()[0]).collect();
            fail!(RuntimeError, "the CUDA compiler gave {:?}:\n{}", status.0, text(&log));
        }
        let mut size = 0;
        sys::nvrtcGetCUBINSize(program.0, &mut size).result().map_err(failed)?;
        ensure!(size > 0, ValueError, "`{architecture}` is not a real architecture like `sm_90`");
        let mut cubin = vec![0_u8; size];
        sys::nvrtcGetCUBIN(program.0, cubin.as_mut_ptr().cast()).result().map_err(failed)?;
        Ok(cubin)
    }
}
