//! PE, the format of Windows.

use super::kind::{self, processor_name};
use super::listing::{Listing, Section};
use super::{Format, Role, Source, Symbol, damaged};
use object::pe::*;
use object::read::pe::{DataDirectories, ImageNtHeaders, Import, SectionTable};
use object::{LittleEndian as LE, read};
use opdock_core::{Result, ensure};

pub(super) const PROCESSORS: [(u16, &str); 4] = [
    (IMAGE_FILE_MACHINE_AMD64, "x86_64"),
    (IMAGE_FILE_MACHINE_ARM64, "aarch64"),
    (IMAGE_FILE_MACHINE_I386, "x86"),
    (IMAGE_FILE_MACHINE_ARMNT, "arm"),
];

pub(in crate::os) struct Pe(Listing);

/// A file whose headers have been checked.
struct Parts<'a> {
    bytes: &'a [u8],
    directories: DataDirectories<'a>,
    sections: SectionTable<'a>,
}

/// Checks the headers, and returns the offset of the NT headers.
fn check_headers(source: &Source, architecture: &str) -> Result<u64> {
    let start = u64::from(source.read::<ImageDosHeader>(0, 1)?[0].nt_headers_offset());
    let headers = source.read::<ImageNtHeaders64>(start, 1)?[0];
    let header = headers.file_header;
    if start == 0 || header.characteristics.get(LE) == 0 {
        return Err(kind::ends_in_zeros());
    }
    ensure!(
        headers.signature() == IMAGE_NT_SIGNATURE,
        OSError,
        "it is not a shared library: it has no PE header"
    );
    let theirs = processor_name(&PROCESSORS, header.machine.get(LE));
    if theirs != architecture {
        return Err(kind::other_architecture(&theirs, architecture));
    }
    if header.characteristics.get(LE) & IMAGE_FILE_DLL == 0 {
        return Err(kind::program());
    }
    let table = start + 24 + u64::from(header.size_of_optional_header.get(LE));
    let sections =
        source.read::<ImageSectionHeader>(table, header.number_of_sections.get(LE).into())?;
    if sections.last().is_some_and(|last| last.characteristics.get(LE) == 0) {
        return Err(kind::ends_in_zeros());
    }
    for section in sections {
        let (offset, size) = (section.pointer_to_raw_data, section.size_of_raw_data);
        source.check_within(offset.get(LE).into(), size.get(LE).into())?;
    }
    Ok(start)
}

impl<'a> Parts<'a> {
    fn new(bytes: &'a [u8], mut at: u64) -> read::Result<Self> {
        let (headers, directories) = ImageNtHeaders64::parse(bytes, &mut at)?;
        Ok(Self { bytes, directories, sections: headers.sections(bytes, at)? })
    }

    /// Whether a table is still zeros. Linkers write tables after the code, and relocations last.
    fn has_blank_table(&self) -> bool {
        [IMAGE_DIRECTORY_ENTRY_EXPORT, IMAGE_DIRECTORY_ENTRY_BASERELOC]
            .into_iter()
            .filter_map(|table| self.directories.get(table)?.data(self.bytes, &self.sections).ok())
            .any(|table| !table.is_empty() && table.iter().all(|byte| *byte == 0))
    }

    fn list_sections(&self, listing: &mut Listing) {
        let range = |(start, size): (u32, u32)| start.into()..u64::from(start) + u64::from(size);
        listing.sections.extend(self.sections.iter().map(|section| Section {
            addresses: range(section.pe_address_range()),
            in_file: range(section.pe_file_range()),
            is_writable: section.characteristics.get(LE) & IMAGE_SCN_MEM_WRITE != 0,
        }));
    }

    fn list_exports(&self, listing: &mut Listing) -> Result<()> {
        let bad = |_| damaged("export table");
        let table = self.directories.export_table(self.bytes, &self.sections).map_err(bad)?;
        let Some(table) = table else { return Ok(()) };
        listing.boundaries = table.addresses().iter().map(|at| at.get(LE).into()).collect();
        listing.boundaries.sort_unstable();
        for (name, index) in table.name_iter() {
            let address = table.address_by_index(index.into()).map_err(bad)?;
            let address = (!table.is_forward(address)).then_some(address.into());
            listing.export(table.name_from_pointer(name).map_err(bad)?, address)?;
        }
        Ok(())
    }

    /// Delay-loaded imports and imports by ordinal are not listed.
    fn list_imports(&self, listing: &mut Listing) -> Result<()> {
        let bad = |_| damaged("import table");
        let table = self.directories.import_table(self.bytes, &self.sections).map_err(bad)?;
        let Some(table) = table else { return Ok(()) };
        let mut libraries = table.descriptors().map_err(bad)?;
        while let Some(library) = libraries.next().map_err(bad)? {
            let name = table.name(library.name.get(LE)).map_err(bad)?;
            let position = listing.add_library(name, Role::Required)?;
            let list = match library.original_first_thunk.get(LE) {
                0 => library.first_thunk.get(LE),
                list => list,
            };
            let mut imports = table.thunks(list).map_err(bad)?;
            while let Some(import) = imports.next::<ImageNtHeaders64>().map_err(bad)? {
                if let Import::Name(_, name) =
                    table.import::<ImageNtHeaders64>(import).map_err(bad)?
                {
                    listing.import(name, Role::Required, Some(position))?;
                }
            }
        }
        Ok(())
    }
}

impl Format for Pe {
    fn read(source: &Source, architecture: &str) -> Result<Self> {
        kind::check_start(&source.start, "Windows")?;
        let headers = check_headers(source, architecture)?;
        // The tables lie among the constants, which may be huge, so the file is mapped.
        // SAFETY: Windows lets nobody write a file that `open_file` holds, or shrink a mapped one.
        let bytes = unsafe { source.map(0, source.metadata.len() as usize) }?;
        let parts = Parts::new(&bytes, headers).map_err(|_| damaged("header"))?;
        if parts.has_blank_table() {
            return Err(kind::ends_in_zeros());
        }
        let mut listing = Listing::default();
        parts.list_sections(&mut listing);
        parts.list_exports(&mut listing)?;
        parts.list_imports(&mut listing)?;
        Ok(Self(listing))
    }

    fn needed(&self) -> impl Iterator<Item = &[u8]> {
        self.0.needed()
    }

    fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.0.symbols()
    }
}
