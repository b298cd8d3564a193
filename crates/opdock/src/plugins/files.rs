//! The files of one build, as they were when it was installed.

use opdock_runtime::Library;
use std::path::{Path, PathBuf};

/// What a build was made from. Each path is as the plugin names it, wherever it was read from.
#[doc(hidden)]
#[derive(Default)]
pub struct BuildFiles {
    /// The manifest or main library, by way of the installed path, with its links not resolved.
    pub(super) way_to_entry: PathBuf,
    /// The manifest and its bytes, if that is a file.
    pub manifest: Option<(PathBuf, Vec<u8>)>,
    /// The main library comes first. Several paths may lead to one library.
    pub libraries: Vec<(PathBuf, Library)>,
    /// The libraries of an isolated plugin, which has no others.
    pub in_workers: Vec<PathBuf>,
}

impl BuildFiles {
    pub(super) fn distinct_libraries(&self) -> impl Iterator<Item = &(PathBuf, Library)> {
        let is_first =
            |at: usize| self.libraries[..at].iter().all(|it| it.1 != self.libraries[at].1);
        (0..self.libraries.len()).filter(move |at| is_first(*at)).map(|at| &self.libraries[at])
    }

    /// The paths at which a reload would look for the build's files.
    pub(super) fn paths(&self) -> Vec<PathBuf> {
        let entry = &self.way_to_entry;
        let manifest = self.manifest.iter().map(|(path, _)| path);
        let libraries = self.distinct_libraries().map(|(path, _)| path);
        let all: Vec<_> = manifest.chain(libraries).chain(&self.in_workers).collect();
        let from_entry =
            |path: &Path| Some(entry.parent()?.join(path.strip_prefix(all[0].parent()?).ok()?));
        all.iter().map(|path| from_entry(path).unwrap_or(path.into())).collect()
    }
}
