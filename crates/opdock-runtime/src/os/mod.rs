//! The operating system's part. Each system's folder provides the items that are imported below,
//! and `file` has the check of each system's format.

mod file;
#[cfg(not(target_os = "linux"))]
mod named_copy;
#[cfg(not(target_os = "linux"))]
mod plain;
mod snapshot;
mod substitutes;
#[cfg(unix)]
mod unix;

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
compile_error!("opdock's loader supports Linux, macOS and Windows");

pub use file::LibraryFile;
pub(crate) use file::{Source, Symbol, unfinished};
pub(crate) use snapshot::Snapshot;
pub use substitutes::substitute;
pub(crate) use substitutes::{is_substituted, open_file};
// Files and the process.
pub(crate) use system::{
    around_fork, change_time, check_room, file_identity, unnamed_file, write_to_stderr,
};
// Mapping a library, from its own file or from a copy, and finding its symbols. Each system also
// gives `Opening` a method `open`.
pub(crate) use system::{Image, Mapping, bytes_in_segment_from, can_copy, loaded_as, must_copy};
// What a library needs.
pub(crate) use system::{
    HAS_LAZY_BINDING, SEARCH_ADVICE, borrowed_symbols, find_dependency, find_own_dependency,
    host_provides, inherited_folders, loaded_provides, provide_abi,
};
// For the threads of a parallel launch.
#[cfg(target_os = "linux")]
pub(crate) use system::{find_image, name_of, reset_floating_point};
// What an extension of PyTorch gets.
#[cfg(all(feature = "torch", target_os = "linux"))]
pub(crate) use system::offers::{is_loaded, offer, open_for_good, symbols_of};

use opdock_abi::{TVMFFITypeInfo, c_void, kTVMFFIObject};
use opdock_core::Result;
use opdock_core::internal::calls;
use std::path::{Path, PathBuf};

/// How a library's symbols are bound, as far as the system offers a choice.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has every choice"))]
pub(crate) struct Binding {
    pub(crate) lazy: bool,
    pub(crate) global: bool,
    /// An earlier build's symbols are global, and must not shadow this one's.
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
    /// The file that the library's own search path finds, which makes it a support library.
    pub(crate) own: Option<PathBuf>,
    /// Its tables, if it would be loaded or if it is a support library whose own needs matter.
    pub(crate) file: Option<LibraryFile>,
}

impl Dependency {
    pub(crate) fn path(&self) -> Option<&Path> {
        match &self.place {
            Place::File(path) | Place::Provided(Some(path)) => Some(path),
            Place::Provided(None) | Place::Missing => None,
        }
    }

    pub(crate) fn is_loaded_with(&self, symbol: Symbol<'_>) -> bool {
        matches!(&self.place, Place::Provided(Some(path)) if loaded_provides(path, symbol))
    }

    /// Its file, if it is not loaded yet.
    pub(crate) fn new_file(&self) -> Option<&LibraryFile> {
        self.file.as_ref().filter(|_| matches!(self.place, Place::File(_)))
    }
}

/// Whether a dependency is the runtime of a language or a toolkit. Many packages bring these along,
/// and any build of one can replace another of the same name.
pub(crate) fn is_runtime(name: &str) -> bool {
    const RUNTIMES: &str = "libtvm_ffi libc libm libdl libpthread librt libgcc_s libstdc++ libc++ \
        libc++abi libunwind libgomp libomp libiomp5 libgfortran libquadmath libcuda libcudart";
    let stem = name.split('.').next().unwrap_or_default();
    stem.starts_with("ld-linux") || RUNTIMES.split(' ').any(|runtime| runtime == stem)
}

/// A library that is about to be mapped.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux redirects imports"))]
pub(crate) struct Opening<'a> {
    /// For a copy, this has been read from a snapshot.
    pub(crate) file: &'a LibraryFile,
    pub(crate) is_copy: bool,
    pub(crate) dependencies: &'a [Dependency],
    pub(crate) binding: Binding,
    /// Functions that it and its new dependencies get in place of those that they import.
    pub(crate) redirects: &'a [(&'a str, *mut c_void)],
    /// Libraries that are mapped before it, and whose symbols it can use.
    pub(crate) companions: &'a [PathBuf],
}

/// A file that a load has newly mapped.
pub(crate) struct Mapped {
    /// Its position among the dependencies, unless it is the library itself.
    pub(crate) dependency: Option<usize>,
    pub(crate) mapping: Mapping,
    /// The outcome of moving its writable pages off the file, if that was tried.
    pub(crate) detached: Option<Result<()>>,
}

/// The function by which a runtime is recognised.
const RUNTIME_PROBE: &[u8] = b"TVMFFIGetTypeInfo";

/// Whether `probe`, the address that libraries get for `RUNTIME_PROBE`, is in the runtime in use.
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
