//! Loads a copy of a library, so that it still sees the original's path and `$ORIGIN`.

use super::image::{loaded_as, new_spelling};
use super::{original, statics, unnamed};
use crate::locks::lock;
use crate::os::snapshot::{Snapshot, Stored};
use crate::os::{Dependency, LibraryFile, Opening};
use opdock_core::{Result, error};
use std::collections::BTreeMap;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// Whether `path` has no `$`, since the system's loader would expand `$LIB` and the like.
fn is_literal(path: &Path) -> bool {
    !path.as_os_str().as_bytes().contains(&b'$')
}

/// Whether it must run from a copy: its path has a `$`, or it would share another build's statics.
pub(crate) fn must_copy(file: &LibraryFile, dependencies: &[Dependency]) -> bool {
    !is_literal(file.path()) || statics::would_share(file, dependencies)
}

/// Whether a copy would find all that the file itself would.
pub(crate) fn can_copy(file: &LibraryFile) -> Result<bool> {
    let is_writable = |folder: CString| {
        // SAFETY: the path ends in NUL.
        unsafe {
            libc::faccessat(libc::AT_FDCWD, folder.as_ptr(), libc::W_OK, libc::AT_EACCESS) == 0
        }
    };
    Ok(CString::new(file.folder().as_os_str().as_bytes()).is_ok_and(is_writable)
        || !asks_for_origin(file)?)
}

/// Whether the library uses `$ORIGIN` in a way that a stub's run path cannot replace. The system's
/// loader derives that from the path that it opens, so the copy then needs a link beside the file.
fn asks_for_origin(file: &LibraryFile) -> Result<bool> {
    let has_origin =
        || Ok(file.source.contains(b"$ORIGIN")? || file.source.contains(b"${ORIGIN}")?);
    // A colon would split the stub's run path.
    let is_beyond_stub = file.needed().any(|name| name.contains(&b'$'))
        || file.folder().as_os_str().as_bytes().contains(&b':');
    match is_beyond_stub || file.imports("dlopen") || file.imports("dlmopen") {
        _ if file.imports("dlinfo") => Ok(true),
        true => has_origin(),
        false => Ok(false),
    }
}

/// A symbolic link that is removed when this is dropped.
struct Link(PathBuf);

impl Link {
    fn new(target: &Path, folder: &Path) -> std::io::Result<Self> {
        let unique = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let path = folder.join(format!(".opdock-{}-{unique:x}", std::process::id()));
        std::os::unix::fs::symlink(target, &path).map(|()| Self(path))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.0);
    }
}

/// A copy that no library in the process runs from yet.
pub(super) struct PrivateCopy {
    /// What to load it by.
    pub(super) name: PathBuf,
    snapshot: Snapshot,
    link: Option<Link>,
}

impl PrivateCopy {
    pub(super) fn new(opening: &Opening<'_>) -> Result<Self> {
        let file = opening.file;
        let (snapshot, path) = unused_snapshot(opening)?;
        let link = match asks_for_origin(file)? && is_literal(file.folder()) {
            false => None,
            true => Some(Link::new(&path, file.folder()).map_err(|cause| {
                error!(
                    OSError,
                    "it must run from a copy, and it uses $ORIGIN, so the copy needs a name in {} for a moment ({cause}): \
                     make that folder writable, or restart the process",
                    file.folder().display()
                )
            })?),
        };
        let name = link.as_ref().map_or_else(|| new_spelling(&path), |link| link.0.clone());
        Ok(Self { name, snapshot, link })
    }

    pub(super) fn is_in_own_folder(&self) -> bool {
        self.link.is_some()
    }

    /// Makes `dladdr` report the original's path for it, and removes the temporary link.
    pub(super) fn set_mapped(&mut self, original: &Path) {
        original::remember(&self.name, original);
        self.link = None;
    }

    /// A name that leads to the copy, now that the link is gone.
    pub(super) fn lasting_name(&self) -> Result<PathBuf> {
        match self.name.exists() {
            true => Ok(self.name.clone()),
            false => path_of(&self.snapshot).map(|path| new_spelling(&path)),
        }
    }

    pub(super) fn into_stored(self) -> Option<Stored> {
        self.snapshot.stored
    }
}

fn path_of(snapshot: &Snapshot) -> Result<PathBuf> {
    match snapshot.stored.as_ref().filter(|stored| is_literal(&stored.path)) {
        Some(stored) => Ok(stored.path.clone()),
        None => unnamed::name_of(&snapshot.source.file),
    }
}

/// The loader maps a file only once, so each load of the same contents needs another.
fn unused_snapshot(opening: &Opening<'_>) -> Result<(Snapshot, PathBuf)> {
    /// For each SHA-256, how many files are known to be mapped.
    static MAPPED: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());
    let next = |sha256: &str| lock(&MAPPED).get(sha256).copied().unwrap_or(0);
    let (file, patch) = (opening.file, statics::patch(opening)?);
    loop {
        let name = file.path().file_name().unwrap_or_default();
        let snapshot = Snapshot::variant(&file.source, name, &patch, next)?;
        let path = path_of(&snapshot)?;
        if loaded_as(&path).is_none() {
            return Ok((snapshot, path));
        }
        *lock(&MAPPED).entry(snapshot.source.sha256()?.to_owned()).or_default() += 1;
    }
}
