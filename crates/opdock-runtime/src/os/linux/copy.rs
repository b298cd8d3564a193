//! Private copies of libraries. They have no name on disk, so nothing is left behind by a kill,
//! no other user can reach them, and no folder need be writable.

use super::LibraryFile;
use object::elf::{STB_GNU_UNIQUE, STB_WEAK};
use opdock_core::{Context, Result};
use std::fs::File;
use std::os::fd::FromRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

/// A file in memory. `label` shows in the process's memory map.
pub(crate) fn anonymous_file(label: &str) -> Result<File> {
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

/// Readies a copy for loading beside other builds of the same library.
pub(crate) fn prepare_copy(copy: &LibraryFile) -> Result<()> {
    // The loader would bind a "unique" symbol to the first build's variable, for good.
    let mut symbols = copy.raw_symbols().to_vec();
    for symbol in symbols.iter_mut().filter(|symbol| symbol.st_bind() == STB_GNU_UNIQUE) {
        symbol.set_st_info(STB_WEAK, symbol.st_type());
    }
    copy.file.write_all_at(object::bytes_of_slice(&symbols), copy.symbol_table_offset()?)?;
    // The copy stays for the life of the process, so it keeps only what is mapped.
    Ok(copy.file.set_len(copy.mapped_size())?)
}
