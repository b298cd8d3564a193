//! Writes a shared library with no code: only a name, dependencies, and symbols at our addresses.

use super::unnamed;
use crate::os::Binding;
use crate::os::file::elf::machine;
use crate::os::unix::Handle;
use object::elf::*;
use object::{I64, LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice};
use opdock_core::Result;
use std::ffi::c_void;
use std::fs::File;
use std::io::Write;

#[derive(Default)]
pub(super) struct Stub<'a> {
    /// Dynamic entries that hold text, such as `DT_SONAME` and `DT_NEEDED`.
    pub(super) texts: Vec<(u32, Vec<u8>)>,
    pub(super) symbols: Vec<(&'a str, *mut c_void)>,
    /// Called when the stub is relocated, as the resolver of an indirect function.
    pub(super) resolver: Option<extern "C" fn() -> usize>,
    pub(super) initialiser: Option<extern "C" fn()>,
}

/// The relocation that stores a symbol's address.
const R_ADDRESS: u32 = if cfg!(target_arch = "x86_64") {
    R_X86_64_64
} else if cfg!(target_arch = "aarch64") {
    R_AARCH64_ABS64
} else if cfg!(target_arch = "powerpc64") {
    R_PPC64_ADDR64
} else {
    // LoongArch's has the same number.
    R_RISCV_64
};

const SEGMENTS: usize = 3;
const HEADERS_SIZE: usize =
    size_of::<FileHeader64<LE>>() + SEGMENTS * size_of::<ProgramHeader64<LE>>();

fn segment(kind: u32, offset: usize, size: usize, align: u64) -> ProgramHeader64<LE> {
    let (offset, size) = (U64::new(LE, offset as u64), U64::new(LE, size as u64));
    ProgramHeader64 {
        p_type: U32::new(LE, kind),
        p_flags: U32::new(LE, PF_R | PF_W),
        p_offset: offset,
        p_vaddr: offset,
        p_paddr: offset,
        p_filesz: size,
        p_memsz: size,
        p_align: U64::new(LE, align),
    }
}

fn file_header() -> FileHeader64<LE> {
    let (class, data, version) = (ELFCLASS64, ELFDATA2LSB, EV_CURRENT);
    FileHeader64 {
        e_ident: Ident {
            magic: ELFMAG,
            class,
            data,
            version,
            os_abi: ELFOSABI_SYSV,
            abi_version: 0,
            padding: [0; _],
        },
        e_type: U16::new(LE, ET_DYN),
        e_machine: U16::new(LE, machine(std::env::consts::ARCH)),
        e_version: U32::new(LE, version.into()),
        e_entry: U64::default(),
        e_phoff: U64::new(LE, size_of::<FileHeader64<LE>>() as u64),
        e_shoff: U64::default(),
        e_flags: U32::default(),
        e_ehsize: U16::new(LE, size_of::<FileHeader64<LE>>() as u16),
        e_phentsize: U16::new(LE, size_of::<ProgramHeader64<LE>>() as u16),
        e_phnum: U16::new(LE, SEGMENTS as u16),
        e_shentsize: U16::default(),
        e_shnum: U16::default(),
        e_shstrndx: U16::default(),
    }
}

