//! Reads what the system's loader will read of a library, and runs none of it.

use super::format::{UNFINISHED, check_header};
use object::elf::*;
use object::read::elf::GnuHashTable;
use object::{LittleEndian as LE, Pod};
use opdock_abi::symbol;
use opdock_core::{Context, Result, ensure, error, fail};
use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const MAX_TABLE_BYTES: u64 = 1 << 30;
const MAX_VERSIONS: usize = 4096;

/// A shared library's file that has passed the checks before loading.
pub struct LibraryFile {
    path: PathBuf,
    pub(super) file: File,
    size: u64,
    segments: Vec<ProgramHeader64<LE>>,
    dynamic: Vec<Dyn64<LE>>,
    strings: Vec<u8>,
    symbols: Vec<Sym64<LE>>,
}

/// An entry of the dynamic symbol table.
#[derive(Clone, Copy)]
pub(crate) struct Symbol<'a> {
    pub(crate) name: &'a [u8],
    raw: &'a Sym64<LE>,
}

impl Symbol<'_> {
    pub(crate) fn is_defined(self) -> bool {
        self.raw.st_shndx.get(LE) != SHN_UNDEF
    }

    /// Whether loading fails unless something else defines it.
    pub(crate) fn is_required(self) -> bool {
        !self.is_defined() && self.raw.st_bind() == STB_GLOBAL
    }

    pub(crate) fn is_variable(self) -> bool {
        self.is_defined() && self.raw.st_type() == STT_OBJECT
    }
}

fn damaged(part: &str) -> opdock_core::Error {
    error!(OSError, "the file is damaged or incomplete: its {part} cannot be read")
}

