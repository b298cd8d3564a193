//! The cached results of one recipe.
//!
//! Each recipe (file names, flags and compilers) has a folder. In it, each version of the inputs'
//! contents has a folder with the result, which is renamed into place when it is whole. The file
//! `latest` names the newest result and the files that it was made from, with a hash of their
//! sizes and times, so that finding an unchanged build reads no source and runs no program.

use crate::error::Cannot;
use crate::files::{make_folder, put, stamp};
use crate::{Built, Result, os};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

const LOCK: &str = "lock";
const WORK: &str = "work-";

/// The folder of one recipe.
pub(crate) struct Entry(pub(crate) PathBuf);

impl Entry {
    pub(crate) fn is_at(folder: &Path) -> bool {
        folder.join(LOCK).is_file()
    }

    /// The newest result, if none of its inputs has changed.
    pub(crate) fn latest(&self) -> Option<Built> {
        let record = fs::read(self.0.join("latest")).ok()?;
        let mut fields = record.split(|byte| *byte == 0);
        let (recorded, result) = (fields.next()?, self.0.join(os::path_from(fields.next()?)));
        let inputs: Vec<PathBuf> = fields.map(os::path_from).collect();
        (result.is_file() && recorded == stamp(&inputs).as_bytes())
            .then_some(Built { path: result, inputs })
    }

    pub(crate) fn set_latest(&self, result: &Path, inputs: &[PathBuf], stamp: &str) -> Result<()> {
        let inputs = inputs.iter().map(|input| input.as_os_str().as_encoded_bytes());
        let fields =
            [stamp.as_bytes(), result.as_os_str().as_encoded_bytes()].into_iter().chain(inputs);
        put(&self.0.join("latest"), &fields.collect::<Vec<_>>().join(&0))
    }

    /// Waits for any other build of the recipe. The lock ends with the file, or with the process.
    pub(crate) fn lock(&self) -> Result<File> {
        make_folder(&self.0)?;
        let path = self.0.join(LOCK);
        File::create(&path).and_then(|file| file.lock().map(|()| file)).cannot("lock", &path)
    }

    /// A folder for the holder of the lock to work in. Its name is new, as the compiler of a build
    /// that was killed may still be writing.
    pub(crate) fn workplace(&self) -> Result<TempDir> {
        for old in self.0.read_dir().cannot("read", &self.0)?.flatten() {
            if old.file_name().as_encoded_bytes().starts_with(WORK.as_bytes()) {
                _ = fs::remove_dir_all(old.path());
            }
        }
        TempDir::with_prefix_in(WORK, &self.0).cannot("write to", &self.0)
    }

    /// Moves a finished file to `result`, a path within the entry.
    pub(crate) fn publish(&self, finished: &Path, result: &Path) -> Result<()> {
        let target = self.0.join(result);
        make_folder(target.parent().unwrap_or(&self.0))?;
        let file = File::options().append(true).open(finished);
        file.and_then(|file| file.sync_all()).cannot("write", finished)?;
        fs::rename(finished, &target).cannot("write", &target)
    }
}
