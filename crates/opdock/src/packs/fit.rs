//! Whether a variant suits this machine. Its name says what it needs, as in
//! `tvm-ffi01-cu128-x86_64-linux` or `tvm-ffi-0.1-cuda-12.8-x86_64-linux`.

use crate::ops::Architecture;
use std::cell::OnceCell;
use std::env::consts::{ARCH, OS};
use std::ffi::{c_int, c_uint};

/// A major and a minor number.
type Version = (u32, u32);

const TVM_FFI: Version = (0, 1);
/// The newest PyTorch whose headers the stand-in follows.
const PYTORCH: Version = (2, 16);

/// The greatest wins: the newest CUDA, then TVM FFI over PyTorch, then the newest ABI.
pub(super) type Rank = (Option<Version>, bool, Version);

/// Reads `2.11`, or `211`, whose first `major_digits` digits are the major number.
fn version(text: &str, major_digits: usize) -> Option<Version> {
    let (major, minor) = text.split_once('.').or_else(|| text.split_at_checked(major_digits))?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Whether code for an architecture such as `8.0`, `9.0a` or `9.0+PTX` runs on a GPU.
fn runs_on(architecture: &str, gpu: Version) -> bool {
    let number = architecture.trim_end_matches(|c: char| !c.is_ascii_digit());
    let reach = match &architecture[number.len()..] {
        "+PTX" => "",
        suffix if suffix.starts_with('a') => "a",
        _ => "f",
    };
    let built = version(number, 0)
        .and_then(|(major, minor)| Architecture::parse(&format!("sm{major}{minor}{reach}")));
    built.is_some_and(|it| it.runs_on(gpu.0 * 10 + gpu.1))
}

/// The version of CUDA that the driver has, and the compute capability of the first GPU.
fn ask_driver() -> Option<(Version, Version)> {
    const CAPABILITY: [c_int; 2] = [75, 76];
    type Attribute = unsafe extern "C" fn(*mut c_int, c_int, c_int) -> c_int;
    type Get = unsafe extern "C" fn(*mut c_int, c_int) -> c_int;
    let (mut cuda, mut device, mut major, mut minor) = (0, 0, 0, 0);
    // SAFETY: this is NVIDIA's driver, these are its functions' types, and it is never unloaded.
    let statuses = unsafe {
        let name = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
        let driver = std::mem::ManuallyDrop::new(libloading::Library::new(name).ok()?);
        let attribute = driver.get::<Attribute>(b"cuDeviceGetAttribute").ok()?;
        [
            driver.get::<unsafe extern "C" fn(c_uint) -> c_int>(b"cuInit").ok()?(0),
            driver.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(b"cuDriverGetVersion").ok()?(
                &mut cuda,
            ),
            driver.get::<Get>(b"cuDeviceGet").ok()?(&mut device, 0),
            attribute(&mut major, CAPABILITY[0], device),
            attribute(&mut minor, CAPABILITY[1], device),
        ]
    };
    let [cuda, major, minor] = [cuda, major, minor].map(c_int::cast_unsigned);
    (statuses == [0; 5]).then_some(((cuda / 1000, cuda % 1000 / 10), (major, minor)))
}

/// This machine's CUDA version and GPU. The driver is asked only if a variant needs it.
#[derive(Default)]
pub(super) struct Machine(OnceCell<Option<(Version, Version)>>);

impl Machine {
    /// How well a variant fits, or why it does not. `archs` gives the GPUs that it has code for.
    pub(super) fn rank(
        &self,
        name: &str,
        archs: impl FnOnce() -> Option<Vec<String>>,
    ) -> Result<Rank, String> {
        let (is_tvm, rest) =
            match (name.strip_prefix("tvm-ffi"), name.strip_prefix("torch-stable-abi")) {
                (Some(rest), _) => (true, rest),
                (_, Some(rest)) => (false, rest),
                _ => return Err("it is for neither TVM FFI nor PyTorch's stable ABI".into()),
            };
        let words: Vec<&str> = rest.trim_start_matches('-').split('-').collect();
        let unknown = || "its name is not understood".to_owned();
        let [abi, needs @ .., processor, system] = &words[..] else { return Err(unknown()) };
        let abi = version(abi, 1).ok_or_else(unknown)?;
        if (*processor, *system) != (ARCH, OS) {
            return Err(format!("it is for {processor} on {system}, and this is {ARCH} on {OS}"));
        } else if is_tvm && abi != TVM_FFI {
            return Err(format!("it is for TVM FFI {}.{}, and opdock speaks 0.1", abi.0, abi.1));
        } else if !is_tvm && !cfg!(feature = "torch") {
            return Err(
                "it is an extension of PyTorch, which takes opdock's feature `torch`".into()
            );
        } else if !is_tvm && abi > PYTORCH {
            return Err(format!("it needs PyTorch {}.{}: upgrade opdock", abi.0, abi.1));
        }
        let cuda = match needs {
            ["cpu", ..] => return Ok((None, is_tvm, abi)),
            ["cuda", number, ..] => version(number, 0),
            [word, ..] => word.strip_prefix("cu").and_then(|it| version(it, 2)),
            [] => return Err(unknown()),
        };
        let cuda = cuda.ok_or_else(|| format!("opdock has no backend for `{}`", needs[0]))?;
        self.check_gpu(cuda, archs).map(|()| (Some(cuda), is_tvm, abi))
    }

    fn check_gpu(
        &self,
        needed: Version,
        archs: impl FnOnce() -> Option<Vec<String>>,
    ) -> Result<(), String> {
        let start = format!("it is for CUDA {}.{}", needed.0, needed.1);
        let Some((cuda, gpu)) = *self.0.get_or_init(ask_driver) else {
            return Err(format!("{start}, and no NVIDIA GPU was found"));
        };
        if needed.0 != cuda.0 || needed.1 > cuda.1 {
            return Err(format!("{start}, and the driver has {}.{}", cuda.0, cuda.1));
        }
        match archs().filter(|all| !all.is_empty() && !all.iter().any(|it| runs_on(it, gpu))) {
            Some(all) => Err(format!(
                "it is for compute capability {}, and the GPU has {}.{}",
                all.join(", "),
                gpu.0,
                gpu.1
            )),
            None => Ok(()),
        }
    }
}