impl LibraryFile {
    /// Checks that `path` is a whole shared library for this machine, and reads its tables.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || Self::read(super::open_file(path)?, std::path::absolute(path)?);
        open().context(|| format!("cannot read {}", path.display()))
    }

    /// Whether the file is only a part of a library, as during a build or a download.
    pub fn is_unfinished(path: impl AsRef<Path>) -> bool {
        Self::open(path).is_err_and(|error| error.to_string().ends_with(UNFINISHED))
    }

    /// `path` is where the library counts as being, which for a copy is not where `file` is.
    pub(crate) fn read(file: File, path: PathBuf) -> Result<Self> {
        let metadata = file.metadata()?;
        let (segments, dynamic, strings, symbols) = Default::default();
        let mut library =
            Self { path, file, size: metadata.len(), segments, dynamic, strings, symbols };
        library.read_segments()?;
        library.read_tables()?;
        Ok(library)
    }

    fn check_within(&self, offset: u64, length: u64) -> Result<()> {
        let (size, end) = (self.size, offset.saturating_add(length));
        ensure!(
            end <= size,
            OSError,
            "the file is truncated: it has {size} bytes of at least {end}; {UNFINISHED}"
        );
        Ok(())
    }

    fn read_at<T: Pod>(&self, offset: u64, count: u64) -> Result<Vec<T>> {
        let length = count.saturating_mul(size_of::<T>() as u64);
        self.check_within(offset, length)?;
        ensure!(
            length <= MAX_TABLE_BYTES,
            OSError,
            "one of its tables has {length} bytes, over the limit of {MAX_TABLE_BYTES}"
        );
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(object::slice_from_all_bytes(&bytes).map_err(|()| damaged("tables"))?.to_vec())
    }

    fn read_segments(&mut self) -> Result<()> {
        let start = self.read_at::<u8>(0, self.size.min(64))?;
        let header = check_header(&start)?;
        self.segments = self.read_at(header.e_phoff.get(LE), header.e_phnum.get(LE).into())?;
        for segment in self.segments_of(PT_LOAD) {
            self.check_within(segment.p_offset.get(LE), segment.p_filesz.get(LE))?;
        }
        // Linkers put the section table last, so it shows whether the rest has been written.
        let sections = u64::from(header.e_shnum.get(LE));
        if sections > 1 {
            let table = self.read_at::<SectionHeader64<LE>>(header.e_shoff.get(LE), sections)?;
            if table.last().is_some_and(|last| last.sh_type.get(LE) == SHT_NULL) {
                fail!(OSError, "the file is incomplete: it ends in zeros; {UNFINISHED}");
            }
        }
        Ok(())
    }

    fn read_tables(&mut self) -> Result<()> {
        let segment =
            self.segments_of(PT_DYNAMIC).next().ok_or_else(|| damaged("dynamic section"))?;
        self.dynamic = self.read_at(segment.p_offset.get(LE), segment.p_filesz.get(LE) / 16)?;
        self.dynamic
            .truncate(self.dynamic.iter().take_while(|entry| entry.d_tag.get(LE) != 0).count());
        if self.tag(DT_FLAGS_1).is_some_and(|flags| flags & u64::from(DF_1_PIE) != 0) {
            fail!(OSError, "it is a program, not a shared library");
        }
        self.strings =
            self.read_at(self.table(DT_STRTAB, "string table")?, self.tag(DT_STRSZ).unwrap_or(0))?;
        self.symbols = self.read_at(self.symbol_table_offset()?, self.symbol_count()?)?;
        Ok(())
    }

    /// The symbol table has no length of its own. Its hash table implies one.
    fn symbol_count(&self) -> Result<u64> {
        let Some(address) = self.tag(DT_GNU_HASH) else {
            let header = self.read_at::<HashHeader<LE>>(self.table(DT_HASH, "hash table")?, 1)?;
            return Ok(header[0].chain_count.get(LE).into());
        };
        let (offset, available) = self.locate(address).ok_or_else(|| damaged("hash table"))?;
        let others =
            [DT_SYMTAB, DT_STRTAB, DT_RELA, DT_VERSYM].into_iter().filter_map(|tag| self.tag(tag));
        let length = others
            .filter_map(|other| other.checked_sub(address))
            .fold(available.min(MAX_TABLE_BYTES), u64::min);
        let bytes = self.read_at::<u8>(offset, length & !3)?;
        let table = GnuHashTable::<FileHeader64<LE>>::parse(LE, &bytes)
            .map_err(|_| damaged("hash table"))?;
        Ok(table.symbol_table_length(LE).unwrap_or(table.symbol_base()).into())
    }

    fn segments_of(&self, kind: u32) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.segments.iter().filter(move |segment| segment.p_type.get(LE) == kind)
    }

    /// Where an address is in the file, and how many bytes of its segment follow.
    fn locate(&self, address: u64) -> Option<(u64, u64)> {
        self.segments_of(PT_LOAD).find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr.get(LE))?;
            let left = segment.p_filesz.get(LE).checked_sub(within).filter(|left| *left > 0)?;
            Some((segment.p_offset.get(LE) + within, left))
        })
    }

    fn tags(&self, tag: u32) -> impl Iterator<Item = u64> {
        self.dynamic
            .iter()
            .filter(move |entry| entry.d_tag.get(LE) == tag.into())
            .map(|entry| entry.d_val.get(LE))
    }

    fn tag(&self, tag: u32) -> Option<u64> {
        self.tags(tag).next()
    }

    fn table(&self, tag: u32, name: &str) -> Result<u64> {
        self.tag(tag)
            .and_then(|address| self.locate(address))
            .map(|(offset, _)| offset)
            .ok_or_else(|| damaged(name))
    }

    pub(super) fn symbol_table_offset(&self) -> Result<u64> {
        self.table(DT_SYMTAB, "symbol table")
    }

    fn string(&self, offset: u64) -> &[u8] {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        std::ffi::CStr::from_bytes_until_nul(rest).map_or(&[], std::ffi::CStr::to_bytes)
    }

    pub(super) fn strings_of(&self, tag: u32) -> impl Iterator<Item = &[u8]> {
        self.tags(tag).map(|offset| self.string(offset))
    }

    pub(super) fn raw_symbols(&self) -> &[Sym64<LE>] {
        &self.symbols
    }

    pub(crate) fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        let symbols = self.symbols.iter().filter(|raw| raw.st_bind() != STB_LOCAL);
        symbols.map(|raw| Symbol { name: self.string(raw.st_name.get(LE).into()), raw })
    }

    /// How many bytes of the file the system's loader maps.
    pub(super) fn mapped_size(&self) -> u64 {
        self.segments_of(PT_LOAD)
            .map(|segment| segment.p_offset.get(LE) + segment.p_filesz.get(LE))
            .max()
            .unwrap_or(0)
    }

    /// The versions, such as `GLIBC_2.34`, that it needs, each after the library that has it.
    pub(crate) fn needed_versions(&self) -> Result<Vec<(&[u8], &[u8])>> {
        let mut versions = Vec::new();
        let Ok(mut at) = self.table(DT_VERNEED, "version table") else { return Ok(versions) };
        for _ in 0..self.tag(DT_VERNEEDNUM).unwrap_or(0).min(MAX_VERSIONS as u64) {
            let need = self.read_at::<Verneed<LE>>(at, 1)?[0];
            let mut version_at = at + u64::from(need.vn_aux.get(LE));
            for _ in 0..need.vn_cnt.get(LE) {
                let version = self.read_at::<Vernaux<LE>>(version_at, 1)?[0];
                versions.push((
                    self.string(need.vn_file.get(LE).into()),
                    self.string(version.vna_name.get(LE).into()),
                ));
                ensure!(versions.len() <= MAX_VERSIONS, OSError, "{}", damaged("version table"));
                version_at += u64::from(version.vna_next.get(LE));
            }
            at += u64::from(need.vn_next.get(LE));
        }
        Ok(versions)
    }

    /// The versions that it defines.
    pub(crate) fn defined_versions(&self) -> Result<HashSet<&[u8]>> {
        let mut versions = HashSet::new();
        let Ok(mut at) = self.table(DT_VERDEF, "version table") else { return Ok(versions) };
        for _ in 0..self.tag(DT_VERDEFNUM).unwrap_or(0).min(MAX_VERSIONS as u64) {
            let definition = self.read_at::<Verdef<LE>>(at, 1)?[0];
            let name_at = at + u64::from(definition.vd_aux.get(LE));
            let name = self.read_at::<Verdaux<LE>>(name_at, 1)?[0].vda_name;
            versions.insert(self.string(name.get(LE).into()));
            at += u64::from(definition.vd_next.get(LE));
        }
        Ok(versions)
    }

    /// How many bytes a variable has: its declared size, or failing that, the rest of its segment.
    pub(crate) fn extent(&self, symbol: Symbol<'_>) -> usize {
        let (size, left) = (
            symbol.raw.st_size.get(LE),
            self.locate(symbol.raw.st_value.get(LE)).map(|(_, left)| left),
        );
        (if size == 0 { left.unwrap_or(0) } else { left.map_or(size, |left| left.min(size)) })
            as usize
    }

    /// The library's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The libraries that it needs.
    pub fn needed_libraries(&self) -> Vec<String> {
        self.strings_of(DT_NEEDED).map(|name| String::from_utf8_lossy(name).into_owned()).collect()
    }

    /// What follows `prefix` in the names of the symbols that it defines, sorted.
    pub fn names_after(&self, prefix: &str) -> Vec<String> {
        let names = self
            .symbols()
            .filter(|symbol| symbol.is_defined())
            .filter_map(|symbol| symbol.name.strip_prefix(prefix.as_bytes()));
        let mut names: Vec<String> =
            names.map(|name| String::from_utf8_lossy(name).into_owned()).collect();
        names.sort();
        names
    }

    /// The functions that it exports, sorted.
    pub fn functions(&self) -> Vec<String> {
        let mut names = self.names_after(symbol::FUNCTION);
        names.retain(|name| crate::modules::symbols::is_function_name(name));
        names
    }

    /// The initial bytes of an exported variable. They are mapped, so only those that are looked
    /// at are read.
    pub fn variable(
        &self,
        name: &str,
    ) -> Result<Option<impl std::ops::Deref<Target = [u8]> + use<>>> {
        let symbol =
            self.symbols().find(|symbol| symbol.is_defined() && symbol.name == name.as_bytes());
        let Some(symbol) = symbol else { return Ok(None) };
        let (offset, _) = self.locate(symbol.raw.st_value.get(LE)).ok_or_else(|| damaged(name))?;
        // SAFETY: the range is within the file. As for any library, the file must not be
        // overwritten while it is in use.
        Ok(Some(unsafe {
            memmap2::MmapOptions::new().offset(offset).len(self.extent(symbol)).map(&self.file)
        }?))
    }
}
