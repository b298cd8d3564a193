//! Each system's reader, on files that Clang and LLD make for that system.

use super::elf::Elf;
use super::mach_o::MachO;
use super::pe::Pe;
use super::{Format, Source, pe_stub};
use opdock_core::Result;
use opdock_testkit::{TempDir, assert_fails, has_program, repo, run, scratch};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::process::Command;

struct Target {
    triple: &'static str,
    architecture: &'static str,
    /// The file of the dependency, and what gets linked for it.
    dependency: [&'static str; 2],
    flags: &'static [&'static str],
    as_program: &'static [&'static str],
}

const LINUX: Target = Target {
    triple: "aarch64-linux-gnu",
    architecture: "aarch64",
    dependency: ["libsupport.so"; 2],
    flags: &["-fPIC"],
    as_program: &["-Wl,-e,main"],
};
const MACOS: Target = Target {
    triple: "arm64-apple-macos11",
    architecture: "aarch64",
    dependency: ["libsupport.dylib"; 2],
    flags: &["-mlinker-version=600", "-Wl,-rpath,@loader_path/lib,-undefined,dynamic_lookup"],
    as_program: &["-mlinker-version=600", "-Wl,-undefined,dynamic_lookup"],
};
const INTEL_MACOS: Target =
    Target { triple: "x86_64-apple-macos11", architecture: "x86_64", ..MACOS };
const WINDOWS: Target = Target {
    triple: "x86_64-pc-windows-msvc",
    architecture: "x86_64",
    dependency: ["support.dll", "support.lib"],
    flags: &["-Wl,-noentry"],
    as_program: &["-Wl,-entry:main"],
};

struct Folder(TempDir);

impl Folder {
    fn new() -> Option<Self> {
        (has_program("clang") && has_program("ld.lld")).then(|| Self(scratch()))
    }

    fn link(&self, target: &Target, output: &str, flags: &[&str]) -> Vec<u8> {
        let mut clang = Command::new("clang");
        clang.current_dir(&self.0).args(["-target", target.triple, "-fuse-ld=lld", "-nostdlib"]);
        clang.arg("-fvisibility=hidden").arg(repo("tests/fixtures/loading/portable.c"));
        run(clang.args(flags).args(["-o", output]));
        std::fs::read(self.0.path().join(output)).unwrap()
    }

    fn library(&self, target: &Target) -> Vec<u8> {
        let [file, linked] = target.dependency;
        self.link(target, file, &[target.flags, &["-shared", "-DDEPENDENCY"]].concat());
        self.link(target, "plugin.dll", &[target.flags, &["-shared", linked]].concat())
    }

    fn read<F: Format>(&self, bytes: &[u8], architecture: &str) -> Result<(F, Source)> {
        let path = self.0.path().join("subject");
        // A file system may flush a file that is overwritten.
        _ = std::fs::remove_file(&path);
        std::fs::write(&path, bytes).unwrap();
        let source = Source::open(&path)?;
        Ok((F::read(&source, architecture)?, source))
    }

    fn check_contents<F: Format>(&self, bytes: &[u8], target: &Target) -> F {
        let (tables, source) = self.read::<F>(bytes, target.architecture).unwrap();
        let find = |name: &str| tables.symbols().find(|symbol| symbol.name == name.as_bytes());
        assert_eq!(tables.needed().collect::<Vec<_>>(), [target.dependency[0].as_bytes()]);
        let (import, function) = (find("support_version"), find("__tvm_ffi_version").unwrap());
        assert!(import.unwrap().is_required());
        assert!(import.unwrap().library.is_none_or(|it| it == target.dependency[0].as_bytes()));
        assert!(function.is_defined() && !function.may_be_slot());
        assert!(find("not_exported").is_none());
        assert!(find("__TVMFFIFunctionCall").unwrap().may_be_slot());
        assert!(!find("__TVMConstant").unwrap().may_be_slot());
        let manifest = find("__opdock_manifest").unwrap();
        let text = source.read::<u8>(manifest.offset.unwrap(), manifest.size as u64).unwrap();
        assert!(text.starts_with(b"format = 1\0") && text.len() <= 16, "{}", text.escape_ascii());
        tables
    }

    /// A download may stop anywhere, in a file that has its full size already or not.
    fn check_parts<F: Format>(&self, whole: &[u8], architecture: &str, unchecked_end: usize) {
        for length in (0..whole.len()).filter(|at| *at < 256 || at % 29 == 0) {
            let padded = [&whole[..length], &vec![0; whole.len() - length]].concat();
            let outcome = |bytes| self.read::<F>(bytes, architecture).map(drop);
            assert_fails(outcome(&whole[..length]), &["may still be being written"]);
            if length < whole.len() - unchecked_end {
                assert!(outcome(&padded).is_err(), "{length} of {} bytes passed", whole.len());
            }
        }
    }

