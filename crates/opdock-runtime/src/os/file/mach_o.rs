//! Mach-O, the format of macOS.

use super::kind::{self, processor_name};
use super::listing::{Listing, Section};
use super::{Format, Role, Source, Symbol, damaged};
use object::macho::*;
use object::read::macho::{LoadCommandData, MachHeader, Nlist, Section as _, Segment};
use object::{BigEndian as BE, LittleEndian as LE, StringTable, read};
use opdock_core::{Result, ensure, fail};

const PROCESSORS: [(u32, &str); 4] = [
    (CPU_TYPE_ARM64, "aarch64"),
    (CPU_TYPE_X86_64, "x86_64"),
    (CPU_TYPE_X86, "x86"),
    (CPU_TYPE_ARM, "arm"),
];

type Header = MachHeader64<LE>;

#[derive(Default)]
pub(in crate::os) struct MachO {
    listing: Listing,
    /// What `@rpath` stands for.
    pub(in crate::os) run_paths: Vec<Vec<u8>>,
}

fn bad_commands(_: read::Error) -> opdock_core::Error {
    damaged("load commands")
}

/// Where the part for one processor starts. A universal binary has several.
fn find_slice(source: &Source, architecture: &str) -> Result<u64> {
    fn among<T: read::macho::FatArch>(source: &Source, count: u32, ours: &str) -> Result<u64> {
        let slices = source.read::<T>(size_of::<FatHeader>() as u64, count.into())?;
        if slices.last().is_none_or(|slice| slice.file_range().1 == 0) {
            return Err(kind::ends_in_zeros());
        }
        for (offset, size) in slices.iter().map(T::file_range) {
            source.check_within(offset, size)?;
        }
        let name = |slice: &T| processor_name(&PROCESSORS, slice.cputype());
        let found = slices.iter().find(|slice| name(slice) == ours);
        found.map(|slice| slice.file_range().0).ok_or_else(|| {
            let theirs: Vec<String> = slices.iter().take(8).map(name).collect();
            kind::other_architecture(&theirs.join(" and "), ours)
        })
    }
    let header = source.read::<FatHeader>(0, 1)?[0];
    match header.magic.get(BE) {
        FAT_MAGIC => among::<FatArch32>(source, header.nfat_arch.get(BE), architecture),
        FAT_MAGIC_64 => among::<FatArch64>(source, header.nfat_arch.get(BE), architecture),
        _ => Ok(0),
    }
}

fn check_header(header: &Header, architecture: &str) -> Result<()> {
    if header.sizeofcmds(LE) == 0 {
        return Err(kind::ends_in_zeros());
    }
    ensure!(header.is_little_endian(), OSError, "{}", damaged("header"));
    let theirs = processor_name(&PROCESSORS, header.cputype(LE));
    if theirs != architecture {
        return Err(kind::other_architecture(&theirs, architecture));
    }
    match header.filetype(LE) {
        MH_DYLIB | MH_BUNDLE => Ok(()),
        MH_EXECUTE => Err(kind::program()),
        MH_OBJECT => {
            fail!(OSError, "it is an object file, not a shared library; link it with `-shared`")
        }
        other => fail!(OSError, "it is not a shared library: its Mach-O file type is {other}"),
    }
}

