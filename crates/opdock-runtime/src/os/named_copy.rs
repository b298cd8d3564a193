//! For systems that load a library only by a path, and know it by that path from then on.

use crate::locks::lock;
use opdock_core::{Context, Result};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once};
use std::time::Duration;
use tempfile::TempDir;

const PREFIX: &str = "opdock-copy-";

/// A copy is loaded moments after it is made, so by this age it is mapped or left over.
const STALE: Duration = Duration::from_secs(600);

static USED_PATHS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

fn spellings(path: &Path) -> impl Iterator<Item = PathBuf> {
    path.canonicalize().into_iter().chain([path.to_owned()])
}

/// Whether the system's loader would answer this path with the old code, even for a new file.
pub(super) fn is_used(path: &Path) -> bool {
    spellings(path).any(|path| lock(&USED_PATHS).contains(&path))
}

pub(super) fn mark_used(path: &Path) {
    spellings(path).for_each(|path| _ = lock(&USED_PATHS).insert(path));
}

/// Removes what earlier processes have left. Windows refuses to remove what is still mapped.
fn remove_stale_copies() {
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_string_lossy().starts_with(PREFIX) && age() > Some(STALE) {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// A file in a new temporary folder. Both go when this is dropped, if the system allows.
pub(super) struct NamedCopy {
    pub(super) path: PathBuf,
    _folder: TempDir,
}

impl NamedCopy {
    pub(super) fn new(name: &OsStr, mut contents: impl Read) -> Result<Self> {
        static TIDIED: Once = Once::new();
        TIDIED.call_once(remove_stale_copies);
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder =
            builder.prefix(PREFIX).tempdir().context(|| "cannot create a private folder")?;
        // `dyld` remembers the real path, and finds the library by it once its file is gone.
        let real = if cfg!(unix) { &folder.path().canonicalize()? } else { folder.path() };
        let path = real.join(name);
        std::io::copy(&mut contents, &mut File::create_new(&path)?).context(|| "cannot copy it")?;
        Ok(Self { path, _folder: folder })
    }
}
