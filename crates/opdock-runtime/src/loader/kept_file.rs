//! A library's file as it was when another process loaded it, for the next one to load.

use super::stamp::{Change, Stamp};
use crate::locks::LoaderLock;
use crate::os::{Snapshot, Source, UNFINISHED};
use opdock_core::{Result, ensure};
use std::fs::File;
use std::path::{Path, PathBuf};

/// A file, with a copy that nothing overwrites.
#[doc(hidden)]
pub struct KeptFile {
    path: PathBuf,
    sha256: String,
    stamp: Stamp,
    copy: Source,
}

impl KeptFile {
    /// Fails unless the file has this SHA-256.
    pub fn new(path: &Path, sha256: &str) -> Result<Self> {
        let _in_turn = LoaderLock::acquire();
        let source = Source::open(path)?;
        let stamp = Stamp::of(&source)?;
        let copy = Snapshot::of(&source, path.file_name().unwrap_or_default())?.source;
        ensure!(copy.sha256()? == sha256, OSError, "it changed while it was loading; {UNFINISHED}");
        Ok(Self { path: path.to_owned(), sha256: sha256.to_owned(), stamp, copy })
    }

    /// The path that the file was read from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file's SHA-256, in hex.
    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    /// Whether the file at its path is still the one that was copied, unmodified.
    pub fn is_unchanged(&self) -> bool {
        let change = Source::open(&self.path).and_then(|now| self.stamp.compare(&now));
        change.is_ok_and(|change| change == Change::None)
    }

    /// The copy, to pass to [`substitute`](crate::substitute).
    pub fn copy(&self) -> &File {
        &self.copy.file
    }
}
