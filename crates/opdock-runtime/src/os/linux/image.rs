//! A library that the system's loader has mapped.

use super::pages::{Detachable, LoadWatch};
use crate::locks::lock;
use libloading::os::unix::Library;
use opdock_core::{Context, Result, error};
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Clone, Copy, Default)]
pub(crate) struct Binding {
    pub(crate) lazy: bool,
    pub(crate) global: bool,
}

/// Dropping it leaves the library mapped.
pub(crate) struct Image {
    handle: *mut c_void,
    pages: Option<Detachable>,
    /// Whether the pages have been detached or unmapped. No lock, which a `fork` could catch taken.
    is_settled: AtomicBool,
}

// SAFETY: the loader's handles may be used from any thread.
unsafe impl Send for Image {}
// SAFETY: as above.
unsafe impl Sync for Image {}

/// A spelling of `path` that has not been used before. The loader matches names before files, so
/// an old spelling would give the old code even after the file was replaced.
fn new_spelling(path: &Path) -> PathBuf {
    static USES: Mutex<BTreeMap<PathBuf, u64>> = Mutex::new(BTreeMap::new());
    let mut count =
        *lock(&USES).entry(path.to_owned()).and_modify(|count| *count += 1).or_default();
    let (Some(folder), Some(name), 1..) = (path.parent(), path.file_name(), count) else {
        return path.to_owned();
    };
    let mut spelling = folder.as_os_str().to_owned();
    while count > 0 {
        spelling.push(if count & 1 == 1 { "//." } else { "/." });
        count >>= 1;
    }
    Path::new(&spelling).join(name)
}

/// The descriptor through which files with no name are loaded, and one of a blank file.
///
/// The loader remembers a name, and debuggers open it later. So it names one descriptor that is
/// ours for good, and that leads to the blank file between loads.
fn door() -> Result<(RawFd, RawFd)> {
    type Door = (RawFd, RawFd, (u64, u64));
    static DOOR: Mutex<Option<Door>> = Mutex::new(None);
    // A daemon closes every descriptor as it starts, and the numbers then go to other files.
    let is_ours = |(_, nothing, identity): &Door| {
        std::fs::metadata(format!("/proc/self/fd/{nothing}"))
            .is_ok_and(|file| super::file_identity(&file) == *identity)
    };
    let mut known = lock(&DOOR);
    if let Some((door, nothing, _)) = known.filter(is_ours) {
        return Ok((door, nothing));
    }
    let nothing = super::anonymous_file("nothing")?;
    // A backtrace library maps a header without looking at the size, and an empty file would fault.
    nothing.set_len(size_of::<libc::Elf64_Ehdr>() as u64)?;
    let identity = super::file_identity(&nothing.metadata()?);
    let (door, nothing) = (nothing.try_clone()?.into_raw_fd(), nothing.into_raw_fd());
    *known = Some((door, nothing, identity));
    Ok((door, nothing))
}

/// The start of glibc's `link_map`.
#[repr(C)]
struct LinkMap {
    base: usize,
    name: *const c_char,
}

fn link_map(handle: *mut c_void) -> Option<(usize, PathBuf)> {
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: the handle is open, and the loader keeps the map and its name while it is.
    unsafe {
        libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
        map.as_ref()
            .map(|map| (map.base, OsStr::from_bytes(CStr::from_ptr(map.name).to_bytes()).into()))
    }
}

/// The path of the loaded library that answers to `name`. `flags` may widen its scope.
pub(super) fn already_loaded(name: &[u8], flags: i32) -> Option<PathBuf> {
    // SAFETY: `RTLD_NOLOAD` runs no code.
    let library = unsafe {
        Library::open(Some(OsStr::from_bytes(name)), libc::RTLD_LAZY | libc::RTLD_NOLOAD | flags)
    }
    .ok()?;
    let handle = library.into_raw();
    let path = link_map(handle).map(|(_, path)| path);
    // SAFETY: this gives back the reference that was just taken.
    drop(unsafe { Library::from_raw(handle) });
    path
}

