//! A library that the system's loader has mapped.

use crate::os::named_copy::{self, NamedCopy};
use crate::os::{Binding, LibraryFile, Source};
use libloading::os::windows::{
    LOAD_LIBRARY_SEARCH_DEFAULT_DIRS, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR, Library,
};
use opdock_core::{Error, Result, error};
use std::ffi::{CString, OsStr, OsString, c_void};
use std::fs::File;
use std::io::{Read, Seek};
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::os::windows::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf, Prefix};
use windows_sys::Win32::Foundation::{HMODULE, MAX_PATH};
use windows_sys::Win32::Storage::FileSystem::FILE_SHARE_READ;
use windows_sys::Win32::System::LibraryLoader::{GetModuleFileNameW, GetProcAddress};
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_IMAGE, MEMORY_BASIC_INFORMATION, PAGE_NOACCESS, VirtualQuery,
};

const MAX_WIDE_PATH: usize = 1 << 15;

/// Whether the system's loader would map the file that is now at `path`. It would add `.dll` to a
/// name that has no extension.
pub(crate) fn loads_in_place(path: &Path) -> bool {
    path.extension().is_some() && !named_copy::is_used(path)
}

/// An absolute path in the form that is not limited to `MAX_PATH`, if it needs that.
fn with_room(path: &Path) -> OsString {
    let wide: Vec<u16> = path.as_os_str().encode_wide().collect();
    let (start, skipped) = match path.components().next() {
        _ if wide.len() < MAX_PATH as usize => ("", 0),
        Some(Component::Prefix(prefix)) => match prefix.kind() {
            Prefix::Disk(_) => (r"\\?\", 0),
            Prefix::UNC(..) => (r"\\?\UNC", 1),
            _ => ("", 0),
        },
        _ => ("", 0),
    };
    let mut whole = OsString::from(start);
    whole.push(OsString::from_wide(&wide[skipped..]));
    whole
}

fn system_error(error: libloading::Error) -> Error {
    error!(OSError, "{}", std::error::Error::source(&error).unwrap_or(&error))
}

/// Dropping it leaves the library mapped.
pub(crate) struct Image(isize);

impl Image {
    /// Dependencies are sought beside the library, and never in the working folder or in `PATH`.
    ///
    /// # Safety
    /// This runs the library's initialisers.
    pub(super) unsafe fn open_path(path: &Path) -> Result<Self> {
        let path = with_room(path);
        let search = LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
        // SAFETY: the caller trusts the library's initialisers.
        Ok(Self(
            unsafe { Library::load_with_flags(path, search) }.map_err(system_error)?.into_raw(),
        ))
    }

    /// # Safety
    /// This runs the library's initialisers.
    pub(crate) unsafe fn open(file: &LibraryFile, _: Binding) -> Result<Self> {
        // SAFETY: the caller trusts the library's initialisers.
        unsafe { Self::open_path(file.path()) }.inspect(|_| named_copy::mark_used(file.path()))
    }

    /// # Safety
    /// This runs the library's initialisers.
    pub(crate) unsafe fn open_copy(file: &LibraryFile, _: Binding) -> Result<Self> {
        let (path, mut contents) = (file.path(), &file.source.file);
        let name = if path.extension().is_some() { path } else { &path.with_extension("dll") };
        contents.rewind()?;
        let (copy, _held) = PrivateCopy::named(name.file_name().unwrap_or_default(), contents)?;
        // SAFETY: the caller trusts the library's initialisers, and the copy has the same ones.
        unsafe { copy.load() }
    }

    /// Calls `look` on the loaded library that has this file name.
    pub(super) fn if_loaded<T>(name: &str, look: impl FnOnce(&Self) -> T) -> Option<T> {
        let image = Self(Library::open_already_loaded(name).ok()?.into_raw());
        let answer = look(&image);
        // SAFETY: this gives back the reference that was just taken.
        _ = unsafe { image.unmap() };
        Some(answer)
    }

    fn handle(&self) -> HMODULE {
        std::ptr::with_exposed_provenance_mut(self.0 as usize)
    }

    /// The address of a symbol that the library exports.
    pub(crate) fn symbol(&self, name: &[u8]) -> Option<*mut c_void> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle is open, and the name ends in NUL.
        unsafe { GetProcAddress(self.handle(), name.as_ptr().cast()) }.map(|it| it as *mut c_void)
    }

    /// The name under which the system's loader finds this very mapping again.
    pub(crate) fn loader_name(&self) -> PathBuf {
        let mut path = vec![0; MAX_WIDE_PATH];
        // SAFETY: the handle is open, and the buffer has that many units.
        let length =
            unsafe { GetModuleFileNameW(self.handle(), path.as_mut_ptr(), path.len() as _) };
        OsString::from_wide(&path[..length as usize]).into()
    }

    /// Does nothing: on Windows each import names its library, so there is no global scope.
    pub(crate) fn make_global(&self) {}

    /// # Safety
    /// Nothing uses the library's code or data any more, and this image is not used again.
    pub(crate) unsafe fn unmap(&self) -> Result<bool> {
        // SAFETY: the handle is open, and neither it nor the library's code or data is used again.
        unsafe { Library::from_raw(self.0) }.close().map(|()| true).map_err(system_error)
    }
}

/// A copy in a temporary folder. It cannot be removed while it is mapped, so a later process does.
pub(super) struct PrivateCopy(NamedCopy);

impl PrivateCopy {
    /// Nobody can change the copy while the source that is returned lives.
    pub(super) fn named(name: &OsStr, contents: impl Read) -> Result<(Self, Source)> {
        let copy = NamedCopy::new(name, contents)?;
        let file = File::options().read(true).share_mode(FILE_SHARE_READ).open(&copy.path)?;
        Ok((Self(copy), Source::new(file)?))
    }

    /// # Safety
    /// This runs the library's initialisers.
    pub(super) unsafe fn load(self) -> Result<Image> {
        // SAFETY: the caller trusts the initialisers of the library that was copied.
        unsafe { Image::open_path(&self.0.path) }
    }
}

/// Loads a dependency for good.
///
/// # Safety
/// This runs its initialisers.
pub(crate) unsafe fn preload(path: &Path, _lazy: bool) -> Result<()> {
    // SAFETY: the caller trusts the dependency's initialisers.
    unsafe { Image::open_path(path) }.map(drop)
}

/// How many bytes of its library or program can be read from `address` on, if it is in one.
pub(crate) fn bytes_in_segment_from(address: *mut c_void) -> Option<usize> {
    let region_at = |address: *mut c_void| {
        let mut region = MEMORY_BASIC_INFORMATION::default();
        // SAFETY: any address may be asked about, and `region` has that size.
        unsafe { VirtualQuery(address, &mut region, size_of::<MEMORY_BASIC_INFORMATION>()) };
        let is_readable = region.State == MEM_COMMIT && region.Protect != PAGE_NOACCESS;
        (is_readable && region.Type == MEM_IMAGE).then_some(region)
    };
    let end =
        |region: &MEMORY_BASIC_INFORMATION| region.BaseAddress.wrapping_byte_add(region.RegionSize);
    let regions = std::iter::successors(region_at(address), |region| {
        region_at(end(region)).filter(|next| next.AllocationBase == region.AllocationBase)
    });
    regions.last().map(|last| end(&last).addr() - address.addr())
}
