//! What a library for any processor says of itself.

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, ET_DYN, FileHeader64};
use object::read::elf::{Dyn, ElfFile64, FileHeader, SectionTable};
use object::{Architecture, Endianness, Object, ObjectSection, ObjectSymbol, SectionKind};
use opdock::{Error, Result, ensure, error, fail};

pub(crate) struct Elf<'a>(ElfFile64<'a>);

fn damaged(error: object::Error) -> Error {
    error!(OSError, "it is not a whole 64-bit library for Linux: {error}")
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl<'a> Elf<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self> {
        let file = ElfFile64::parse(bytes).map_err(damaged)?;
        let is_library = file.elf_header().e_type(file.endian()) == ET_DYN;
        ensure!(is_library, OSError, "it is not a shared library");
        let has_symbols = file.dynamic_symbols().next().is_some();
        ensure!(has_symbols, OSError, "it has no sections: do not strip those");
        Ok(Self(file))
    }

    /// The processor, as a variant's name and a wheel's tag spell it.
    pub(crate) fn processor(&self) -> Result<&'static str> {
        match self.0.architecture() {
            Architecture::X86_64 => Ok("x86_64"),
            Architecture::Aarch64 => Ok("aarch64"),
            other => fail!(OSError, "it is for {other:?}, and a pack is for x86_64 or aarch64"),
        }
    }

    fn sections(&self) -> &SectionTable<'a, FileHeader64<Endianness>> {
        self.0.elf_section_table()
    }

    fn dynamic_strings(&self, tag: u32) -> Result<Vec<String>> {
        let (endian, data) = (self.0.endian(), self.0.data());
        let read = || {
            let Some((entries, link)) = self.sections().dynamic(endian, data)? else {
                return Ok(Vec::new());
            };
            let strings = self.sections().strings(endian, data, link)?;
            let tagged = entries.iter().filter(|it| it.tag32(endian) == Some(tag));
            tagged.map(|it| it.string(endian, strings).map(text)).collect()
        };
        read().map_err(damaged)
    }

    pub(crate) fn needed(&self) -> Result<Vec<String>> {
        self.dynamic_strings(DT_NEEDED)
    }

    /// The folders of its run path, and whether its dependencies inherit them.
    pub(crate) fn run_path(&self) -> Result<(Vec<String>, bool)> {
        let own = self.dynamic_strings(DT_RUNPATH)?;
        let is_inherited = own.is_empty();
        let lists = if is_inherited { self.dynamic_strings(DT_RPATH)? } else { own };
        Ok((lists.iter().flat_map(|it| it.split(':')).map(str::to_owned).collect(), is_inherited))
    }

    /// Each library that it needs a version of, with that version.
    pub(crate) fn needed_versions(&self) -> Result<Vec<(String, String)>> {
        let (endian, data) = (self.0.endian(), self.0.data());
        let mut found = Vec::new();
        let mut read = || {
            let Some((mut needs, link)) = self.sections().gnu_verneed(endian, data)? else {
                return Ok(());
            };
            let strings = self.sections().strings(endian, data, link)?;
            while let Some((need, mut versions)) = needs.next()? {
                while let Some(version) = versions.next()? {
                    let (library, name) =
                        (need.file(endian, strings)?, version.name(endian, strings)?);
                    found.push((text(library), text(name)));
                }
            }
            Ok(())
        };
        read().map_err(damaged).map(|()| found)
    }

    pub(crate) fn imports(&self, prefix: &str) -> bool {
        let mut imported = self.0.dynamic_symbols().filter(ObjectSymbol::is_undefined);
        imported.any(|it| it.name().is_ok_and(|name| name.starts_with(prefix)))
    }

    /// The rest of the name, and the bytes, of each symbol that starts with `prefix`, sorted.
    pub(crate) fn exports(&self, prefix: &str) -> Vec<(&'a str, &'a [u8])> {
        let exported = self.0.dynamic_symbols().filter_map(|symbol| {
            let name = symbol.name().ok()?.strip_prefix(prefix)?;
            let section = self.0.section_by_index(symbol.section_index()?).ok()?;
            Some((name, section.data_range(symbol.address(), symbol.size()).ok()??))
        });
        let mut exported: Vec<_> = exported.collect();
        exported.sort();
        exported
    }

    pub(crate) fn code(&self) -> impl Iterator<Item = &'a [u8]> {
        let sections = self.0.sections().filter(|it| it.kind() == SectionKind::Text);
        sections.filter_map(|it| it.data().ok())
    }

    pub(crate) fn has_device_code(&self) -> bool {
        self.0.section_by_name(".nv_fatbin").is_some()
    }
}
