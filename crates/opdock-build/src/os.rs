//! What differs between Unix and Windows.

pub(crate) use system::*;

#[cfg(unix)]
mod system {
    use std::ffi::OsStr;
    use std::fs::{DirBuilder, Metadata};
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};
    use std::path::{Path, PathBuf};

    /// Where a virtual environment keeps its interpreter.
    pub(crate) const PYTHON: &str = "bin/python";

    /// A path that a program printed, or that we recorded.
    pub(crate) fn path_from(bytes: &[u8]) -> PathBuf {
        OsStr::from_bytes(bytes).into()
    }

    /// Numbers that change whenever the file is written or replaced.
    pub(crate) fn version(file: &Metadata) -> [u64; 4] {
        [file.ino(), file.size(), file.ctime().cast_unsigned(), file.ctime_nsec().cast_unsigned()]
    }

    /// The file that running `path` would start.
    pub(crate) fn program(path: PathBuf) -> Option<PathBuf> {
        let file = path.metadata().ok()?;
        (file.is_file() && file.mode() & 0o111 != 0).then_some(path)
    }

    pub(crate) fn make_private_folder(folder: &Path) -> std::io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)
    }

    pub(crate) fn is_private(folder: &Metadata) -> bool {
        // SAFETY: this call has no requirements.
        folder.uid() == unsafe { libc::geteuid() } && folder.mode() & 0o077 == 0
    }
}

#[cfg(windows)]
mod system {
    use std::fs::Metadata;
    use std::os::windows::fs::MetadataExt;
    use std::path::{Path, PathBuf};

    pub(crate) const PYTHON: &str = "Scripts/python.exe";

    pub(crate) fn path_from(bytes: &[u8]) -> PathBuf {
        String::from_utf8_lossy(bytes).into_owned().into()
    }

    pub(crate) fn version(file: &Metadata) -> [u64; 3] {
        [file.file_size(), file.creation_time(), file.last_write_time()]
    }

    pub(crate) fn program(path: PathBuf) -> Option<PathBuf> {
        [path.with_added_extension("exe"), path].into_iter().find(|file| file.is_file())
    }

    /// A new folder has the rights of its parent, which by default is in the user's profile.
    pub(crate) fn make_private_folder(folder: &Path) -> std::io::Result<()> {
        std::fs::create_dir_all(folder)
    }

    /// Access lists are not read, so this refuses only a link to somewhere else.
    pub(crate) fn is_private(folder: &Metadata) -> bool {
        folder.is_dir()
    }
}
