//! ELF, the format of Linux.

use super::kind::{self, processor_name};
use super::source::MAX_TABLE_BYTES;
use super::{Format, Role, Source, Symbol, damaged};
use object::LittleEndian as LE;
use object::elf::*;
use object::read::elf::GnuHashTable;
use opdock_core::{Result, ensure, fail};
use std::collections::HashSet;

const MAX_VERSIONS: usize = 4096;

const EM_CUDA: u16 = 190;
const PROCESSORS: [(u16, &str); 8] = [
    (EM_X86_64, "x86_64"),
    (EM_AARCH64, "aarch64"),
    (EM_RISCV, "riscv64"),
    (EM_PPC64, "powerpc64"),
    (EM_LOONGARCH, "loongarch64"),
    (EM_386, "x86"),
    (EM_ARM, "arm"),
    (EM_CUDA, "CUDA"),
];

/// The code of the processor that has this name in `consts::ARCH`.
pub(in crate::os) fn machine(architecture: &str) -> u16 {
    PROCESSORS.iter().find(|(_, name)| *name == architecture).map_or(EM_NONE, |(code, _)| *code)
}

#[derive(Default)]
pub(in crate::os) struct Elf {
    segments: Vec<ProgramHeader64<LE>>,
    dynamic: Vec<Dyn64<LE>>,
    strings: Vec<u8>,
    pub(in crate::os) symbols: Vec<Sym64<LE>>,
}

fn check_header(header: &FileHeader64<LE>, architecture: &str) -> Result<()> {
    let (ident, theirs) = (&header.e_ident, header.e_machine.get(LE));
    if theirs != machine(architecture) || ident.class != ELFCLASS64 || ident.data != ELFDATA2LSB {
        let width = if ident.class == ELFCLASS32 { "32-bit " } else { "" };
        let theirs = format!("{width}{}", processor_name(&PROCESSORS, theirs));
        return Err(kind::other_architecture(&theirs, architecture));
    }
    ensure!(
        [ELFOSABI_SYSV, ELFOSABI_GNU].contains(&ident.os_abi),
        OSError,
        "it is built for another operating system (ELF OS ABI {}), and this is Linux",
        ident.os_abi
    );
    match header.e_type.get(LE) {
        ET_DYN => Ok(()),
        ET_REL => {
            fail!(OSError, "it is an object file, not a shared library; link it with `-shared`")
        }
        _ => Err(kind::program()),
    }
}

impl Elf {
    fn read_segments(&mut self, source: &Source, header: &FileHeader64<LE>) -> Result<()> {
        self.segments = source.read(header.e_phoff.get(LE), header.e_phnum.get(LE).into())?;
        for segment in self.segments_of(PT_LOAD) {
            source.check_within(segment.p_offset.get(LE), segment.p_filesz.get(LE))?;
        }
        // Linkers put the section table last, so its last entry shows that the rest is written.
        if let before @ 1.. = u64::from(header.e_shnum.get(LE)).saturating_sub(1) {
            let skipped = before * size_of::<SectionHeader64<LE>>() as u64;
            let last = header.e_shoff.get(LE).saturating_add(skipped);
            if source.read::<SectionHeader64<LE>>(last, 1)?[0].sh_type.get(LE) == SHT_NULL {
                return Err(kind::ends_in_zeros());
            }
        }
        Ok(())
    }

    fn read_tables(&mut self, source: &Source) -> Result<()> {
        let segment =
            self.segments_of(PT_DYNAMIC).next().ok_or_else(|| damaged("dynamic section"))?;
        self.dynamic = source.read(segment.p_offset.get(LE), segment.p_filesz.get(LE) / 16)?;
        self.dynamic
            .truncate(self.dynamic.iter().take_while(|entry| entry.d_tag.get(LE) != 0).count());
        if self.tag(DT_FLAGS_1).is_some_and(|flags| flags & u64::from(DF_1_PIE) != 0) {
            return Err(kind::program());
        }
        self.strings =
            source.read(self.table(DT_STRTAB, "string table")?, self.tag(DT_STRSZ).unwrap_or(0))?;
        self.symbols = source.read(self.symbol_table_offset()?, self.symbol_count(source)?)?;
        Ok(())
    }

    /// The symbol table has no length of its own. Its hash table implies one.
    fn symbol_count(&self, source: &Source) -> Result<u64> {
        let Some(address) = self.tag(DT_GNU_HASH) else {
            let header = source.read::<HashHeader<LE>>(self.table(DT_HASH, "hash table")?, 1)?;
            return Ok(header[0].chain_count.get(LE).into());
        };
        let (offset, available) = self.locate(address).ok_or_else(|| damaged("hash table"))?;
        let others =
            [DT_SYMTAB, DT_STRTAB, DT_RELA, DT_VERSYM].into_iter().filter_map(|tag| self.tag(tag));
        let length = others
            .filter_map(|other| other.checked_sub(address))
            .fold(available.min(MAX_TABLE_BYTES), u64::min);
        let bytes = source.read::<u8>(offset, length & !3)?;
        let table = GnuHashTable::<FileHeader64<LE>>::parse(LE, &bytes)
            .map_err(|_| damaged("hash table"))?;
        if let Some(length) = table.symbol_table_length(LE) {
            return Ok(length.into());
        }
        // With nothing exported, the table is empty and does not count the imports.
        let used = self.read_relocations(source, false)?.into_iter().map(|it| it.r_sym(LE, false));
        Ok(used.map(|index| u64::from(index) + 1).fold(table.symbol_base().into(), u64::max))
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

    pub(in crate::os) fn symbol_table_offset(&self) -> Result<u64> {
        self.table(DT_SYMTAB, "symbol table")
    }

    fn string(&self, offset: u64) -> &[u8] {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        std::ffi::CStr::from_bytes_until_nul(rest).map_or(&[], std::ffi::CStr::to_bytes)
    }

    pub(in crate::os) fn strings_of(&self, tag: u32) -> impl Iterator<Item = &[u8]> {
        self.tags(tag).map(|offset| self.string(offset))
    }

    pub(in crate::os) fn name(&self, symbol: &Sym64<LE>) -> &[u8] {
        self.string(symbol.st_name.get(LE).into())
    }

    fn describe(&self, raw: &Sym64<LE>) -> Symbol<'_> {
        let name = self.name(raw);
        if raw.st_shndx.get(LE) == SHN_UNDEF {
            let role = if raw.st_bind() == STB_GLOBAL { Role::Required } else { Role::Optional };
            return Symbol { name, size: 0, library: None, offset: None, role };
        }
        let (offset, left) = self.locate(raw.st_value.get(LE)).unzip();
        // Failing a declared size, it has the rest of its segment.
        let size = match raw.st_size.get(LE) {
            0 => left.unwrap_or(0),
            size => size.min(left.unwrap_or(size)),
        } as usize;
        let is_pointer = raw.st_type() == STT_OBJECT && size == size_of::<usize>();
        let role = if is_pointer { Role::Pointer } else { Role::Defined };
        Symbol { name, size, library: None, offset, role }
    }

