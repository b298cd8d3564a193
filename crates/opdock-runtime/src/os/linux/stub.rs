//! Writes a shared library that has no code: only a name, needs, and symbols at fixed addresses.

use super::unnamed;
use crate::os::Binding;
use crate::os::file::elf::machine;
use object::elf::*;
use object::{LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice};
use opdock_core::Result;
use std::ffi::c_void;
use std::io::Write;

#[derive(Default)]
pub(super) struct Stub<'a> {
    /// Dynamic entries that hold text, such as `DT_SONAME` and `DT_NEEDED`.
    pub(super) texts: Vec<(u32, &'a [u8])>,
    pub(super) symbols: Vec<(&'a str, *mut c_void)>,
}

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
        let count = self.symbols.len() + 1;
        let (mut buckets, mut chains) = (vec![0; 4 * count + 1], vec![0; count]);
        for ((name, _), index) in self.symbols.iter().zip(1..) {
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
        let absolute = self.symbols.iter().map(|(name, address)| Sym64 {
            st_name: U32::new(LE, intern(name.as_bytes()) as u32),
            st_info: STB_GLOBAL << 4 | STT_FUNC,
            st_shndx: U16::new(LE, SHN_ABS),
            st_value: U64::new(LE, address.expose_provenance() as u64),
            ..Sym64::default()
        });
        let symbols: Vec<Sym64<LE>> = [Sym64::default()].into_iter().chain(absolute).collect();
        let mut dynamic: Vec<(u32, usize)> =
            self.texts.iter().map(|(tag, text)| (*tag, intern(text))).collect();
        let hashes = self.hash_table();

        let hashes_at = HEADERS_SIZE + size_of_val(&*symbols);
        let strings_at = hashes_at + size_of_val(&*hashes);
        let dynamic_at = (strings_at + strings.len()).next_multiple_of(8);
        dynamic.extend([
            (DT_SYMTAB, HEADERS_SIZE),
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
            bytes_of_slice(&symbols),
            bytes_of_slice(&hashes),
            &strings,
        ]
        .concat();
        bytes.resize(dynamic_at, 0);
        bytes.extend(bytes_of_slice(&dynamic));
        bytes
    }

    /// # Safety
    /// This runs the initialisers of what it needs. The caller holds the loader's lock.
    pub(super) unsafe fn load(&self, label: &str, binding: Binding) -> Result<()> {
        let mut file = unnamed::create(label)?;
        file.write_all(&self.to_bytes())?;
        // SAFETY: the caller's promise.
        unsafe { unnamed::load(&file, binding) }.map(drop)
    }
}