impl MachO {
    /// Records what one load command says, of the slice that starts at `base`.
    fn note(&mut self, command: LoadCommandData<'_, LE>, source: &Source, base: u64) -> Result<()> {
        if let Some((segment, sections)) = command.segment_64().map_err(bad_commands)? {
            let (offset, size) = segment.file_range(LE);
            source.check_within(base.saturating_add(offset), size)?;
            // The system's loader makes `__DATA_CONST` read-only once it has bound it.
            let is_writable =
                segment.initprot(LE) & VM_PROT_WRITE != 0 && segment.flags(LE) & SG_READ_ONLY == 0;
            for section in segment.sections(LE, sections).map_err(bad_commands)? {
                let (address, (offset, size)) =
                    (section.addr(LE), section.file_range(LE).unwrap_or_default());
                source.check_within(base + offset, size)?;
                self.listing.sections.push(Section {
                    addresses: address..address.saturating_add(section.size(LE)),
                    in_file: base + offset..base + offset + size,
                    is_writable,
                });
            }
        } else if let Some(needed) = command.dylib().map_err(bad_commands)? {
            let is_weak = command.cmd() == LC_LOAD_WEAK_DYLIB;
            let name = command.string(LE, needed.dylib.name).map_err(bad_commands)?;
            self.listing
                .add_library(name, if is_weak { Role::Optional } else { Role::Required })?;
        } else if command.cmd() == LC_RPATH {
            let path = command.data::<RpathCommand<LE>>().map_err(bad_commands)?.path;
            self.run_paths.push(command.string(LE, path).map_err(bad_commands)?.to_vec());
        } else if command.cmd() == LC_BUILD_VERSION {
            let version = command.data::<BuildVersionCommand<LE>>().map_err(bad_commands)?;
            let platform = version.platform.get(LE);
            ensure!(
                [PLATFORM_MACOS, PLATFORM_MACCATALYST].contains(&platform),
                OSError,
                "it is built for another operating system (Apple platform {platform}), and this is macOS"
            );
        } else if command.cmd() == LC_CODE_SIGNATURE {
            // The signature is written last.
            let signature = command.data::<LinkeditDataCommand<LE>>().map_err(bad_commands)?;
            if source.read::<u8>(base + u64::from(signature.dataoff.get(LE)), 4)? == [0; 4] {
                return Err(kind::ends_in_zeros());
            }
        }
        Ok(())
    }

    fn read_symbols(
        &mut self,
        table: &SymtabCommand<LE>,
        source: &Source,
        base: u64,
    ) -> Result<()> {
        let at = |offset: u32| base + u64::from(offset);
        let text = source.read::<u8>(at(table.stroff.get(LE)), table.strsize.get(LE).into())?;
        let mut symbols =
            source.read::<Nlist64<LE>>(at(table.symoff.get(LE)), table.nsyms.get(LE).into())?;
        if !symbols.is_empty() && text.iter().all(|byte| *byte == 0) {
            return Err(kind::ends_in_zeros());
        }
        symbols.retain(|symbol| !symbol.is_stab());
        let address = |symbol: &Nlist64<LE>| symbol.is_definition().then(|| symbol.n_value(LE));
        self.listing.boundaries = symbols.iter().filter_map(address).collect();
        self.listing.boundaries.sort_unstable();

        let names = StringTable::new(&*text, 0, text.len() as u64);
        for symbol in symbols.iter().filter(|symbol| symbol.n_type() & (N_EXT | N_PEXT) == N_EXT) {
            let name = symbol.name(LE, names).map_err(|_| damaged("symbol table"))?;
            // The compiler puts an underscore before each name, and `dlsym` finds no other.
            let Some(name) = name.strip_prefix(b"_") else { continue };
            if symbol.is_undefined() {
                let is_weak = symbol.n_desc(LE) & N_WEAK_REF != 0;
                let library = Some(symbol.library_ordinal(LE))
                    .filter(|ordinal| (1..=MAX_LIBRARY_ORDINAL).contains(ordinal))
                    .map(|ordinal| usize::from(ordinal) - 1);
                let role = if is_weak { Role::Optional } else { Role::Required };
                self.listing.import(name, role, library)?;
            } else {
                self.listing.export(name, address(symbol))?;
            }
        }
        Ok(())
    }
}

impl Format for MachO {
    fn read(source: &Source, architecture: &str) -> Result<Self> {
        kind::check_start(&source.start, "macOS")?;
        let base = find_slice(source, architecture)?;
        let header = source.read::<Header>(base, 1)?[0];
        check_header(&header, architecture)?;
        let size = size_of::<Header>() as u64 + u64::from(header.sizeofcmds(LE));
        let bytes = source.read::<u8>(base, size)?;
        // No load command ends in this many zeros, so the rest has not been written.
        if bytes.iter().rev().take(128).all(|byte| *byte == 0) {
            return Err(kind::ends_in_zeros());
        }
        let mut commands = header.load_commands(LE, &*bytes, 0).map_err(bad_commands)?;
        let (mut library, mut symbols) = (Self::default(), None);
        while let Some(command) = commands.next().map_err(bad_commands)? {
            library.note(command, source, base)?;
            symbols = symbols.or(command.symtab().map_err(bad_commands)?);
        }
        library.read_symbols(symbols.ok_or_else(|| damaged("symbol table"))?, source, base)?;
        Ok(library)
    }

    fn needed(&self) -> impl Iterator<Item = &[u8]> {
        self.listing.needed()
    }

    fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.listing.symbols()
    }
}