    /// The relocations that may name a symbol. `lazy` leaves out those that can wait for a call.
    fn read_relocations(&self, source: &Source, lazy: bool) -> Result<Vec<Rela64<LE>>> {
        let has = |tag, flag: u32| self.tag(tag).is_some_and(|flags| flags & u64::from(flag) != 0);
        let can_wait = lazy && !has(DT_FLAGS, DF_BIND_NOW) && !has(DT_FLAGS_1, DF_1_NOW);
        // The first table starts with the many that need no symbol.
        let tables = [(DT_RELA, DT_RELASZ, self.tag(DT_RELACOUNT)), (DT_JMPREL, DT_PLTRELSZ, None)];
        let mut found = Vec::new();
        for (table, size, skipped) in tables.into_iter().take(if can_wait { 1 } else { 2 }) {
            let entry = size_of::<Rela64<LE>>() as u64;
            let all = self.tag(size).unwrap_or(0) / entry;
            let count @ 1.. = all.saturating_sub(skipped.unwrap_or(0)) else { continue };
            let start = self.table(table, "relocations")?.saturating_add((all - count) * entry);
            found.extend(source.read::<Rela64<LE>>(start, count)?);
        }
        Ok(found)
    }

    /// Each place that the loader fills from a symbol.
    pub(in crate::os) fn relocations(
        &self,
        source: &Source,
        lazy: bool,
    ) -> Result<Vec<(u64, &Sym64<LE>)>> {
        let named = self.read_relocations(source, lazy)?.into_iter().filter_map(|it| {
            let symbol = self.symbols.get(it.r_sym(LE, false) as usize)?;
            (symbol.st_bind() != STB_LOCAL).then(|| (it.r_offset.get(LE), symbol))
        });
        Ok(named.collect())
    }
}

impl Format for Elf {
    #[inline]
    fn read(source: &Source, architecture: &str) -> Result<Self> {
        kind::check_start(&source.start, "Linux")?;
        let header = source.read::<FileHeader64<LE>>(0, 1)?[0];
        check_header(&header, architecture)?;
        let mut library = Self::default();
        library.read_segments(source, &header)?;
        library.read_tables(source)?;
        Ok(library)
    }

    fn needed(&self) -> impl Iterator<Item = &[u8]> {
        self.strings_of(DT_NEEDED)
    }

    fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.symbols.iter().filter(|raw| raw.st_bind() != STB_LOCAL).map(|raw| self.describe(raw))
    }

    /// The loader looks only for what a relocation names.
    fn required(&self, source: &Source, lazy: bool) -> Result<Vec<Symbol<'_>>> {
        let used = self.relocations(source, lazy)?.into_iter().map(|(_, raw)| self.describe(raw));
        Ok(used.filter(|symbol| symbol.is_required()).collect())
    }

    fn needs_executable_stack(&self) -> bool {
        let by_default = cfg!(target_arch = "x86_64");
        self.segments_of(PT_GNU_STACK)
            .next()
            .map_or(by_default, |it| it.p_flags.get(LE) & PF_X != 0)
    }

    fn needed_versions(&self, source: &Source) -> Result<Vec<(&[u8], &[u8])>> {
        let mut versions = Vec::new();
        let Ok(mut at) = self.table(DT_VERNEED, "version table") else { return Ok(versions) };
        for _ in 0..self.tag(DT_VERNEEDNUM).unwrap_or(0).min(MAX_VERSIONS as u64) {
            let need = source.read::<Verneed<LE>>(at, 1)?[0];
            let mut version_at = at + u64::from(need.vn_aux.get(LE));
            for _ in 0..need.vn_cnt.get(LE) {
                let version = source.read::<Vernaux<LE>>(version_at, 1)?[0];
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

    fn defined_versions(&self, source: &Source) -> Result<HashSet<&[u8]>> {
        let mut versions = HashSet::new();
        let Ok(mut at) = self.table(DT_VERDEF, "version table") else { return Ok(versions) };
        for _ in 0..self.tag(DT_VERDEFNUM).unwrap_or(0).min(MAX_VERSIONS as u64) {
            let definition = source.read::<Verdef<LE>>(at, 1)?[0];
            let name_at = at + u64::from(definition.vd_aux.get(LE));
            let name = source.read::<Verdaux<LE>>(name_at, 1)?[0].vda_name;
            versions.insert(self.string(name.get(LE).into()));
            at += u64::from(definition.vd_next.get(LE));
        }
        Ok(versions)
    }
}
