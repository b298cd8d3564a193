//! The files that this run of the command has taken as inputs, and so must not overwrite.

use opdock::internal::lock;
use opdock::{Result, fail};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

static FILES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub fn add(files: impl IntoIterator<Item = impl Into<PathBuf>>) {
    lock(&FILES).extend(files.into_iter().map(Into::into));
}

/// Whether both paths lead to one regular file, by any spelling or link.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    a.is_file() && b.is_file() && same_file::is_same_file(a, b).unwrap_or(false)
}

/// Fails if saving as `path` would replace one of them.
pub fn check(path: &Path) -> Result<()> {
    match lock(&FILES).iter().find(|input| is_same_file(path, input)) {
        Some(input) => fail!(
            FileExistsError,
            "that would overwrite the input {}: choose another file",
            input.display()
        ),
        None => Ok(()),
    }
}
