//! ELF and glibc.

mod copy;
mod dependencies;
mod elf;
mod format;
mod image;
mod pages;
mod shim;
mod stub;

pub(crate) use copy::{anonymous_file, check_room_for_copy, prepare_copy};
pub(crate) use dependencies::{dependencies, host_defines, preload_dependencies};
pub use elf::LibraryFile;
pub(crate) use elf::Symbol;
pub(crate) use image::{Binding, Image};
pub(crate) use pages::bytes_in_segment_from;
pub(crate) use shim::{RUNTIME_NAME, provide_abi};

use opdock_core::{Result, ensure};
use std::fs::{File, Metadata};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

/// What two paths to one file have in common.
pub(crate) fn file_identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// Opens a regular file for reading, without waiting if it turns out to be a pipe.
pub(crate) fn open_file(path: &std::path::Path) -> Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let kind = file.metadata()?.file_type();
    ensure!(!kind.is_dir(), OSError, "it is a directory, not a shared library");
    ensure!(kind.is_file(), OSError, "it is not a regular file");
    Ok(file)
}
