//! What is in the cache, and what can go.
//!
//! The folder of builds holds a [`CacheEntry`] for each recipe, sources that were given as text,
//! `opdock.h`, a package for each lone Rust file, and the target folder that those share.

use crate::entry::CacheEntry;
use crate::lock::{LOCK, Lock};
use crate::{Error, Result, files};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A change of the format gets a new folder.
const BUILDS: &str = "builds-v2";
/// What opdock 0.1.0 left. It is only pruned.
const OLD_BUILDS: &str = "builds-v1";
const OLD_SOURCES: &str = "sources";
/// A folder for each pickle that brought files.
const RECEIVED: &str = "received-v1";
/// The loader's copies of libraries. A process holds a shared lock on each that it runs.
const COPIES: &str = "copies-v1";
/// The cases that the checker has saved.
const FAULTS: &str = "faults-v1";
/// The file whose time says when a folder's contents were last wanted.
pub(crate) const USED: &str = "used";

/// Where opdock keeps builds and other files. They get loaded, so it is private to the user.
#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    /// The cache in `OPDOCK_CACHE_DIR`, or else `opdock` in `XDG_CACHE_HOME` or `~/.cache`. Fails
    /// if there is no such place, or as [`Cache::open_in`] does.
    pub fn open() -> Result<Self> {
        Self::open_in(opdock_cache::root().map_err(|error| Error(error.to_string()))?)
    }

    /// The cache in `folder`, which is made if it is missing. Other files there are left alone.
    /// Fails if its folder of builds cannot be made, or is not private to the user.
    pub fn open_in(folder: impl AsRef<Path>) -> Result<Self> {
        let builds = opdock_cache::folder_in(folder.as_ref(), BUILDS);
        let mut root = builds.map_err(|error| Error(error.to_string()))?;
        root.pop();
        Ok(Self { root })
    }

    /// The cache's folder.
    pub fn path(&self) -> &Path {
        &self.root
    }

    /// A folder with `opdock.h`. Fails if the header cannot be written to the cache.
    pub fn include_dir(&self) -> Result<PathBuf> {
        self.keep("opdock.h", opdock_abi::C_HEADER).map(|file| file.with_file_name(""))
    }

    /// The bytes in all of opdock's files.
    pub fn size(&self) -> u64 {
        let folders =
            [BUILDS, OLD_BUILDS, RECEIVED, FAULTS, COPIES].map(|name| self.root.join(name));
        folders.into_iter().chain(self.old_sources()).map(|path| size(&path)).sum()
    }

    /// Removes what nobody has asked for in this long, and returns how many bytes that was.
    /// It waits for builds that are running, and unless the time is zero it keeps the libraries
    /// that processes run. Fails if the cache cannot be locked, or a file cannot be removed.
    pub fn prune(&self, unused_for: Duration) -> Result<u64> {
        let folders = [BUILDS, OLD_BUILDS].map(|name| self.root.join(name));
        let existing = folders.iter().filter(|folder| is_folder(folder));
        let _alone: Vec<Lock> =
            existing.map(|folder| Lock::exclusive(folder, None)).collect::<Result<_>>()?;

        let mut freed = 0;
        let mut prune = |path: &Path| {
            if idle_time(path) < unused_for {
                return Ok(());
            }
            freed += size(path);
            files::remove(path)
        };
        for path in folders.iter().flat_map(|folder| parts_but_lock(folder)) {
            if !CacheEntry::is_at(&path) {
                prune(&path)?;
                continue;
            }
            parts_but_lock(&path).try_for_each(|part| prune(&part))?;
            if parts_but_lock(&path).next().is_none() {
                files::remove(&path)?;
            }
        }
        for folder in [RECEIVED, FAULTS]
            .iter()
            .flat_map(|it| parts(&self.root.join(it)))
            .chain(self.old_sources())
        {
            prune(&folder)?;
        }
        for copy in parts(&self.root.join(COPIES)) {
            // The lock is held until the file has gone, so that no process starts to run it.
            let file = copy.is_file().then(|| File::open(&copy).ok()).flatten();
            if unused_for.is_zero() || file.as_ref().is_none_or(|file| file.try_lock().is_ok()) {
                prune(&copy)?;
            }
        }
        Ok(freed)
    }

    /// The user may have a folder of that name too, so only what looks like ours counts.
    fn old_sources(&self) -> impl Iterator<Item = PathBuf> {
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().to_string();
        let is_digest =
            |name: &str| name.len() == 32 && name.chars().all(|c| c.is_ascii_hexdigit());
        let is_ours =
            |name: &str| ["inline.", "opdock.h", "tmp"].iter().any(|own| name.starts_with(own));
        parts(&self.root.join(OLD_SOURCES)).filter(move |folder| {
            is_folder(folder)
                && is_digest(&name(folder))
                && parts(folder).all(|file| is_ours(&name(&file)))
        })
    }

    pub(crate) fn builds(&self) -> PathBuf {
        self.root.join(BUILDS)
    }

    /// A file with this text, at a path that depends on nothing else, so that builds are reused.
    pub(crate) fn keep(&self, name: &str, text: &str) -> Result<PathBuf> {
        let folder = self.builds().join(format!("text-{}", files::digest(text)));
        files::put(&folder.join(name), text.as_bytes())?;
        mark_used(&folder);
        Ok(folder.join(name))
    }
}

/// Notes that a folder's contents are wanted now.
pub(crate) fn mark_used(folder: &Path) {
    let mark = folder.join(USED);
    if files::put(&mark, b"").is_ok() {
        touch(&mark);
    }
}

/// Notes that a file is wanted now. If that fails, it may be built again one day.
pub(crate) fn touch(file: &Path) {
    _ = File::options()
        .write(true)
        .open(file)
        .and_then(|file| file.set_modified(SystemTime::now()));
}

fn idle_time(path: &Path) -> Duration {
    let times = [path, &path.join(USED)].map(|path| path.symlink_metadata().ok()?.modified().ok());
    times.into_iter().flatten().max().and_then(|used| used.elapsed().ok()).unwrap_or_default()
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

/// What is directly in a folder. A link has nothing in it.
pub(crate) fn parts(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = is_folder(folder).then(|| folder.read_dir().ok()).flatten();
    entries.into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The same, without the folder's lock.
fn parts_but_lock(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    parts(folder).filter(|part| !part.ends_with(LOCK))
}

fn size(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => parts(path).map(|part| size(&part)).sum(),
        file => file.map_or(0, |file| file.len()),
    }
}
