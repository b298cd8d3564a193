//! Files that stand in for those at some paths, so that a worker loads a build which has been
//! replaced on disk.

use crate::locks::lock;
use opdock_core::Result;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

/// Only a worker sets this, so no other process takes a lock that a `fork` could leave held.
static FILES: OnceLock<Mutex<Vec<(PathBuf, File)>>> = OnceLock::new();

/// From now on the loader reads `file` for `path`, and runs it as a copy of what is there.
#[doc(hidden)]
pub fn substitute(path: PathBuf, file: File) {
    lock(FILES.get_or_init(Mutex::default)).push((path, file));
}

pub(crate) fn is_substituted(path: &Path) -> bool {
    FILES.get().is_some_and(|files| lock(files).iter().any(|(known, _)| known == path))
}

/// Opens `path` for reading, or the file that has been substituted for it.
pub(crate) fn open_file(path: &Path) -> Result<File> {
    let find =
        |files: &[(PathBuf, File)]| Some(files.iter().find(|it| it.0 == path)?.1.try_clone());
    let found = FILES.get().and_then(|files| find(&lock(files))).transpose()?;
    found.map_or_else(|| super::system::open_file(path), Ok)
}
