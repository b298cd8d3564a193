//! A file that is being written, and that will take another's place.

use opdock::{Result, ensure};
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

/// A draft's position, and why it could not be installed.
pub type Failure = (usize, io::Error);

pub struct Draft {
    pub file: File,
    /// Linux can keep a file without a name, which vanishes however the process ends.
    is_nameless: bool,
    temporary: PathBuf,
    /// A second name for the old file, until all of the set have been installed.
    backup: PathBuf,
    place: PathBuf,
}

impl Draft {
    /// `place` is absolute, and is no symbolic link.
    pub fn new(place: PathBuf) -> Result<Self> {
        let old = match place.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            old => Some(old?.permissions()),
        };
        ensure!(
            !old.as_ref().is_some_and(|old| old.readonly()),
            PermissionError,
            "it is read-only"
        );
        let hidden = || place.with_file_name(format!(".opdock-{:016x}", fastrand::u64(..)));
        let (temporary, backup) = (hidden(), hidden());
        let nameless = nameless::create_in(&place.with_file_name(""));
        let is_nameless = nameless.is_ok();
        let file = nameless.or_else(|_| File::create_new(&temporary))?;
        let draft = Self { file, is_nameless, temporary, backup, place };
        old.map(|old| draft.file.set_permissions(old)).transpose()?;
        Ok(draft)
    }

    /// Makes the links, which is all that needs disk space. Says whether there is an old file.
    fn prepare(&self) -> io::Result<bool> {
        if self.is_nameless {
            nameless::link(&self.file, &self.temporary)?;
        }
        // Where there are no hard links, a rename cannot be undone.
        _ = fs::hard_link(&self.place, &self.backup);
        Ok(self.place.exists())
    }

    fn undo(&self, had_old: bool) {
        _ = if had_old {
            fs::rename(&self.backup, &self.place)
        } else {
            fs::remove_file(&self.place)
        };
    }

    /// Removes all but the file that is in place.
    pub fn clean_up(&self) {
        _ = fs::remove_file(&self.temporary);
        _ = fs::remove_file(&self.backup);
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.clean_up();
    }
}

/// Puts each draft in its place. If one fails, the old files are put back.
pub fn install(drafts: &[Draft]) -> Result<(), Failure> {
    let prepared = drafts.iter().enumerate().map(|(at, it)| it.prepare().map_err(|why| (at, why)));
    let had_old = prepared.collect::<Result<Vec<_>, _>>()?;
    for (at, draft) in drafts.iter().enumerate() {
        if let Err(error) = fs::rename(&draft.temporary, &draft.place) {
            drafts[..at].iter().zip(had_old).for_each(|(draft, had_old)| draft.undo(had_old));
            return Err((at, error));
        }
    }
    Ok(())
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::ffi::CString;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;
    use std::{fs::File, io, path::Path};

    /// Makes a file with no name. Fails on a file system without `O_TMPFILE`, such as NFS.
    pub fn create_in(folder: &Path) -> io::Result<File> {
        File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        let open = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let name = CString::new(name.as_os_str().as_encoded_bytes())?;
        let (here, follow) = (libc::AT_FDCWD, libc::AT_SYMLINK_FOLLOW);
        // SAFETY: both strings end in NUL, and outlive the call.
        let status = unsafe { libc::linkat(here, open.as_ptr(), here, name.as_ptr(), follow) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use std::{fs::File, io, path::Path};

    pub fn create_in(_: &Path) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
