//! Notices damage in the folders of the cache that Cargo writes, which Cargo would not.

use crate::{Result, cache, files};
use std::path::{Path, PathBuf};

const SEAL: &str = "seal";

/// A folder that Cargo may write to until this is dropped.
pub(super) struct Unsealed(PathBuf);

/// Changes with the name, size and time of each file in the folder.
fn listing(folder: &Path) -> String {
    let describe = |part: PathBuf| match part.symlink_metadata() {
        Ok(found) if found.is_dir() => listing(&part),
        found => format!("{:?}", (part, found.ok().map(|file| (file.len(), file.modified().ok())))),
    };
    // Files beside a finished library are not all Cargo's, and `Outcome` checks the library.
    let has_libraries = folder.join("deps").is_dir();
    let is_cargos = |part: &PathBuf| {
        !part.ends_with(SEAL) && !part.ends_with(cache::USED) && (!has_libraries || part.is_dir())
    };
    let mut parts: Vec<_> = cache::parts(folder).filter(is_cargos).map(describe).collect();
    parts.sort();
    files::digest(parts.concat())
}

impl Unsealed {
    /// Empties the folder if it has changed since it was sealed. A build that was killed leaves no
    /// seal, and Cargo recovers from that itself.
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let seal = folder.join(SEAL);
        let is_broken =
            seal.exists() && files::contents(&seal) != Some(files::digest(listing(folder)));
        files::remove(if is_broken { folder } else { &seal })?;
        files::make_folder(folder).map(|()| Self(folder.to_owned()))
    }
}

impl Drop for Unsealed {
    fn drop(&mut self) {
        cache::mark_used(&self.0);
        _ = files::put(&self.0.join(SEAL), listing(&self.0).as_bytes());
    }
}
