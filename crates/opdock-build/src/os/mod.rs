//! What differs between Unix and Windows.

#[cfg(unix)]
#[allow(unsafe_code, reason = "std has no handlers for `fork`")]
mod fork;

#[cfg(unix)]
pub(crate) use fork::{UnforkedFile, spawn, write_to_stderr};
pub(crate) use system::*;

#[cfg(unix)]
mod system {
    use std::ffi::OsStr;
    use std::fs::Metadata;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::MetadataExt;
    use std::path::{Path, PathBuf};
    use std::time::{Duration, SystemTime};

    /// Where a virtual environment keeps its interpreter.
    pub(crate) const PYTHON: &str = "bin/python";

    /// A path that a program printed.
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

    /// When the file was last written, moved or given other times.
    pub(crate) fn changed(file: &Path) -> Option<SystemTime> {
        let file = file.metadata().ok()?;
        let since =
            Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
        SystemTime::UNIX_EPOCH.checked_add(since)
    }
}

#[cfg(windows)]
mod system {
    use std::fs::{File, Metadata};
    use std::io::{self, Write};
    use std::os::windows::fs::MetadataExt;
    use std::path::{Path, PathBuf};
    use std::process::{Child, Command};
    use std::time::SystemTime;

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

    pub(crate) fn changed(file: &Path) -> Option<SystemTime> {
        file.metadata().ok()?.modified().ok()
    }

    /// Nothing forks here.
    pub(crate) struct UnforkedFile(File);

    impl UnforkedFile {
        pub(crate) fn open(open: impl FnOnce() -> io::Result<File>) -> io::Result<Self> {
            open().map(Self)
        }
    }

    impl std::ops::Deref for UnforkedFile {
        type Target = File;

        fn deref(&self) -> &File {
            &self.0
        }
    }

    pub(crate) fn spawn(command: &mut Command) -> io::Result<Child> {
        command.spawn()
    }

    pub(crate) fn write_to_stderr(text: &str) -> io::Result<()> {
        io::stderr().write_all(text.as_bytes())
    }
}