    /// Whatever is accepted describes only bytes that the file has.
    fn check_damage<F: Format>(&self, whole: &[u8], architecture: &str) {
        let places: Vec<usize> = (0..whole.len()).filter(|at| whole[*at] != 0).collect();
        let accepted = (0..2000_u64).filter(|case| {
            let random = BuildHasherDefault::<DefaultHasher>::default().hash_one(case) as usize;
            let mut bytes = whole.to_vec();
            let damage = [vec![(random >> 32) as u8], vec![0xff; 4], vec![0xff; 8], vec![0; 4]];
            let place = bytes[places[random % places.len()]..].iter_mut();
            place.zip(&damage[random >> 62]).for_each(|(byte, new)| *byte = *new);
            let Ok((tables, source)) = self.read::<F>(&bytes, architecture) else { return false };
            for symbol in tables.symbols() {
                symbol.offset.inspect(|at| source.check_within(*at, symbol.size as u64).unwrap());
            }
            true
        });
        assert!((1..2000).contains(&accepted.count()));
    }

    fn check_all<F: Format>(&self, target: &Target, unchecked_end: usize) -> F {
        let (whole, architecture) = (self.library(target), target.architecture);
        assert_fails(self.read::<F>(&whole, "riscv64"), &["another architecture", architecture]);
        let program = self.link(
            target,
            "program.exe",
            &[target.as_program, &[target.dependency[1]]].concat(),
        );
        assert_fails(self.read::<F>(&program, architecture), &["a program"]);
        self.check_parts::<F>(&whole, architecture, unchecked_end);
        self.check_damage::<F>(&whole, architecture);
        self.check_contents(&whole, target)
    }
}

#[test]
fn elf_files_are_read_and_checked() {
    let Some(folder) = Folder::new() else { return };
    folder.check_all::<Elf>(&LINUX, 64);
}

#[test]
fn mach_o_files_are_read_and_checked() {
    let Some(folder) = Folder::new() else { return };
    assert_eq!(folder.check_all::<MachO>(&MACOS, 600).run_paths, [b"@loader_path/lib"]);
    let for_phones = folder.library(&Target { triple: "arm64-apple-ios14", ..MACOS });
    assert_fails(folder.read::<MachO>(&for_phones, "aarch64"), &["another operating system"]);
}

#[test]
fn pe_files_are_read_and_checked() {
    let Some(folder) = Folder::new() else { return };
    folder.check_all::<Pe>(&WINDOWS, 512);
}

#[test]
fn a_universal_binary_gives_the_part_for_this_processor() {
    use object::macho::{CPU_TYPE_ARM64, CPU_TYPE_X86_64, FAT_MAGIC};
    const SPACING: u32 = 1 << 17;
    let Some(folder) = Folder::new() else { return };
    let (mut header, mut whole) = (vec![FAT_MAGIC, 2], Vec::new());
    for (target, code, at) in [(&INTEL_MACOS, CPU_TYPE_X86_64, 1), (&MACOS, CPU_TYPE_ARM64, 2)] {
        let part = folder.library(target);
        header.extend([code, 0, at * SPACING, part.len() as u32, SPACING.ilog2()]);
        whole.resize((at * SPACING) as usize, 0);
        whole.extend(part);
    }
    whole.splice(..4 * header.len(), header.into_iter().flat_map(u32::to_be_bytes));
    folder.check_contents::<MachO>(&whole, &INTEL_MACOS);
    folder.check_contents::<MachO>(&whole, &MACOS);
    assert_fails(folder.read::<MachO>(&whole, "riscv64"), &["x86_64 and aarch64"]);
    assert_fails(folder.read::<MachO>(&whole[..whole.len() - 1], "x86_64"), &["truncated"]);
}

#[test]
fn each_system_names_the_libraries_of_the_others() {
    let Some(folder) = Folder::new() else { return };
    let [elf, mach_o, pe] = [LINUX, MACOS, WINDOWS].map(|target| folder.library(&target));
    assert_fails(folder.read::<Pe>(&elf, "aarch64"), &["for Linux (ELF), and this is Windows"]);
    assert_fails(
        folder.read::<Elf>(&mach_o, "aarch64"),
        &["for macOS (Mach-O), and this is Linux"],
    );
    assert_fails(folder.read::<MachO>(&pe, "x86_64"), &["for Windows (PE), and this is macOS"]);
}

#[test]
fn the_stand_in_for_windows_exports_a_jump_to_each_function() {
    let functions = [("second", 0x2222_usize), ("first", 0x1111_0000_0000)];
    let addresses = functions.map(|(name, at)| (name, std::ptr::without_provenance_mut(at)));
    let bytes = pe_stub::write("tvm_ffi.dll", "x86_64", addresses.to_vec());
    let (tables, source) = Folder(scratch()).read::<Pe>(&bytes, "x86_64").unwrap();
    let jumps = tables.symbols().map(|symbol| {
        let target = source.read::<u8>(symbol.offset.unwrap() + 8, 8).unwrap();
        (str::from_utf8(symbol.name).unwrap(), usize::from_le_bytes(target.try_into().unwrap()))
    });
    assert_eq!(jumps.collect::<Vec<_>>(), [functions[1], functions[0]]);
}
