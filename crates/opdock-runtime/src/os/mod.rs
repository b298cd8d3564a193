//! The operating system's part. Each system's folder provides the items that are imported below,
//! and `file` has the check of each system's format.

mod file;
#[cfg(not(target_os = "linux"))]
mod named_copy;
#[cfg(unix)]
mod unix;

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
compile_error!("opdock's loader supports Linux, macOS and Windows");

pub use file::LibraryFile;
pub(crate) use file::{Source, Symbol};
// Files and the process.
pub(crate) use system::{around_fork, file_identity, open_file, write_to_stderr};
// Mapping a library, from its own file or from a copy, and finding its symbols.
pub(crate) use system::{Image, PrivateCopy, bytes_in_segment_from, loads_in_place};
// What a library needs.
pub(crate) use system::{
    HAS_LAZY_BINDING, SEARCH_ADVICE, find_dependency, host_provides, inherited_folders,
    preload_dependencies, provide_abi,
};

use opdock_abi::{TVMFFITypeInfo, c_void, kTVMFFIObject};
use opdock_core::internal::calls;
use std::path::PathBuf;

/// How a library's symbols are bound, as far as the system offers a choice.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has every choice"))]
pub(crate) struct Binding {
    pub(crate) lazy: bool,
    pub(crate) global: bool,
    /// An earlier build's symbols are global, and must not stand in for this one's.
    pub(crate) prefers_own_symbols: bool,
}

/// Where a needed library is.
pub(crate) enum Place {
    /// It is loaded, or a part of the system. Some of those have no file.
    Provided(Option<PathBuf>),
    /// It would be loaded from here.
    File(PathBuf),
    Missing,
}

/// A library that is needed, directly or not.
pub(crate) struct Dependency {
    pub(crate) name: String,
    pub(crate) place: Place,
}

/// The function by which a runtime is recognised.
const RUNTIME_PROBE: &[u8] = b"TVMFFIGetTypeInfo";

/// Whether a library that gets `probe` for `RUNTIME_PROBE` reaches the runtime in use.
///
/// # Safety
/// `probe` is that function of some runtime.
unsafe fn is_runtime_in_use(probe: *mut c_void) -> bool {
    type GetTypeInfo = unsafe extern "C" fn(i32) -> *const TVMFFITypeInfo;
    // SAFETY: the ABI gives the function this signature, and every runtime knows this type.
    unsafe {
        let theirs = std::mem::transmute::<*mut c_void, GetTypeInfo>(probe);
        calls::TVMFFIGetTypeInfo(kTVMFFIObject).is_ok_and(|ours| ours == theirs(kTVMFFIObject))
    }
}
