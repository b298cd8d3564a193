//! Private copies of libraries. They have no name on disk, so nothing is left behind by a kill,
//! no other user can reach them, and no folder need be writable.

use super::image::Image;
use super::unnamed;
use crate::os::{Binding, LibraryFile, Source};
use object::elf::{SHN_UNDEF, STB_GNU_UNIQUE, STB_WEAK, STV_DEFAULT, STV_PROTECTED};
use opdock_core::{Context, Result, ensure};
use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// A copy in memory. Its open file is all there is of it.
pub(crate) struct PrivateCopy(());

impl PrivateCopy {
    // Copying has a buffer on the stack, whose pages every load would otherwise touch.
    #[inline(never)]
    pub(crate) fn new(mut original: &File, path: &Path) -> Result<(Self, Source)> {
        check_room()?;
        let mut copy = unnamed::create(&path.file_name().unwrap_or_default().to_string_lossy())?;
        std::io::copy(&mut original, &mut copy).context(|| "cannot copy it")?;
        Ok((Self(()), Source::new(copy)?))
    }

    /// `file` has been read from the copy.
    ///
    /// # Safety
    /// This runs the library's initialisers. The caller holds the loader's lock.
    pub(crate) unsafe fn open(self, file: &LibraryFile, binding: Binding) -> Result<Image> {
        prepare(file, binding.prefers_own_symbols)?;
        // SAFETY: the caller's promise.
        unsafe { unnamed::load(&file.source.file, binding) }
    }
}

/// Each build of a library may take a thread-local key for good. Rust's standard library does once
/// it is asked about threads, and it aborts the process when there is none left.
fn check_room() -> Result<()> {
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
fn prepare(copy: &LibraryFile, prefer_own_symbols: bool) -> Result<()> {
    let (file, tables) = (&copy.source.file, &copy.tables);
    // The loader would bind a "unique" symbol to the first build's variable, for good.
    let mut symbols = tables.symbols.clone();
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
    file.write_all_at(object::bytes_of_slice(&symbols), tables.symbol_table_offset()?)?;
    // The copy stays for the life of the process, so it keeps only what is mapped. Its header must
    // then not point to the section table.
    file.write_all_at(&[0; 8], offset_of!(libc::Elf64_Ehdr, e_shoff) as u64)?;
    file.write_all_at(&[0; 4], offset_of!(libc::Elf64_Ehdr, e_shnum) as u64)?;
    Ok(file.set_len(tables.mapped_size())?)
}
