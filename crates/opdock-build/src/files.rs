//! Tells whether files have changed, and writes them whole.

use crate::error::Cannot;
use crate::{Result, os};
use sha2::{Digest, Sha256};
use std::fs;
use std::path::{Path, PathBuf};

pub(crate) fn digest(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))[..32].to_owned()
}

/// Changes whenever one of the files is written, replaced, made or removed.
pub(crate) fn stamp(files: &[PathBuf]) -> String {
    let numbers = files
        .iter()
        .flat_map(|file| file.metadata().map(|file| os::version(&file)).unwrap_or_default());
    digest(numbers.flat_map(u64::to_le_bytes).collect::<Vec<u8>>())
}

/// Changes with the files' names and contents.
pub(crate) fn contents(files: &[PathBuf]) -> String {
    let existing = files.iter().filter_map(|file| Some((file, digest(fs::read(file).ok()?))));
    digest(format!("{:?}", existing.collect::<Vec<_>>()))
}

pub(crate) fn make_folder(folder: &Path) -> Result<()> {
    os::make_private_folder(folder).cannot("make", folder)
}

/// Gives a file these contents in one step, and leaves it alone if it has them.
pub(crate) fn put(file: &Path, contents: &[u8]) -> Result<()> {
    if fs::read(file).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    let folder = file.parent().unwrap_or(file);
    make_folder(folder)?;
    let new = tempfile::NamedTempFile::new_in(folder).cannot("write", file)?;
    fs::write(&new, contents).cannot("write", file)?;
    new.persist(file).map(drop).map_err(Into::into).cannot("write", file)
}
