//! Says what a file is, when it is not a library that this machine can load.

use object::LittleEndian as LE;
use object::elf::*;
use opdock_core::{Result, ensure, fail};

const MACHINES: [(u16, &str); 8] = [
    (EM_X86_64, "x86_64"),
    (EM_AARCH64, "aarch64"),
    (EM_RISCV, "riscv64"),
    (EM_PPC64, "powerpc64"),
    (EM_LOONGARCH, "loongarch64"),
    (EM_386, "x86"),
    (EM_ARM, "arm"),
    (EM_CUDA, "CUDA"),
];
const EM_CUDA: u16 = 190;

/// Ends each error about a file that may be whole a moment later.
pub(super) const UNFINISHED: &str = "it may still be being written or downloaded";

const OTHER_FORMATS: [(&[u8], &str); 9] = [
    (b"version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to fetch the library"),
    (b"\xcf\xfa\xed\xfe", "built for macOS (Mach-O), and this is Linux"),
    (b"\xca\xfe\xba\xbe", "built for macOS (a universal binary), and this is Linux"),
    (b"MZ", "built for Windows (PE), and this is Linux"),
    (b"\0asm", "a WebAssembly module, not a shared library"),
    (b"!<arch>", "a static archive, not a shared library; link it into the program"),
    (b"PK\x03\x04", "a zip archive or a wheel, not a shared library; unpack it first"),
    (b"\x1f\x8b", "compressed with gzip, not a shared library; unpack it first"),
    (b"<", "an HTML or XML page, not a shared library; its download may have failed"),
];

/// The ELF code of the processor that this program runs on.
pub(super) fn own_machine() -> u16 {
    MACHINES
        .iter()
        .find(|(_, name)| *name == std::env::consts::ARCH)
        .map_or(EM_NONE, |(code, _)| *code)
}

/// The header of a shared library for this machine, from the first bytes of its file.
pub(super) fn check_header(start: &[u8]) -> Result<&FileHeader64<LE>> {
    ensure!(!start.is_empty(), OSError, "the file is empty; {UNFINISHED}");
    // Some linkers write the header last.
    ensure!(
        start.iter().any(|byte| *byte != 0),
        OSError,
        "the file is incomplete: it starts with zeros; {UNFINISHED}"
    );
    if let Some((_, what)) = OTHER_FORMATS.iter().find(|(magic, _)| start.starts_with(magic)) {
        fail!(OSError, "it is {what}");
    }
    ensure!(
        start.starts_with(&ELFMAG) || ELFMAG.starts_with(start),
        OSError,
        "it is not a shared library: it has no ELF header"
    );
    let Ok((header, _)) = object::from_bytes::<FileHeader64<LE>>(start) else {
        fail!(OSError, "the file is truncated: it has only {} bytes; {UNFINISHED}", start.len());
    };
    let (ident, machine, ours) =
        (&header.e_ident, header.e_machine.get(LE), std::env::consts::ARCH);
    if machine != own_machine() || ident.class != ELFCLASS64 || ident.data != ELFDATA2LSB {
        let named =
            MACHINES.iter().find(|(code, _)| *code == machine).map(|(_, name)| (*name).to_owned());
        let theirs = named.unwrap_or_else(|| format!("ELF machine {machine}"));
        let width = if ident.class == ELFCLASS32 { "32-bit " } else { "" };
        fail!(
            OSError,
            "it is built for another architecture: {width}{theirs}, and this machine is {ours}"
        );
    }
    ensure!(
        [ELFOSABI_SYSV, ELFOSABI_GNU].contains(&ident.os_abi),
        OSError,
        "it is built for another operating system (ELF OS ABI {}), and this is Linux",
        ident.os_abi
    );
    match header.e_type.get(LE) {
        ET_DYN => Ok(header),
        ET_REL => {
            fail!(OSError, "it is an object file, not a shared library; link it with `-shared`")
        }
        _ => fail!(OSError, "it is a program, not a shared library"),
    }
}
