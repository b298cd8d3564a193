//! Where opdock keeps files between runs.
//!
//! Each kind of file has a folder under the [`root`]. Code is loaded from these, so no other user
//! may have access to them.

use std::fs::{DirBuilder, Metadata};
use std::io::{Error, ErrorKind, Result};
use std::path::{Path, PathBuf};

/// `OPDOCK_CACHE_DIR`, or else `opdock` in `XDG_CACHE_HOME` or `~/.cache`. It need not exist. Fails
/// if neither variable is set, and the user has no home folder.
pub fn root() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let shared = variable("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let shared = shared.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let chosen = variable("OPDOCK_CACHE_DIR").map(PathBuf::from);
    let root = chosen.or_else(|| Some(shared?.join("opdock"))).ok_or(ErrorKind::NotFound.into());
    root.and_then(std::path::absolute).map_err(|error| {
        Error::new(error.kind(), "there is no folder for the cache: set OPDOCK_CACHE_DIR")
    })
}

/// The absolute path of the folder `name` under the [`root`], which is made if it is missing. Fails
/// if it cannot be made, or is not private to the user. The message names `OPDOCK_CACHE_DIR`.
pub fn folder(name: &str) -> Result<PathBuf> {
    folder_in(&root()?, name)
}

/// Like [`folder`], under another root.
pub fn folder_in(root: &Path, name: &str) -> Result<PathBuf> {
    let folder = root.join(name);
    let shown = folder.display();
    let made = make_private(&folder).and_then(|()| folder.symlink_metadata()).map_err(|error| {
        let cure = "set OPDOCK_CACHE_DIR to a folder that you can write to";
        Error::new(error.kind(), format!("cannot make {shown}: {error}; {cure}"))
    })?;
    if !is_private(&made) {
        let message = format!("{shown} is not private to you: remove it, or set OPDOCK_CACHE_DIR");
        return Err(Error::new(ErrorKind::PermissionDenied, message));
    }
    std::path::absolute(folder)
}

#[cfg(unix)]
fn make_private(folder: &Path) -> Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

#[cfg(unix)]
fn is_private(folder: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    // SAFETY: `geteuid` has no requirements.
    folder.is_dir() && folder.uid() == unsafe { libc::geteuid() } && folder.mode() & 0o077 == 0
}

/// A new folder has the rights of its parent, which by default is in the user's profile.
#[cfg(windows)]
fn make_private(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).create(folder)
}

/// Access lists are not read, so this refuses only a link to somewhere else.
#[cfg(windows)]
fn is_private(folder: &Metadata) -> bool {
    folder.is_dir()
}
