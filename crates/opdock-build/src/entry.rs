//! The cached results of one recipe, which is a set of file names and flags.
//!
//! Each result is in a folder named by the digest of its contents, so damage shows, and building
//! the same bytes again gives the same path. A record, named by the key of all that went into a
//! result, says which folder that is.

use crate::error::Cannot;
use crate::lock::LOCK;
use crate::{Result, cache, files};
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

const WORK: &str = "work-";

/// The folder of one recipe.
pub(crate) struct CacheEntry(pub(crate) PathBuf);

/// A record's text. It ends in a checksum, so a damaged one names no other result.
fn record(key: &str, digest: &str) -> String {
    format!("{digest} {}", files::digest([key, digest].concat()))
}

impl CacheEntry {
    pub(crate) fn is_at(folder: &Path) -> bool {
        folder.join(LOCK).is_file()
    }

    fn record_path(&self, key: &str) -> PathBuf {
        self.0.join(format!("key-{key}"))
    }

    /// The result of this key, if it is there and whole.
    pub(crate) fn find(&self, key: &str, name: &str) -> Option<PathBuf> {
        let path = self.record_path(key);
        let text = path.is_file().then(|| fs::read_to_string(&path))?.ok()?;
        let (digest, _) = text.split_once(' ').filter(|(digest, _)| text == record(key, digest))?;
        cache::touch(&path);
        self.intact(digest, name)
    }

    fn intact(&self, digest: &str, name: &str) -> Option<PathBuf> {
        let folder = self.0.join(digest);
        (files::contents(&folder.join(name))? == digest).then(|| {
            cache::mark_used(&folder);
            folder.join(name)
        })
    }

    /// A folder for the holder of the lock to work in. Its name is new, as the compiler of a build
    /// that was killed may still be writing.
    pub(crate) fn workplace(&self) -> Result<TempDir> {
        for old in self.0.read_dir().cannot("read", &self.0)?.flatten() {
            if old.file_name().as_encoded_bytes().starts_with(WORK.as_bytes()) {
                _ = files::remove(&old.path());
            }
        }
        // On a read-only disk, build in a temporary folder: the result may be in the cache already.
        let folder = TempDir::with_prefix_in(WORK, &self.0);
        folder.or_else(|error| TempDir::new().map_err(|_| error)).cannot_store(&self.0)
    }

    /// Moves a finished file into the entry, unless one with the same contents is there.
    pub(crate) fn store(&self, finished: &Path, name: &str) -> Result<PathBuf> {
        let Some(digest) = files::contents(finished) else {
            fail!("the compiler did not write {name}: check its flags");
        };
        if let Some(same) = self.intact(&digest, name) {
            return Ok(same);
        }
        let result = self.0.join(digest).join(name);
        files::make_room(&result)?;
        fs::rename(finished, &result).cannot_store(&result).map(|()| result)
    }

    /// Makes a stored file the result of this key.
    pub(crate) fn remember(&self, key: &str, stored: &Path) -> Result<()> {
        let digest = stored.parent().and_then(Path::file_name).unwrap_or_default();
        files::put(&self.record_path(key), record(key, &digest.to_string_lossy()).as_bytes())
    }
}