impl Image {
    /// # Safety
    /// This runs the library's initialisers.
    unsafe fn open_spelling(path: &Path, Binding { lazy, global }: Binding) -> Result<Self> {
        let flags = if lazy { libc::RTLD_LAZY } else { libc::RTLD_NOW }
            | if global { libc::RTLD_GLOBAL } else { libc::RTLD_LOCAL };
        let spelling = new_spelling(path);
        // SAFETY: the caller's promise.
        let library = unsafe { Library::open(Some(&spelling), flags) }.map_err(|error| {
            let message = error.to_string();
            error!(
                OSError,
                "{}",
                message.strip_prefix(&format!("{}: ", spelling.display())).unwrap_or(&message)
            )
        })?;
        Ok(Self { handle: library.into_raw(), pages: None, is_settled: false.into() })
    }

    /// # Safety
    /// This runs the library's initialisers.
    pub(crate) unsafe fn open(file: &super::LibraryFile, binding: Binding) -> Result<Self> {
        let watch = LoadWatch::start();
        // SAFETY: the caller's promise.
        let mut image = unsafe { Self::open_spelling(file.path(), binding) }?;
        // The loader knows a library by its file's number. This mapping keeps the number from going
        // to a new file, which the loader would take for this one, once no other page holds it.
        // SAFETY: the mapping is never read.
        let anchor = unsafe { memmap2::MmapOptions::new().len(1).map_copy_read_only(&file.file) };
        if anchor.is_ok() {
            image.pages = link_map(image.handle).and_then(|(base, _)| watch.detach_data(base));
            std::mem::forget(image.pages.is_some().then_some(anchor));
        }
        Ok(image)
    }

    /// Loads a file that has no name. It may be closed afterwards.
    ///
    /// # Safety
    /// This runs the library's initialisers. The caller holds the loader's lock.
    pub(super) unsafe fn open_unnamed(file: &File, binding: Binding) -> Result<Self> {
        let (door, nothing) = door()?;
        // With `self` in the name, a debugger would open a descriptor of its own, and may hang.
        let process =
            std::fs::read_link("/proc/self").context(|| "this needs /proc to be mounted")?;
        let name = Path::new("/proc").join(process).join(format!("fd/{door}"));
        // SAFETY: all three descriptors are ours, and the caller vouches for the code.
        unsafe {
            if libc::dup3(file.as_raw_fd(), door, libc::O_CLOEXEC) < 0 {
                return Err(std::io::Error::last_os_error().into());
            }
            let image = Self::open_spelling(&name, binding);
            libc::dup3(nothing, door, libc::O_CLOEXEC);
            image
        }
    }

    /// # Safety
    /// As for `open_unnamed`.
    pub(crate) unsafe fn open_copy(copy: &super::LibraryFile, binding: Binding) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::open_unnamed(&copy.file, binding) }
    }

    /// The address of a symbol in the library, or in one that it needs.
    pub(crate) fn symbol(&self, name: &[u8]) -> Option<*mut c_void> {
        let name = std::ffi::CString::new(name).ok()?;
        // SAFETY: the handle is open, and the name ends in NUL.
        Some(unsafe { libc::dlsym(self.handle, name.as_ptr()) })
            .filter(|address| !address.is_null())
    }

    /// The name under which the system's loader finds this very mapping again.
    pub(crate) fn loader_name(&self) -> PathBuf {
        link_map(self.handle).map(|(_, name)| name).unwrap_or_default()
    }

    /// Lets libraries that are loaded later use this one's symbols.
    pub(crate) fn make_global(&self) {
        already_loaded(self.loader_name().as_os_str().as_bytes(), libc::RTLD_GLOBAL);
    }

    /// Stops depending on the file, if that is possible, so that it may be overwritten.
    pub(crate) fn detach_from_file(&self) {
        if !self.is_settled.swap(true, Ordering::Relaxed) {
            self.pages.iter().for_each(Detachable::detach_code);
        }
    }

    /// # Safety
    /// Nothing uses the library's code or data any more, and this image is not used again.
    pub(crate) unsafe fn unmap(&self) -> Result<()> {
        self.is_settled.store(true, Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { Library::from_raw(self.handle) }
            .close()
            .map_err(|error| error!(OSError, "{error}"))
    }
}
