//! Private copies of libraries. They have no name on disk, so nothing is left behind by a kill,
//! no other user can reach them, and no folder need be writable.

use super::LibraryFile;
use object::elf::{SHN_UNDEF, STB_GNU_UNIQUE, STB_WEAK, STV_DEFAULT, STV_PROTECTED};
use opdock_core::{Context, Result, ensure};
use std::fs::File;
use std::mem::offset_of;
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

/// Each build of a library may take a thread-local key for good. Rust's standard library does once
/// it is asked about threads, and it aborts the process when there is none left.
pub(crate) fn check_room_for_copy() -> Result<()> {
    const SPARE_KEYS: usize = 32;
    let create = |_| {
        let mut key = 0;
        // SAFETY: `key` is a place for the result.
        (unsafe { libc::pthread_key_create(&mut key, None) } == 0).then_some(key)
    };
    let keys: Vec<_> = (0..SPARE_KEYS).map_while(create).collect();
    for &key in &keys {
        // SAFETY: the key is ours, and was never used.
        unsafe { libc::pthread_key_delete(key) };
    }
    ensure!(
        keys.len() == SPARE_KEYS,
        OSError,
        "the process has almost no thread-local keys left, as earlier builds keep theirs: restart it"
    );
    Ok(())
}

/// Readies a copy for loading beside other builds of the same library. If one of those has made
/// its symbols global, the copy must be told to prefer its own.
pub(crate) fn prepare_copy(copy: &LibraryFile, prefer_own_symbols: bool) -> Result<()> {
    // The loader would bind a "unique" symbol to the first build's variable, for good.
    let mut symbols = copy.raw_symbols().to_vec();
    for symbol in symbols.iter_mut().filter(|symbol| symbol.st_bind() == STB_GNU_UNIQUE) {
        symbol.set_st_info(STB_WEAK, symbol.st_type());
    }
    for symbol in symbols.iter_mut().filter(|_| prefer_own_symbols) {
        if symbol.st_shndx.get(object::LittleEndian) != SHN_UNDEF
            && symbol.st_visibility() == STV_DEFAULT
        {
            symbol.st_other |= STV_PROTECTED;
        }
    }
    copy.file.write_all_at(object::bytes_of_slice(&symbols), copy.symbol_table_offset()?)?;
    // The copy stays for the life of the process, so it keeps only what is mapped. Its header must
    // then not point to the section table.
    copy.file.write_all_at(&[0; 8], offset_of!(libc::Elf64_Ehdr, e_shoff) as u64)?;
    copy.file.write_all_at(&[0; 4], offset_of!(libc::Elf64_Ehdr, e_shnum) as u64)?;
    Ok(copy.file.set_len(copy.mapped_size())?)
}
