//! For systems on which a library is left as their loader maps it, and is copied only on request.

use super::{Dependency, Image, LibraryFile, Mapped, Opening, Place, Source, Symbol, system};
use opdock_core::Result;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

/// A library that has been mapped.
pub(crate) struct Mapping {
    pub(crate) name: OsString,
}

impl Mapping {
    /// # Safety
    /// There are no requirements: on these systems it does nothing.
    pub(crate) unsafe fn detach_code(&self, _: Option<&Source>) -> Result<()> {
        Ok(())
    }
}

impl Image {
    /// Makes no alias, since these loaders know a library by one name only.
    pub(crate) fn alias(&self, _: &Path) -> Result<Option<PathBuf>> {
        Ok(None)
    }
}

impl Opening<'_> {
    /// Maps and initialises the library, and calls `between` after its dependencies' initialisers.
    ///
    /// # Safety
    /// This runs their initialisers and its own.
    pub(crate) unsafe fn open(&self, between: &mut dyn FnMut()) -> Result<(Image, Vec<Mapped>)> {
        let mut mapped = Vec::new();
        for (at, needed) in self.dependencies.iter().enumerate().rev() {
            // If one cannot load alone, loading the library either works or says why not.
            let Place::File(path) = &needed.place else { continue };
            // SAFETY: the caller trusts the initialisers of the library's dependencies.
            if unsafe { system::preload(path, self.binding.lazy) }.is_ok() {
                let mapping = Mapping { name: path.into() };
                mapped.push(Mapped { dependency: Some(at), mapping, detached: None });
            }
        }
        between();
        // SAFETY: the caller trusts the library's initialisers.
        let image = unsafe {
            match self.is_copy {
                true => Image::open_copy(self.file, self.binding),
                false => Image::open(self.file, self.binding),
            }
        };
        Ok((image?, mapped))
    }
}

pub(crate) fn must_copy(file: &LibraryFile, _: &[Dependency]) -> bool {
    !system::loads_in_place(file.path())
}

pub(crate) fn can_copy(_: &LibraryFile) -> Result<bool> {
    Ok(true)
}

pub(crate) fn check_room() -> Result<()> {
    Ok(())
}

pub(crate) fn unnamed_file(_label: &str) -> Result<File> {
    Ok(tempfile::tempfile()?)
}

// These systems do not track support libraries, and each import there names its library.

pub(crate) fn loaded_as(_: &Path) -> Option<PathBuf> {
    None
}

pub(crate) fn loaded_provides(_: &Path, _: Symbol<'_>) -> bool {
    false
}

pub(crate) fn find_own_dependency(_: &[u8], _: &LibraryFile, _: &[PathBuf]) -> Option<PathBuf> {
    None
}

pub(crate) fn borrowed_symbols(_: &LibraryFile, _: &LibraryFile) -> Result<Vec<Vec<u8>>> {
    Ok(Vec::new())
}
