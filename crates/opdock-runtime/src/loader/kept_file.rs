//! A library's file as it was when another process loaded it, for the next one to load.

use super::fingerprint::{Change, Fingerprint};
use crate::locks::LoaderLock;
use crate::os::{Snapshot, Source, unfinished};
use opdock_core::Result;
use std::fs::File;
use std::path::{Path, PathBuf};

/// A file, with a copy that nothing overwrites.
#[doc(hidden)]
pub struct KeptFile {
    path: PathBuf,
    sha256: String,
    fingerprint: Fingerprint,
    copy: Source,
}

impl KeptFile {
    /// Fails unless the file has this SHA-256.
    pub fn new(path: &Path, sha256: &str) -> Result<Self> {
        let _in_turn = LoaderLock::acquire();
        let source = Source::open(path)?;
        let fingerprint = Fingerprint::of(&source)?;
        let copy = Snapshot::of(&source, path.file_name().unwrap_or_default())?.source;
        if copy.sha256()? != sha256 {
            return Err(unfinished("it changed while it was loading"));
        }
        Ok(Self { path: path.to_owned(), sha256: sha256.to_owned(), fingerprint, copy })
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
        let change = Source::open(&self.path).and_then(|now| self.fingerprint.compare(&now));
        change.is_ok_and(|change| change == Change::None)
    }

    /// The copy, to pass to [`substitute`](crate::substitute).
    pub fn copy(&self) -> &File {
        &self.copy.file
    }
}
