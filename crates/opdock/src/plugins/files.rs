//! The files of one build, as they were when it was installed.

use opdock_runtime::Library;
use std::path::PathBuf;

/// What a build was made from. Each path is as the plugin names it, wherever it was read from.
#[doc(hidden)]
pub struct BuildFiles {
    /// The manifest and its bytes, if that is a file.
    pub manifest: Option<(PathBuf, Vec<u8>)>,
    /// The main library comes first. Several paths may lead to one library.
    pub libraries: Vec<(PathBuf, Library)>,
}

impl BuildFiles {
    pub(super) fn distinct_libraries(&self) -> impl Iterator<Item = &(PathBuf, Library)> {
        let is_first =
            |at: usize| self.libraries[..at].iter().all(|it| it.1 != self.libraries[at].1);
        (0..self.libraries.len()).filter(move |at| is_first(*at)).map(|at| &self.libraries[at])
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        let manifest = self.manifest.iter().map(|(path, _)| path);
        manifest.chain(self.distinct_libraries().map(|(path, _)| path))
    }
}
