//! A library that `dyld` has mapped.

use crate::os::named_copy::{self, NamedCopy};
use crate::os::unix::Handle;
use crate::os::{Binding, LibraryFile};
use object::LittleEndian as LE;
use object::macho::{MachHeader64, SEG_TEXT};
use object::read::macho::{MachHeader, Segment};
use opdock_core::{Result, fail};
use std::ffi::c_void;
use std::io::Seek;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Whether the system's loader would map the file that is now at `path`.
pub(crate) fn loads_in_place(path: &Path) -> bool {
    !named_copy::is_used(path)
}

/// Dropping it leaves the library mapped.
pub(crate) struct Image {
    handle: Handle,
    path: PathBuf,
}

impl Image {
    /// # Safety
    /// This runs the library's initialisers.
    pub(crate) unsafe fn open(file: &LibraryFile, binding: Binding) -> Result<Self> {
        // SAFETY: the caller trusts the library's initialisers.
        let handle = unsafe { Handle::open(file.path(), binding) }?;
        named_copy::mark_used(file.path());
        Ok(Self { handle, path: file.path().to_owned() })
    }

    /// The copy is in a temporary folder, which is removed once it has been loaded.
    ///
    /// # Safety
    /// This runs the library's initialisers.
    pub(crate) unsafe fn open_copy(file: &LibraryFile, binding: Binding) -> Result<Self> {
        // What is named through `@rpath` has been loaded already, and is found by that name.
        if let Some(name) = file.needed().find(|name| name.starts_with(b"@loader_path")) {
            fail!(
                OSError,
                "a private copy cannot find `{}`: name that library through @rpath",
                name.escape_ascii()
            );
        }
        (&file.source.file).rewind()?;
        let copy = NamedCopy::new(file.path().file_name().unwrap_or_default(), &file.source.file)?;
        // SAFETY: the caller trusts the library's initialisers, and the copy has the same ones.
        let handle = unsafe { Handle::open(&copy.path, binding) }?;
        Ok(Self { handle, path: copy.path })
    }

    /// The address of a symbol in the library, or in one that it needs.
    pub(crate) fn symbol(&self, name: &[u8]) -> Option<*mut c_void> {
        self.handle.symbol(name)
    }

    /// The name under which the system's loader finds this very mapping again.
    pub(crate) fn loader_name(&self) -> PathBuf {
        self.path.clone()
    }

    /// Lets libraries that are loaded later use this one's symbols.
    pub(crate) fn make_global(&self) {
        Handle::if_loaded(self.path.as_os_str().as_bytes(), libc::RTLD_GLOBAL, |_| ());
    }

    /// # Safety
    /// Nothing uses the library's code or data any more, and this image is not used again.
    pub(crate) unsafe fn unmap(&self) -> Result<bool> {
        // SAFETY: the caller no longer uses the library's code or data, or this handle.
        unsafe { self.handle.close() }.map(|()| true)
    }
}

/// Loads a dependency for good.
///
/// # Safety
/// This runs its initialisers.
pub(crate) unsafe fn preload(path: &Path, lazy: bool) -> Result<()> {
    // SAFETY: the caller trusts the dependency's initialisers.
    unsafe { Handle::open(path, Binding { lazy, ..Binding::default() }) }.map(drop)
}

/// How many bytes follow `address` in its segment, if it is in one.
pub(crate) fn bytes_in_segment_from(address: *mut c_void) -> Option<usize> {
    // SAFETY: zeros are a valid record. An image that is found starts with its header and its
    // load commands, and stays mapped, since `address` is in use.
    let (header, bytes) = unsafe {
        let mut image: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address, &mut image);
        let header = image.dli_fbase.cast::<MachHeader64<LE>>().as_ref()?;
        let size = size_of_val(header) + header.sizeofcmds(LE) as usize;
        (header, std::slice::from_raw_parts(image.dli_fbase.cast::<u8>(), size))
    };
    let commands = header.load_commands(LE, bytes, 0).ok()?;
    let segments: Vec<_> =
        commands.flatten().filter_map(|command| Some(command.segment_64().ok()??.0)).collect();
    let first = segments.iter().find(|segment| segment.name() == SEG_TEXT.as_bytes())?;
    let linked = first.vmaddr(LE) + address.addr().checked_sub(bytes.as_ptr().addr())? as u64;
    segments.iter().find_map(|segment| {
        let within = linked.checked_sub(segment.vmaddr(LE))?;
        segment.vmsize(LE).checked_sub(within).filter(|left| *left > 0).map(|left| left as usize)
    })
}
