//! The cache of builds.
//!
//! Each recipe (file names, flags and compilers) has a folder. In it, each version of the inputs'
//! contents has a folder with the result, which is renamed into place when it is whole. The file
//! `latest` names the newest result and the files that it was made from, with a hash of their
//! sizes and times, so that finding an unchanged build reads no source and runs no program.

use crate::error::Cannot;
use crate::{Build, Result, tool};
use sha2::{Digest, Sha256};
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// A change of the format gets a new folder.
const FORMAT: &str = "builds-v1";
const WORK: &str = "work-";

pub(crate) fn digest(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))[..32].to_owned()
}

/// Changes whenever one of the files is written, replaced, made or removed.
pub(crate) fn stamp(files: &[impl AsRef<Path>]) -> String {
    let numbers = files.iter().flat_map(|file| {
        file.as_ref().metadata().map_or([0; 4], |file| {
            [file.ino().cast_signed(), file.size().cast_signed(), file.ctime(), file.ctime_nsec()]
        })
    });
    digest(numbers.flat_map(i64::to_le_bytes).collect::<Vec<u8>>())
}

/// Changes with the files' names and contents.
pub(crate) fn contents(files: &[PathBuf]) -> String {
    let existing = files.iter().filter_map(|file| Some((file, digest(fs::read(file).ok()?))));
    digest(format!("{:?}", existing.collect::<Vec<_>>()))
}

/// The cache's folder. What is in it gets loaded, so nobody else may have a way in.
pub(crate) fn root(build: &Build) -> Result<PathBuf> {
    let variable = |name| tool::variable(name).map(PathBuf::from);
    let shared = variable("XDG_CACHE_HOME").filter(|folder| folder.is_absolute());
    let shared = shared.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let chosen = build.cache_dir.clone().or_else(|| variable("OPDOCK_CACHE_DIR"));
    let Some(folder) = chosen.or_else(|| Some(shared?.join("opdock"))) else {
        fail!("there is no home folder for the build cache: set OPDOCK_CACHE_DIR");
    };
    let root = std::path::absolute(folder.join(FORMAT)).cannot("use", &folder)?;
    make_folder(&root)?;
    let metadata = root.symlink_metadata().cannot("read", &root)?;
    // SAFETY: this call has no requirements.
    if metadata.uid() != unsafe { libc::geteuid() } || metadata.mode() & 0o077 != 0 {
        fail!(
            "the build cache {} is not private to you: remove it, or set OPDOCK_CACHE_DIR",
            root.display()
        );
    }
    Ok(root)
}

pub(crate) fn make_folder(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).cannot("make", folder)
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

/// The folder of one recipe.
pub(crate) struct Entry(pub(crate) PathBuf);

impl Entry {
    /// The newest result, if none of its inputs has changed.
    pub(crate) fn latest(&self) -> Option<PathBuf> {
        let record = fs::read(self.0.join("latest")).ok()?;
        let fields: Vec<&OsStr> = record.split(|byte| *byte == 0).map(OsStr::from_bytes).collect();
        let [recorded, result, inputs @ ..] = &fields[..] else { return None };
        Some(self.0.join(result)).filter(|result| result.is_file() && **recorded == *stamp(inputs))
    }

    pub(crate) fn set_latest(&self, result: &Path, inputs: &[PathBuf], stamp: &str) -> Result<()> {
        let inputs = inputs.iter().map(|input| input.as_os_str().as_bytes());
        let fields = [stamp.as_bytes(), result.as_os_str().as_bytes()].into_iter().chain(inputs);
        put(&self.0.join("latest"), &fields.collect::<Vec<_>>().join(&0))
    }

    /// Waits for any other build of the recipe. The lock ends with the file, or with the process.
    pub(crate) fn lock(&self) -> Result<File> {
        make_folder(&self.0)?;
        let path = self.0.join("lock");
        File::create(&path).and_then(|file| file.lock().map(|()| file)).cannot("lock", &path)
    }

    /// A folder for the holder of the lock to work in. Its name is new, as the compiler of a build
    /// that was killed may still be writing.
    pub(crate) fn workplace(&self) -> Result<TempDir> {
        for old in self.0.read_dir().cannot("read", &self.0)?.flatten() {
            if old.file_name().as_bytes().starts_with(WORK.as_bytes()) {
                _ = fs::remove_dir_all(old.path());
            }
        }
        TempDir::with_prefix_in(WORK, &self.0).cannot("write to", &self.0)
    }

    /// Moves a finished file to `result`, a path within the entry.
    pub(crate) fn publish(&self, finished: &Path, result: &Path) -> Result<()> {
        let target = self.0.join(result);
        make_folder(target.parent().unwrap_or(&self.0))?;
        File::open(finished).and_then(|file| file.sync_all()).cannot("read", finished)?;
        fs::rename(finished, &target).cannot("write", &target)
    }
}
