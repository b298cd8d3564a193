//! A library that the system's loader has mapped.

use super::pages::{Detachable, LoadWatch};
use crate::locks::lock;
use crate::os::unix::Handle;
use crate::os::{Binding, LibraryFile};
use opdock_core::Result;
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

/// Whether the system's loader would map the file that is now at `path`. It would expand `$LIB`
/// and the like.
pub(crate) fn loads_in_place(path: &Path) -> bool {
    !path.as_os_str().as_bytes().contains(&b'$')
}

/// Dropping it leaves the library mapped.
pub(crate) struct Image {
    handle: Handle,
    pages: Option<Detachable>,
    /// Whether the pages have been detached or unmapped. No lock, which a `fork` could catch taken.
    is_settled: AtomicBool,
}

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

/// The start of glibc's `link_map`, which is what a handle points to.
#[repr(C)]
struct LinkMap {
    base: usize,
    name: *const c_char,
}

/// Where a library starts, and the name that it was loaded by.
pub(super) fn link_map(handle: &Handle) -> (usize, PathBuf) {
    // SAFETY: the handle is open, and the loader keeps the map and its name while it is.
    unsafe {
        let map = &*handle.0.cast::<LinkMap>();
        (map.base, OsStr::from_bytes(CStr::from_ptr(map.name).to_bytes()).into())
    }
}

impl Image {
    /// # Safety
    /// This runs the library's initialisers.
    pub(super) unsafe fn open_path(path: &Path, binding: Binding) -> Result<Self> {
        // SAFETY: the caller's promise.
        let handle = unsafe { Handle::open(&new_spelling(path), binding) }?;
        Ok(Self { handle, pages: None, is_settled: false.into() })
    }

    /// # Safety
    /// This runs the library's initialisers.
    pub(crate) unsafe fn open(file: &LibraryFile, binding: Binding) -> Result<Self> {
        let watch = LoadWatch::start();
        // SAFETY: the caller's promise.
        let mut image = unsafe { Self::open_path(file.path(), binding) }?;
        // The loader knows a library by its file's number. This mapping keeps the number from going
        // to a new file, which the loader would take for this one, once no other page holds it.
        // SAFETY: the mapping is never read.
        let anchor =
            unsafe { memmap2::MmapOptions::new().len(1).map_copy_read_only(&file.source.file) };
        if anchor.is_ok() {
            image.pages = watch.detach_data(link_map(&image.handle).0);
            std::mem::forget(image.pages.is_some().then_some(anchor));
        }
        Ok(image)
    }

    /// The address of a symbol in the library, or in one that it needs.
    pub(crate) fn symbol(&self, name: &[u8]) -> Option<*mut c_void> {
        self.handle.symbol(name)
    }

    /// The name under which the system's loader finds this very mapping again.
    pub(crate) fn loader_name(&self) -> PathBuf {
        link_map(&self.handle).1
    }

    /// Lets libraries that are loaded later use this one's symbols.
    pub(crate) fn make_global(&self) {
        Handle::if_loaded(self.loader_name().as_os_str().as_bytes(), libc::RTLD_GLOBAL, |_| ());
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
        unsafe { self.handle.close() }
    }
}