impl Stub<'_> {
    fn hash_table(&self) -> Vec<u32> {
        let count = self.symbols.len() + 2;
        let (mut buckets, mut chains) = (vec![0; 4 * count + 1], vec![0; count]);
        for ((name, _), index) in self.symbols.iter().zip(2..) {
            let bucket = hash(name.as_bytes()) as usize % buckets.len();
            chains[index] = std::mem::replace(&mut buckets[bucket], index as u32);
        }
        [vec![buckets.len() as u32, count as u32], buckets, chains].concat()
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut strings = vec![0];
        let mut intern = |text: &[u8]| {
            strings.extend(text.iter().chain(&[0]));
            strings.len() - text.len() - 1
        };
        let absolute = |name, st_info, address: usize| Sym64 {
            st_name: U32::new(LE, name as u32),
            st_info,
            st_shndx: U16::new(LE, SHN_ABS),
            st_value: U64::new(LE, address as u64),
            ..Sym64::default()
        };
        let resolver = absolute(0, STT_GNU_IFUNC, self.resolver.map_or(0, |it| it as usize));
        let named = self.symbols.iter().map(|(name, address)| {
            absolute(
                intern(name.as_bytes()),
                STB_GLOBAL << 4 | STT_FUNC,
                address.expose_provenance(),
            )
        });
        let symbols: Vec<Sym64<LE>> =
            [Sym64::default(), resolver].into_iter().chain(named).collect();
        let mut dynamic: Vec<(u32, usize)> =
            self.texts.iter().map(|(tag, text)| (*tag, intern(text))).collect();
        let hashes = self.hash_table();

        // Two words come first: the initialiser, and a place for the resolver's answer.
        let words = [self.initialiser.map_or(0, |it| it as usize as u64), 0];
        let relocation = Rela64 {
            r_offset: U64::new(LE, HEADERS_SIZE as u64 + 8),
            r_info: Rela64::r_info(LE, false, 1, R_ADDRESS),
            r_addend: I64::default(),
        };
        let relocation_at = HEADERS_SIZE + size_of_val(&words);
        let symbols_at = relocation_at + size_of_val(&relocation);
        let hashes_at = symbols_at + size_of_val(&*symbols);
        let strings_at = hashes_at + size_of_val(&*hashes);
        let dynamic_at = (strings_at + strings.len()).next_multiple_of(8);
        if self.initialiser.is_some() {
            dynamic.extend([(DT_INIT_ARRAY, HEADERS_SIZE), (DT_INIT_ARRAYSZ, 8)]);
        }
        if self.resolver.is_some() {
            let size = size_of_val(&relocation);
            dynamic.extend([(DT_RELA, relocation_at), (DT_RELASZ, size), (DT_RELAENT, size)]);
        }
        dynamic.extend([
            (DT_SYMTAB, symbols_at),
            (DT_SYMENT, size_of::<Sym64<LE>>()),
            (DT_HASH, hashes_at),
        ]);
        dynamic.extend([(DT_STRTAB, strings_at), (DT_STRSZ, strings.len()), (DT_NULL, 0)]);
        let dynamic: Vec<u64> =
            dynamic.into_iter().flat_map(|(tag, value)| [tag.into(), value as u64]).collect();
        let segments: [_; SEGMENTS] = [
            segment(PT_LOAD, 0, dynamic_at + size_of_val(&*dynamic), 1 << 16),
            segment(PT_DYNAMIC, dynamic_at, size_of_val(&*dynamic), 8),
            // Without this, the loader makes the process's stack executable.
            segment(PT_GNU_STACK, 0, 0, 16),
        ];
        let header = file_header();
        let mut bytes = [
            bytes_of(&header),
            bytes_of_slice(&segments),
            bytes_of_slice(&words),
            bytes_of(&relocation),
            bytes_of_slice(&symbols),
            bytes_of_slice(&hashes),
            &strings,
        ]
        .concat();
        bytes.resize(dynamic_at, 0);
        bytes.extend(bytes_of_slice(&dynamic));
        bytes
    }

    pub(super) fn write(&self, label: &str) -> Result<File> {
        let mut file = unnamed::unnamed_file(label)?;
        file.write_all(&self.to_bytes())?;
        Ok(file)
    }

    /// Loads it for good, and makes its symbols global. The caller holds the loader's lock.
    ///
    /// # Safety
    /// It has no dependency, and each address is what importers of its name expect.
    pub(super) unsafe fn install(&self, label: &str) -> Result<()> {
        let door = unnamed::Door::open_to(&self.write(label)?)?;
        // SAFETY: the stub has no dependency, so the only code that could run is our own.
        unsafe { Handle::open(&door.name, Binding { global: true, ..Binding::default() }) }
            .map(drop)
    }
}
