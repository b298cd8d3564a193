//! What Linux and macOS have in common: files, and `dlopen`.

use super::Binding;
use libloading::os::unix::Library;
use opdock_core::{Result, error};
use std::ffi::{CString, OsStr, c_int, c_void};
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

pub(crate) const HAS_LAZY_BINDING: bool = true;

/// The device and the inode, which are the same by any path to the file.
pub(crate) fn file_identity(_: &File, metadata: &Metadata) -> Result<(u64, u64)> {
    Ok((metadata.dev(), metadata.ino()))
}

/// When the file was last changed in any way. Unlike its other times, no program can set this.
pub(crate) fn change_time(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}

/// Opens anything for reading, without waiting if it turns out to be a pipe.
pub(crate) fn open_file(path: &Path) -> Result<File> {
    Ok(File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?)
}

/// Has each `fork` call these.
pub(crate) fn around_fork(
    before: extern "C" fn(),
    parent: extern "C" fn(),
    child: extern "C" fn(),
) {
    // SAFETY: the handlers are in this binary, and the C library drops them if it is unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}

/// Bypasses Rust's `stderr`, whose lock the child of a `fork` could find taken for good.
pub(crate) fn write_to_stderr(text: &str) {
    // SAFETY: the text has that many bytes.
    unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
}

/// The address of a symbol that the program or a globally loaded library defines.
pub(super) fn global_symbol(name: &[u8]) -> Option<*mut c_void> {
    // The program's own handle need not be given back.
    Handle(Library::this().into_raw()).symbol(name)
}

/// A library that is open. Dropping this leaves it so.
pub(super) struct Handle(pub(super) *mut c_void);

// SAFETY: the loader's handles may be used from any thread.
unsafe impl Send for Handle {}
// SAFETY: `dlsym` and `dlinfo` may be called on one handle from several threads at once.
unsafe impl Sync for Handle {}

impl Handle {
    /// # Safety
    /// This runs the library's initialisers.
    pub(super) unsafe fn open(path: &Path, Binding { lazy, global, .. }: Binding) -> Result<Self> {
        let flags = if lazy { libc::RTLD_LAZY } else { libc::RTLD_NOW }
            | if global { libc::RTLD_GLOBAL } else { libc::RTLD_LOCAL };
        // SAFETY: the caller trusts the library's initialisers and finalisers.
        let library = unsafe { Library::open(Some(path), flags) }.map_err(|error| {
            let (message, name) = (error.to_string(), format!("{}: ", path.display()));
            error!(OSError, "{}", message.strip_prefix(&name).unwrap_or(&message))
        })?;
        Ok(Self(library.into_raw()))
    }

    /// Calls `look` on the library `name`, if it is loaded. `RTLD_GLOBAL` as `scope` promotes it.
    pub(super) fn if_loaded<T>(
        name: &[u8],
        scope: c_int,
        look: impl FnOnce(&Self) -> T,
    ) -> Option<T> {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | scope;
        // SAFETY: `RTLD_NOLOAD` runs no code.
        let library = unsafe { Library::open(Some(OsStr::from_bytes(name)), flags) }.ok()?;
        let handle = Self(library.into_raw());
        let answer = look(&handle);
        // SAFETY: this gives back the reference that was just taken.
        _ = unsafe { handle.close() };
        Some(answer)
    }

    /// The address of a symbol in the library, or in one that it needs.
    pub(super) fn symbol(&self, name: &[u8]) -> Option<*mut c_void> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle is open, and the name ends in NUL.
        Some(unsafe { libc::dlsym(self.0, name.as_ptr()) }).filter(|address| !address.is_null())
    }

    /// # Safety
    /// The handle is not used again. Unless another is open, nor is the library's code or data.
    pub(super) unsafe fn close(&self) -> Result<()> {
        // SAFETY: the handle is open, and neither it nor what it alone keeps mapped is used again.
        unsafe { Library::from_raw(self.0) }.close().map_err(|error| error!(OSError, "{error}"))
    }
}
