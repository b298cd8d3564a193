//! Tells whether files have changed, and writes the cache's files whole.

use crate::error::Cannot;
use crate::{Result, os};
use sha2::{Digest, Sha256};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

/// Larger files, such as compilers, take too long to read for each build.
const LARGEST_READ: u64 = 256 << 10;

pub(crate) fn digest(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))[..32].to_owned()
}

/// The digest of an ordinary file. A pipe, which would block, has none.
pub(crate) fn contents(file: &Path) -> Option<String> {
    file.is_file().then(|| fs::read(file))?.ok().map(digest)
}

/// Changes whenever the file is written, replaced, made or removed.
pub(crate) fn stamp(file: &Path) -> Option<String> {
    file.metadata().ok().map(|file| format!("{:?}", os::version(&file)))
}

/// Changes with the file's contents, and may change without them.
pub(crate) fn fingerprint(file: &Path) -> Option<String> {
    if file.metadata().ok()?.len() <= LARGEST_READ { contents(file) } else { stamp(file) }
}

/// Removes a file, a link, or a folder with all that is in it, if it is there.
pub(crate) fn remove(path: &Path) -> Result<()> {
    let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
    match if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.cannot("remove", path),
    }
}

/// Makes a folder of the cache, in place of anything else of its name.
pub(crate) fn make_folder(folder: &Path) -> Result<()> {
    if folder.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
        remove(folder)?;
    }
    fs::create_dir_all(folder).cannot_store(folder)
}

/// Makes a file's folder, and removes what is in the file's place unless that is a file.
pub(crate) fn make_room(file: &Path) -> Result<()> {
    make_folder(file.parent().unwrap_or(file))?;
    if file.symlink_metadata().is_ok_and(|found| !found.is_file()) { remove(file) } else { Ok(()) }
}

/// Gives a file these contents in one step, and leaves it alone if it has them.
pub(crate) fn put(file: &Path, contents: &[u8]) -> Result<()> {
    let is_right = || file.is_file() && fs::read(file).is_ok_and(|old| old == contents);
    if is_right() {
        return Ok(());
    }
    make_room(file)?;
    let new = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file)).cannot_store(file)?;
    fs::write(&new, contents).cannot_store(file)?;
    // If another build has just written it, replacing it would look like an edit to that build.
    match new.persist_noclobber(file) {
        Err(taken) if !is_right() => taken.file.persist(file).map(drop).map_err(Into::into),
        _ => Ok(()),
    }
    .cannot_store(file)
}
