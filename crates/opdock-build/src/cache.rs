//! The cache's folder: where it is, who is using it, and what can go.
//!
//! It holds an [`Entry`] for each recipe, a package for each lone Rust file, the `target` folder
//! that those share, and `opdock.h`.

use crate::entry::Entry;
use crate::error::Cannot;
use crate::{Result, files, os, tool};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A change of the format gets a new folder.
const FORMAT: &str = "builds-v1";
/// The file whose time says when a folder's contents were last wanted.
const USED: &str = "used";

/// Where builds are kept. What is in it gets loaded, so nobody else may have a way in.
#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    /// The cache in `OPDOCK_CACHE_DIR`, or else `opdock` in `XDG_CACHE_HOME` or `~/.cache`.
    pub fn open() -> Result<Self> {
        let variable = |name| tool::variable(name).map(PathBuf::from);
        let shared = variable("XDG_CACHE_HOME").filter(|folder| folder.is_absolute());
        let shared = shared.or_else(|| Some(std::env::home_dir()?.join(".cache")));
        match variable("OPDOCK_CACHE_DIR").or_else(|| Some(shared?.join("opdock"))) {
            Some(folder) => Self::open_in(folder),
            None => fail!("there is no home folder for the build cache: set OPDOCK_CACHE_DIR"),
        }
    }

    /// The cache in `folder`, which is made if it is missing. Other files there are left alone.
    pub fn open_in(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let root = std::path::absolute(folder.join(FORMAT)).cannot("use", folder)?;
        files::make_folder(&root)?;
        if !os::is_private(&root.symlink_metadata().cannot("read", &root)?) {
            fail!(
                "the build cache {} is not private to you: remove it, or set OPDOCK_CACHE_DIR",
                root.display()
            );
        }
        Ok(Self { root })
    }

    /// The folder that holds the builds.
    pub fn path(&self) -> &Path {
        &self.root
    }

    /// The bytes in all of its files.
    pub fn size(&self) -> u64 {
        size(&self.root)
    }

    /// Removes what no build has asked for in this long, and returns how many bytes that was.
    /// It waits for builds that are running.
    pub fn prune(&self, unused_for: Duration) -> Result<u64> {
        let _alone = self.lock(File::lock)?;
        let before = self.size();
        let remove = |folder: &Path| fs::remove_dir_all(folder).cannot("remove", folder);
        for folder in folders(&self.root) {
            let is_entry = Entry::is_at(&folder);
            let parts = if is_entry { folders(&folder) } else { vec![folder.clone()] };
            for part in parts.iter().filter(|part| idle_time(part) >= unused_for) {
                remove(part)?;
            }
            if is_entry && folders(&folder).is_empty() {
                remove(&folder)?;
            }
        }
        Ok(before.saturating_sub(self.size()))
    }

    /// Keeps [`prune`](Self::prune) away until the result is dropped.
    pub(crate) fn hold(&self) -> Result<File> {
        self.lock(File::lock_shared)
    }

    fn lock(&self, how: fn(&File) -> std::io::Result<()>) -> Result<File> {
        let path = self.root.join("lock");
        // A cache on a read-only disk still serves what it has.
        let file = File::options().read(true).append(true).create(true).open(&path);
        let file = file.or_else(|error| File::open(&path).map_err(|_| error));
        file.and_then(|file| how(&file).map(|()| file)).cannot("lock", &path)
    }
}

/// Notes that a folder's contents are wanted now. If that fails, they may be built again one day.
pub(crate) fn mark_used(folder: &Path) {
    _ = File::create(folder.join(USED)).and_then(|file| file.set_modified(SystemTime::now()));
}

fn idle_time(folder: &Path) -> Duration {
    let used = folder.join(USED).metadata().or_else(|_| folder.metadata());
    used.ok().and_then(|used| used.modified().ok()?.elapsed().ok()).unwrap_or_default()
}

/// The folders directly in one. Links are not followed.
fn folders(parent: &Path) -> Vec<PathBuf> {
    let entries = parent.read_dir().into_iter().flatten().flatten();
    let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    entries.map(|entry| entry.path()).collect()
}

fn size(folder: &Path) -> u64 {
    let size_of = |entry: fs::DirEntry| match entry.metadata() {
        Ok(inner) if inner.is_dir() => size(&entry.path()),
        file => file.map_or(0, |file| file.len()),
    };
    folder.read_dir().into_iter().flatten().flatten().map(size_of).sum()
}
