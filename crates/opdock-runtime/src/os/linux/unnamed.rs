//! Files that have no name, and the names to load one by.

use super::image::new_spelling;
use crate::locks::lock;
use opdock_core::{Context, Result};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// A file in memory. `label` shows in the process's memory map.
pub(crate) fn unnamed_file(label: &str) -> Result<File> {
    let label: Vec<u8> = label.bytes().filter(|byte| *byte != 0).take(200).chain([0]).collect();
    // SAFETY: the label ends in NUL, and a descriptor that is returned is ours.
    let in_memory = unsafe {
        let descriptor = libc::memfd_create(label.as_ptr().cast(), libc::MFD_CLOEXEC);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))
    };
    let unnamed = || {
        File::options()
            .read(true)
            .write(true)
            .mode(0o600)
            .custom_flags(libc::O_TMPFILE)
            .open(std::env::temp_dir())
    };
    in_memory.map_or_else(unnamed, Ok).context(|| "cannot create a private file")
}

/// The one descriptor that every `Door` reuses, and the identity of the file that is open on it.
static DOOR: Mutex<Option<(RawFd, (u64, u64))>> = Mutex::new(None);

fn identity(descriptor: RawFd) -> Option<(u64, u64)> {
    // SAFETY: zeros are a valid `stat`, and `fstat` only fails for a descriptor that is not open.
    unsafe {
        let mut file: libc::stat = std::mem::zeroed();
        (libc::fstat(descriptor, &mut file) == 0).then_some((file.st_dev, file.st_ino))
    }
}

/// Opens `file` on the descriptor in `DOOR`, and returns that descriptor.
fn open_door_to(file: &File) -> Result<RawFd> {
    let mut door = lock(&DOOR);
    // A daemon closes every descriptor as it starts, and the numbers then go to other files.
    let descriptor =
        match door.filter(|(descriptor, behind)| identity(*descriptor) == Some(*behind)) {
            Some((descriptor, _)) => {
                // SAFETY: both descriptors are ours.
                if unsafe { libc::dup3(file.as_raw_fd(), descriptor, libc::O_CLOEXEC) } < 0 {
                    return Err(std::io::Error::last_os_error().into());
                }
                descriptor
            }
            None => file.try_clone()?.into_raw_fd(),
        };
    *door = identity(descriptor).map(|behind| (descriptor, behind));
    Ok(descriptor)
}

/// A name for an open file that the system's loader has not seen before.
pub(super) fn name_of(file: &impl AsRawFd) -> Result<PathBuf> {
    // With `self` in the name, a debugger would open a descriptor of its own, and may hang.
    let process = std::fs::read_link("/proc/self").context(|| "this needs /proc to be mounted")?;
    Ok(new_spelling(&Path::new("/proc").join(process).join(format!("fd/{}", file.as_raw_fd()))))
}

/// A `/proc/PID/fd/N` path by which to load an unnamed file that will stay loaded.
///
/// The loader remembers that path, and debuggers open it later. So `N` is one descriptor that we
/// keep for good, and that refers to a blank file once this is dropped.
pub(super) struct Door {
    pub(super) name: PathBuf,
    blank: File,
}

impl Door {
    /// The caller holds the loader's lock.
    pub(super) fn open_to(file: &File) -> Result<Self> {
        let blank = unnamed_file("nothing")?;
        // A backtrace library reads a header without checking the size, and would fault on none.
        blank.set_len(size_of::<libc::Elf64_Ehdr>() as u64)?;
        Ok(Self { name: name_of(&open_door_to(file)?)?, blank })
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        _ = open_door_to(&self.blank);
    }
}
