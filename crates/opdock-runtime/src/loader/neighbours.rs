//! What lay beside a library when it was initialised, for one that can ask where it is.

use crate::os::LibraryFile;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

#[derive(PartialEq)]
pub(super) struct Neighbours {
    /// With no symbolic link in it.
    folder: Option<PathBuf>,
    /// Of the names, sizes and times of the folder's other entries.
    digest: u64,
}

fn real_folder(library: &Path) -> Option<PathBuf> {
    library.parent()?.canonicalize().ok()
}

impl Neighbours {
    pub(super) fn of(file: &LibraryFile) -> Option<Self> {
        let can_ask = ["dladdr", "dladdr1", "dlinfo"].into_iter().any(|name| file.imports(name));
        can_ask.then(|| Self::beside(file.path()))
    }

    fn beside(library: &Path) -> Self {
        let folder = real_folder(library);
        let entries = folder.iter().flat_map(std::fs::read_dir).flatten().flatten();
        let others = entries.filter(|entry| Some(&*entry.file_name()) != library.file_name());
        let digest = |entry: std::fs::DirEntry| {
            let facts = entry.path().metadata().map(|it| (it.len(), it.modified().ok())).ok();
            foldhash::quality::FixedState::default().hash_one((entry.file_name(), facts))
        };
        Self { digest: others.map(digest).fold(0, u64::wrapping_add), folder }
    }

    /// Whether the library that was loaded by `own` looks in the folder of `wanted`, and always has.
    pub(super) fn are_those_of(&self, wanted: &Path, own: &Path) -> bool {
        [wanted, own].into_iter().all(|path| real_folder(path) == self.folder)
    }

    /// Whether its initialisers would read what they did.
    pub(super) fn are_unchanged(&self, own: &Path) -> bool {
        *self == Self::beside(own)
    }
}
