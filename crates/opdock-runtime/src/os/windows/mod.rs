//! Windows.

mod dependencies;
mod image;

pub(crate) use super::plain::{
    Mapping, borrowed_symbols, can_copy, check_room, find_own_dependency, loaded_as,
    loaded_provides, must_copy, unnamed_file,
};
pub(crate) use dependencies::{
    SEARCH_ADVICE, find_dependency, host_provides, inherited_folders, provide_abi,
};
pub(crate) use image::{Image, bytes_in_segment_from};
pub(super) use image::{loads_in_place, preload};

use super::file::unfinished;
use opdock_core::Result;
use std::fs::{File, Metadata};
use std::io::Write;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::Path;
use windows_sys::Win32::Foundation::ERROR_SHARING_VIOLATION;
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_FLAG_BACKUP_SEMANTICS, FILE_SHARE_DELETE, FILE_SHARE_READ,
    GetFileInformationByHandle,
};

pub(crate) const HAS_LAZY_BINDING: bool = false;

/// The volume and the file index, which are the same by any path to the file.
pub(crate) fn file_identity(file: &File, _: &Metadata) -> Result<(u64, u64)> {
    let mut facts = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the handle is open, and `facts` is a place for the result.
    if unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut facts) } == 0 {
        return Err(std::io::Error::last_os_error().into());
    }
    let index = u64::from(facts.nFileIndexHigh) << 32 | u64::from(facts.nFileIndexLow);
    Ok((facts.dwVolumeSerialNumber.into(), index))
}

/// A constant: Windows has no ctime, since a program can set each of a file's times.
pub(crate) fn change_time(_: &Metadata) -> (i64, i64) {
    (0, 0)
}

/// Opens anything for reading, a folder too. Nobody can write it meanwhile, and a file that is
/// being written is refused.
pub(crate) fn open_file(path: &Path) -> Result<File> {
    let opened = File::options()
        .read(true)
        .share_mode(FILE_SHARE_READ | FILE_SHARE_DELETE)
        .custom_flags(FILE_FLAG_BACKUP_SEMANTICS)
        .open(path);
    opened.map_err(|error| match error.raw_os_error() {
        Some(code) if code as u32 == ERROR_SHARING_VIOLATION => {
            unfinished("another program has it open for writing")
        }
        _ => error.into(),
    })
}

/// There is no `fork`.
pub(crate) fn around_fork(_: extern "C" fn(), _: extern "C" fn(), _: extern "C" fn()) {}

pub(crate) fn write_to_stderr(text: &str) {
    _ = std::io::stderr().write_all(text.as_bytes());
}
