//! Compiles CUDA C++ at run time. A test checks each declaration against `nvrtc.h`.

#![allow(non_camel_case_types, non_snake_case, reason = "C names")]

use crate::driver::{driver, functions};
use crate::status::{ask, call, text};
use crate::toolkit;
use opdock_core::{Result, ensure, error, fail};
use std::ffi::{CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::null;
use std::sync::OnceLock;

type nvrtcResult = c_int;
type nvrtcProgram = *mut c_void;

const NVRTC_SUCCESS: nvrtcResult = 0;

functions! { Nvrtc -> nvrtcResult {
    nvrtcGetNumSupportedArchs(*mut c_int);
    nvrtcGetSupportedArchs(*mut c_int);
    nvrtcCreateProgram(*mut nvrtcProgram, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char);
    nvrtcDestroyProgram(*mut nvrtcProgram);
    nvrtcCompileProgram(nvrtcProgram, c_int, *const *const c_char);
    nvrtcGetProgramLogSize(nvrtcProgram, *mut usize);
    nvrtcGetProgramLog(nvrtcProgram, *mut c_char);
    nvrtcGetCUBINSize(nvrtcProgram, *mut usize);
    nvrtcGetCUBIN(nvrtcProgram, *mut c_char);
    nvrtcGetPTXSize(nvrtcProgram, *mut usize);
    nvrtcGetPTX(nvrtcProgram, *mut c_char);
}}

impl Nvrtc {
    fn check(&self, status: nvrtcResult, function: &str) -> Result<()> {
        ensure!(status == NVRTC_SUCCESS, RuntimeError, "{function} failed with error {status}");
        Ok(())
    }
}

struct Compiler {
    nvrtc: Nvrtc,
    includes: Vec<PathBuf>,
}

/// The newest NVRTC whose code the driver can load. After a failure, the next call searches again.
fn compiler() -> Result<&'static Compiler> {
    static FOUND: OnceLock<Compiler> = OnceLock::new();
    if let Some(compiler) = FOUND.get() {
        return Ok(compiler);
    }
    let newest = driver().map_or(13, |it| it.major_version());
    let open = |(major, file): (i32, PathBuf)| {
        // SAFETY: this is NVIDIA's library, whose functions keep their types.
        let nvrtc = unsafe { Nvrtc::of(libloading::Library::new(&file).ok()?) }.ok()?;
        Some(Compiler { nvrtc, includes: toolkit::include_folders(major, &file) })
    };
    let mut files = (12..=newest)
        .rev()
        .flat_map(|major| toolkit::nvrtc_files(major).into_iter().map(move |it| (major, it)));
    let package = if newest == 12 {
        "cuda-toolkit[nvrtc,cudart,cccl]==12.*"
    } else {
        "cuda-toolkit[nvrtc,cudart,cccl]==13.*"
    };
    let found = files.find_map(open).ok_or_else(|| {
        error!(RuntimeError, "CUDA source needs NVRTC, of CUDA 12 to {newest}: set CUDA_HOME to a toolkit, or `pip install '{package}'`")
    })?;
    Ok(FOUND.get_or_init(|| found))
}

struct Compilation(&'static Nvrtc, nvrtcProgram);

impl Drop for Compilation {
    fn drop(&mut self) {
        // SAFETY: the program is ours.
        unsafe { (self.0.nvrtcDestroyProgram)(&mut self.1) };
    }
}

type Getter<T> = unsafe extern "system" fn(nvrtcProgram, *mut T) -> nvrtcResult;

impl Compilation {
    fn new(source: &str, architecture: &str) -> Result<Self> {
        let Compiler { nvrtc, includes } = compiler()?;
        let c_text = |text: &str| {
            CString::new(text).map_err(|_| {
                error!(ValueError, "the CUDA source or architecture has a NUL character")
            })
        };
        let options = [format!("-arch={architecture}"), "-std=c++17".to_owned()];
        let options =
            options.into_iter().chain(includes.iter().map(|it| format!("-I{}", it.display())));
        let (source, options) =
            (c_text(source)?, options.map(|it| c_text(&it)).collect::<Result<Vec<_>>>()?);
        let pointers: Vec<_> = options.iter().map(|it| it.as_ptr()).collect();
        // SAFETY: the strings outlive the calls, and the program is then ours.
        unsafe {
            let program = Self(
                nvrtc,
                ask!(
                    nvrtc,
                    nvrtcCreateProgram(source.as_ptr(), c"source.cu".as_ptr(), 0, null(), null())
                )?,
            );
            if (nvrtc.nvrtcCompileProgram)(program.1, pointers.len() as c_int, pointers.as_ptr())
                != NVRTC_SUCCESS
            {
                let log = program.read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)?;
                fail!(RuntimeError, "the CUDA compiler failed:\n{}", text(&log));
            }
            Ok(program)
        }
    }

    /// # Safety
    /// `get` writes as many bytes as `get_size` says.
    unsafe fn read(&self, get_size: Getter<usize>, get: Getter<c_char>) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is live, and the buffer has that size.
        unsafe {
            self.0.check(get_size(self.1, &mut size), "NVRTC")?;
            let mut bytes = vec![0_u8; size];
            self.0.check(get(self.1, bytes.as_mut_ptr().cast()), "NVRTC").map(|()| bytes)
        }
    }
}

/// Compiles CUDA C++ to a cubin for an architecture such as `sm_90`. This needs NVRTC, but no GPU.
/// Fails if NVRTC is missing, the architecture is not a real one, or the source does not compile.
pub fn compile(source: &str, architecture: &str) -> Result<Vec<u8>> {
    let program = Compilation::new(source, architecture)?;
    // SAFETY: `nvrtcGetCUBIN` writes as many bytes as `nvrtcGetCUBINSize` says.
    let cubin = unsafe { program.read(program.0.nvrtcGetCUBINSize, program.0.nvrtcGetCUBIN) }?;
    ensure!(
        !cubin.is_empty(),
        ValueError,
        "`{architecture}` is not a real architecture like `sm_90`"
    );
    Ok(cubin)
}

/// Code for a device of a compute capability, such as 90.
pub(crate) fn compile_for(source: &str, capability: i32) -> Result<Vec<u8>> {
    let nvrtc = &compiler()?.nvrtc;
    // SAFETY: there is room for as many as it says.
    let known = unsafe {
        let count: c_int = ask!(nvrtc, nvrtcGetNumSupportedArchs())?;
        let mut known = vec![0; count as usize];
        call!(nvrtc, nvrtcGetSupportedArchs(known.as_mut_ptr())).map(|()| known)?
    };
    match known.into_iter().filter(|it| *it <= capability).max() {
        // The device is newer than NVRTC, so the driver must finish the work.
        Some(older) if older < capability => {
            let program = Compilation::new(source, &format!("compute_{older}"))?;
            // SAFETY: `nvrtcGetPTX` writes as many bytes as `nvrtcGetPTXSize` says.
            unsafe { program.read(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX) }
        }
        // Unlike PTX, a cubin also loads in a driver that is older than NVRTC. The `a` adds the
        // instructions of that one architecture, such as `wgmma`.
        _ => {
            compile(source, &format!("sm_{capability}{}", if capability >= 90 { "a" } else { "" }))
        }
    }
}
