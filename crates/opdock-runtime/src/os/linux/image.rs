//! A library that the system's loader has mapped.

use super::stub::Stub;
use super::unnamed::Door;
use crate::locks::lock;
use crate::os::Binding;
use crate::os::snapshot::Stored;
use crate::os::unix::Handle;
use object::elf::{DT_NEEDED, DT_SONAME};
use opdock_core::Result;
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// Dropping it leaves the library mapped.
pub(crate) struct Image {
    handle: Handle,
    aliases: Mutex<Vec<Handle>>,
    name: PathBuf,
    /// The copy that it runs from.
    copy: ManuallyDrop<Mutex<Option<Stored>>>,
}

/// A spelling of `path` that has not been used before. The loader matches names before files, so
/// an old spelling would give the old code even after the file was replaced.
pub(super) fn new_spelling(path: &Path) -> PathBuf {
    static USES: Mutex<BTreeMap<PathBuf, u64>> = Mutex::new(BTreeMap::new());
    let mut count =
        *lock(&USES).entry(path.to_owned()).and_modify(|count| *count += 1).or_default();
    // The plain spelling is the best, unless an alias or another part of the program has taken it.
    if count == 0 && Handle::if_loaded(path.as_os_str().as_bytes(), 0, |_| ()).is_some() {
        return new_spelling(path);
    }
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

/// The name under which the very file that is now at `path` is loaded, if it is.
pub(crate) fn loaded_as(path: &Path) -> Option<PathBuf> {
    let find = |path: &Path| Handle::if_loaded(path.as_os_str().as_bytes(), 0, loader_name);
    find(path).and_then(|_| find(&new_spelling(path)))
}

/// The start of `struct link_map` in `<link.h>`.
#[repr(C)]
struct LinkMap {
    base: usize,
    name: *const c_char,
}

/// The name that a library was loaded by.
pub(super) fn loader_name(handle: &Handle) -> PathBuf {
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: the handle is open, and the loader keeps the map and its name while it is.
    unsafe {
        libc::dlinfo(handle.0, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
        let name = map.as_ref().map_or(c"", |map| CStr::from_ptr(map.name));
        OsStr::from_bytes(name.to_bytes()).into()
    }
}

impl Image {
    pub(super) fn new(handle: Handle, name: PathBuf, copy: Option<Stored>) -> Self {
        Self { handle, aliases: Mutex::default(), name, copy: ManuallyDrop::new(copy.into()) }
    }

    /// The address of a symbol in the library, or in one that it needs.
    pub(crate) fn symbol(&self, name: &[u8]) -> Option<*mut c_void> {
        self.handle.symbol(name)
    }

    /// The name under which the system's loader finds this very mapping again.
    pub(crate) fn loader_name(&self) -> PathBuf {
        self.name.clone()
    }

    /// Makes the system's loader resolve `name` to this library, unless `name` is loaded already.
    /// Returns the path of the stub that does this. The caller holds the loader's lock.
    pub(crate) fn alias(&self, name: &Path) -> Result<Option<PathBuf>> {
        let [name, own] = [name, &self.name].map(|path| path.as_os_str().as_bytes());
        if Handle::if_loaded(name, libc::RTLD_LOCAL, |_| ()).is_some() {
            return Ok(None);
        }
        let texts = vec![(DT_SONAME, name.to_vec()), (DT_NEEDED, own.to_vec())];
        let door = Door::open_to(&Stub { texts, ..Stub::default() }.write("alias")?)?;
        // SAFETY: the one library that the stub needs is initialised already.
        let stub = unsafe { Handle::open(&door.name, Binding::default()) }?;
        lock(&self.aliases).push(stub);
        Ok(Some(door.name.clone()))
    }

    /// Lets libraries that are loaded later use this one's symbols.
    pub(crate) fn make_global(&self) {
        Handle::if_loaded(self.name.as_os_str().as_bytes(), libc::RTLD_GLOBAL, |_| ());
    }

    /// Says whether the library is gone, as the system may keep it.
    ///
    /// # Safety
    /// Nothing uses the library's code or data any more, and this image is not used again.
    pub(crate) unsafe fn unmap(&self) -> Result<bool> {
        lock(&self.copy).take();
        for handle in lock(&self.aliases).iter().chain([&self.handle]) {
            // SAFETY: the caller no longer uses the library's code or data, or these handles.
            unsafe { handle.close() }?;
        }
        Ok(Handle::if_loaded(self.name.as_os_str().as_bytes(), 0, |_| ()).is_none())
    }
}
