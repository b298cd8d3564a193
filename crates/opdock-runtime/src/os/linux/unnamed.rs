//! Files that have no name, and how to load one.

use super::image::Image;
use crate::locks::lock;
use crate::os::Binding;
use opdock_core::{Context, Result};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Mutex;

/// A file in memory. `label` shows in the process's memory map.
pub(super) fn create(label: &str) -> Result<File> {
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

/// The descriptor through which files with no name are loaded.
///
/// The loader remembers a name, and debuggers open it later. So it names one descriptor that is
/// ours for good, and that leads to a blank file between loads.
#[derive(Clone, Copy)]
struct Door {
    descriptor: RawFd,
    /// The identity of the file that it leads to.
    behind: (u64, u64),
}

static DOOR: Mutex<Option<Door>> = Mutex::new(None);

fn identity(descriptor: RawFd) -> Option<(u64, u64)> {
    // SAFETY: zeros are a valid record, and any number may be asked about.
    unsafe {
        let mut file: libc::stat = std::mem::zeroed();
        (libc::fstat(descriptor, &mut file) == 0).then_some((file.st_dev, file.st_ino))
    }
}

/// Makes the door lead to `file`, and returns its descriptor.
fn open_door_to(file: &File) -> Result<RawFd> {
    let mut door = lock(&DOOR);
    // A daemon closes every descriptor as it starts, and the numbers then go to other files.
    let descriptor = match door.filter(|it| identity(it.descriptor) == Some(it.behind)) {
        Some(Door { descriptor, .. }) => {
            // SAFETY: both descriptors are ours.
            if unsafe { libc::dup3(file.as_raw_fd(), descriptor, libc::O_CLOEXEC) } < 0 {
                return Err(std::io::Error::last_os_error().into());
            }
            descriptor
        }
        None => file.try_clone()?.into_raw_fd(),
    };
    *door = identity(descriptor).map(|behind| Door { descriptor, behind });
    Ok(descriptor)
}

/// Loads a file that has no name. It may be closed afterwards.
///
/// # Safety
/// This runs the library's initialisers. The caller holds the loader's lock.
pub(super) unsafe fn load(file: &File, binding: Binding) -> Result<Image> {
    let blank = create("nothing")?;
    // A backtrace library maps a header without looking at the size, and an empty file would fault.
    blank.set_len(size_of::<libc::Elf64_Ehdr>() as u64)?;
    // With `self` in the name, a debugger would open a descriptor of its own, and may hang.
    let process = std::fs::read_link("/proc/self").context(|| "this needs /proc to be mounted")?;
    let name = Path::new("/proc").join(process).join(format!("fd/{}", open_door_to(file)?));
    // SAFETY: the caller's promise.
    let image = unsafe { Image::open_path(&name, binding) };
    _ = open_door_to(&blank);
    image
}
