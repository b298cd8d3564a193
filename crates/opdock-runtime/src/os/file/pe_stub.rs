//! Writes a DLL whose exports only jump to fixed addresses.

use super::pe::PROCESSORS;
use object::pe::*;
use object::{LittleEndian as LE, Pod, U32, bytes_of, bytes_of_slice};
use std::ffi::c_void;

/// The size of the headers, and so the offset and the address of the one section.
const PAGE: u32 = 4096;
/// Eight bytes of code, and the address that they jump to.
const JUMP_BYTES: u32 = 16;

/// The bytes of a `T` that starts as zeros and is then filled in by `set`.
fn filled<T: Pod>(set: impl FnOnce(&mut T)) -> Vec<u8> {
    let mut bytes = vec![0; size_of::<T>()];
    _ = object::from_bytes_mut(&mut bytes).map(|(value, _)| set(value));
    bytes
}

fn jump(machine: u16, target: *mut c_void) -> Vec<u8> {
    let code = match machine {
        // ldr x16, +8; br x16
        IMAGE_FILE_MACHINE_ARM64 => [0x50, 0, 0, 0x58, 0, 0x02, 0x1f, 0xd6],
        // jmp [rip + 2]
        _ => [0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc],
    };
    [code, (target.expose_provenance() as u64).to_le_bytes()].concat()
}

/// The export table at the address `start`, for jumps that begin at `PAGE`. `names` are sorted.
fn export_table(library: &str, names: &[&str], start: u32) -> Vec<u8> {
    let count = names.len() as u32;
    let addresses_at = start + size_of::<ImageExportDirectory>() as u32;
    let (names_at, indices_at, text_at) =
        (addresses_at + 4 * count, addresses_at + 8 * count, addresses_at + 10 * count);
    let mut text = Vec::new();
    let mut intern = |name: &str| {
        let at = text_at + text.len() as u32;
        text.extend(name.bytes().chain([0]));
        at
    };
    let directory = filled(|directory: &mut ImageExportDirectory| {
        directory.name.set(LE, intern(library));
        directory.base.set(LE, 1);
        directory.number_of_functions.set(LE, count);
        directory.number_of_names.set(LE, count);
        directory.address_of_functions.set(LE, addresses_at);
        directory.address_of_names.set(LE, names_at);
        directory.address_of_name_ordinals.set(LE, indices_at);
    });
    let addresses: Vec<u32> = (0..count).map(|at| PAGE + at * JUMP_BYTES).collect();
    let names: Vec<u32> = names.iter().map(|name| intern(name)).collect();
    let indices: Vec<u16> = (0..count as u16).collect();
    let lists = [bytes_of_slice(&addresses), bytes_of_slice(&names), bytes_of_slice(&indices)];
    [directory, lists.concat(), text].concat()
}

fn headers(machine: u16, exports: ImageDataDirectory, section_size: u32) -> Vec<u8> {
    type Directories = [ImageDataDirectory; IMAGE_NUMBEROF_DIRECTORY_ENTRIES];
    let dos = filled(|dos: &mut ImageDosHeader| {
        dos.e_magic.set(LE, IMAGE_DOS_SIGNATURE);
        dos.e_lfanew.set(LE, size_of::<ImageDosHeader>() as u32);
    });
    let main = filled(|main: &mut ImageNtHeaders64| {
        let (file, image) = (&mut main.file_header, &mut main.optional_header);
        main.signature.set(LE, IMAGE_NT_SIGNATURE);
        file.machine.set(LE, machine);
        file.number_of_sections.set(LE, 1);
        let rest = size_of::<ImageOptionalHeader64>() + size_of::<Directories>();
        file.size_of_optional_header.set(LE, rest as u16);
        let kind = IMAGE_FILE_EXECUTABLE_IMAGE | IMAGE_FILE_LARGE_ADDRESS_AWARE | IMAGE_FILE_DLL;
        file.characteristics.set(LE, kind);
        image.magic.set(LE, IMAGE_NT_OPTIONAL_HDR64_MAGIC);
        image.size_of_code.set(LE, section_size);
        image.base_of_code.set(LE, PAGE);
        image.image_base.set(LE, 0x1_8000_0000);
        image.section_alignment.set(LE, PAGE);
        image.file_alignment.set(LE, PAGE);
        image.major_operating_system_version.set(LE, 6);
        image.major_subsystem_version.set(LE, 6);
        image.minor_subsystem_version.set(LE, 2);
        image.size_of_image.set(LE, PAGE + section_size);
        image.size_of_headers.set(LE, PAGE);
        image.subsystem.set(LE, IMAGE_SUBSYSTEM_WINDOWS_GUI);
        let features = IMAGE_DLLCHARACTERISTICS_DYNAMIC_BASE
            | IMAGE_DLLCHARACTERISTICS_HIGH_ENTROPY_VA
            | IMAGE_DLLCHARACTERISTICS_NX_COMPAT;
        image.dll_characteristics.set(LE, features);
        image.number_of_rva_and_sizes.set(LE, IMAGE_NUMBEROF_DIRECTORY_ENTRIES as u32);
    });
    let mut directories = bytes_of(&exports).to_vec();
    directories.resize(size_of::<Directories>(), 0);
    let section = filled(|section: &mut ImageSectionHeader| {
        section.name = *b".text\0\0\0";
        section.virtual_address.set(LE, PAGE);
        section.virtual_size.set(LE, section_size);
        section.pointer_to_raw_data.set(LE, PAGE);
        section.size_of_raw_data.set(LE, section_size);
        let access = IMAGE_SCN_CNT_CODE | IMAGE_SCN_MEM_READ | IMAGE_SCN_MEM_EXECUTE;
        section.characteristics.set(LE, access);
    });
    [dos, main, directories, section].concat()
}

/// The file of a DLL called `library`.
pub(in crate::os) fn write(
    library: &str,
    architecture: &str,
    mut functions: Vec<(&str, *mut c_void)>,
) -> Vec<u8> {
    let machine = PROCESSORS.iter().find(|(_, name)| *name == architecture).map_or(0, |it| it.0);
    // The system's loader finds a name by bisection.
    functions.sort_unstable();
    let mut section: Vec<u8> =
        functions.iter().flat_map(|(_, target)| jump(machine, *target)).collect();
    let names: Vec<&str> = functions.iter().map(|(name, _)| *name).collect();
    let table_at = PAGE + section.len() as u32;
    let table = export_table(library, &names, table_at);
    let exports = ImageDataDirectory {
        virtual_address: U32::new(LE, table_at),
        size: U32::new(LE, table.len() as u32),
    };
    section.extend(table);
    section.resize(section.len().next_multiple_of(PAGE as usize), 0);
    let mut bytes = headers(machine, exports, section.len() as u32);
    bytes.resize(PAGE as usize, 0);
    [bytes, section].concat()
}
