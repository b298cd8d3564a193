//! A record of the folder around a library that can ask for its own path, and so may read from it.

use crate::os::LibraryFile;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

#[derive(PartialEq)]
pub(super) struct Neighbours {
    /// Canonical, so it has no symbolic links.
    folder: Option<PathBuf>,
    /// A hash of the names, sizes and times of the folder's other entries.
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

    /// Whether the paths `wanted` and `own` both still lead into the recorded folder.
    pub(super) fn are_those_of(&self, wanted: &Path, own: &Path) -> bool {
        [wanted, own].into_iter().all(|path| real_folder(path) == self.folder)
    }

    /// Whether the folder is as recorded, so that its initialisers would read the same files again.
    pub(super) fn are_unchanged(&self, own: &Path) -> bool {
        *self == Self::beside(own)
    }
}
