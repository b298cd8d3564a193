//! Finds the libraries that a library needs, in the order in which the system's loader looks.

use super::image::{loaded_as, loader_name};
use super::shim::RUNTIME_NAME;
use crate::os::file::elf::machine;
use crate::os::unix::{Handle, global_symbol};
use crate::os::{LibraryFile, Place, Symbol};
use object::elf::{DT_RPATH, DT_RUNPATH};
use opdock_core::{Result, ensure};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub(crate) const SEARCH_ADVICE: &str =
    "put each missing library in a folder of the run path or of LD_LIBRARY_PATH, or load it first";

/// Whether the program, or a library with global symbols, defines `symbol`.
pub(crate) fn host_provides(symbol: Symbol<'_>) -> bool {
    global_symbol(symbol.name).is_some()
}

/// Whether a loaded library has a symbol, or one that it needs does.
pub(crate) fn loaded_provides(library: &Path, symbol: Symbol<'_>) -> bool {
    let find = |handle: &Handle| handle.symbol(symbol.name);
    Handle::if_loaded(library.as_os_str().as_bytes(), libc::RTLD_LOCAL, find).flatten().is_some()
}

/// `text` with the library's folder in place of `$ORIGIN`.
pub(super) fn expand(text: &[u8], library: &LibraryFile) -> Vec<u8> {
    let origin = library.folder().as_os_str().as_bytes();
    let mut parts = text.split(|byte| *byte == b'$');
    let mut expanded = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        match part.strip_prefix(b"ORIGIN").or_else(|| part.strip_prefix(b"{ORIGIN}")) {
            Some(rest) => expanded.extend([origin, rest].concat()),
            None => expanded.extend([b"$", part].concat()),
        }
    }
    expanded
}

fn folders(library: &LibraryFile, tag: u32) -> Vec<PathBuf> {
    let entries = library
        .tables
        .strings_of(tag)
        .filter(|list| !list.is_empty())
        .flat_map(|list| list.split(|byte| *byte == b':'));
    entries.map(|entry| OsStr::from_bytes(&expand(entry, library)).into()).collect()
}

fn system_folders() -> Vec<PathBuf> {
    let listed = std::fs::read_dir("/etc/ld.so.conf.d")
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let text: Vec<String> = listed
        .chain(["/etc/ld.so.conf".into()])
        .filter_map(|path| std::fs::read_to_string(path).ok())
        .collect();
    let configured = text
        .iter()
        .flat_map(|text| text.lines())
        .map(str::trim)
        .filter(|line| line.starts_with('/'));
    configured.chain(["/lib64", "/usr/lib64", "/lib", "/usr/lib"]).map(PathBuf::from).collect()
}

/// The loader passes over a library for another processor, and goes on looking.
fn is_candidate(path: &Path) -> bool {
    let mut start = [0; 20];
    let read = crate::os::open_file(path).and_then(|file| Ok(file.read_at(&mut start, 0)?));
    read.is_ok_and(|count| {
        count < 20
            || !start.starts_with(b"\x7fELF")
            || start[18..] == machine(std::env::consts::ARCH).to_le_bytes()
    })
}

/// The folders that `library` adds for all that it needs, directly or not.
pub(crate) fn inherited_folders(library: &LibraryFile, _is_first: bool) -> Vec<PathBuf> {
    folders(library, DT_RPATH)
}

/// Where the loader finds `name` before it tries the system's folders.
fn search(name: &[u8], library: &LibraryFile, inherited: &[PathBuf]) -> Option<PathBuf> {
    let name = PathBuf::from(OsStr::from_bytes(&expand(name, library)));
    let runpath = folders(library, DT_RUNPATH);
    let rpath = if runpath.is_empty() { inherited } else { &[] };
    let from_user = std::env::var_os("LD_LIBRARY_PATH").filter(|list| !list.is_empty());
    let from_user = from_user
        .iter()
        .flat_map(std::env::split_paths)
        .filter_map(|folder| std::path::absolute(Path::new(".").join(folder)).ok());
    let folders = rpath.iter().cloned().chain(from_user).chain(runpath);
    match name.components().count() {
        1 => folders.map(|folder| folder.join(&name)).find(|path| is_candidate(path)),
        _ => Some(name).filter(|path| is_candidate(path)),
    }
}

/// `inherited` holds the `RPATH` folders of `library` and of those that led to it.
pub(crate) fn find_dependency(
    name: &[u8],
    library: &LibraryFile,
    inherited: &[PathBuf],
) -> Result<Place> {
    if name == RUNTIME_NAME.as_bytes() {
        return Ok(Place::Provided(None));
    }
    if let Some(path) = Handle::if_loaded(&expand(name, library), libc::RTLD_LOCAL, loader_name) {
        return Ok(Place::Provided(Some(path)));
    }
    let in_system = || {
        let folders = system_folders().into_iter().filter(|_| !name.contains(&b'/'));
        folders.map(|folder| folder.join(OsStr::from_bytes(name))).find(|path| is_candidate(path))
    };
    let Some(path) = search(name, library, inherited).or_else(in_system) else {
        return Ok(Place::Missing);
    };
    ensure!(
        path.is_absolute(),
        OSError,
        "it would load `{}` from the working folder, which was not asked for: link it with a run path that starts with $ORIGIN",
        path.display()
    );
    Ok(loaded_as(&path).map_or(Place::File(path), |name| Place::Provided(Some(name))))
}

/// Where the run path or `LD_LIBRARY_PATH` finds a dependency, unless that is a runtime library.
pub(crate) fn find_own_dependency(
    name: &[u8],
    library: &LibraryFile,
    inherited: &[PathBuf],
) -> Option<PathBuf> {
    if crate::os::is_runtime(&String::from_utf8_lossy(name)) {
        return None;
    }
    search(name, library, inherited).filter(|path| path.is_absolute())
}
