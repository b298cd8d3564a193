//! Finds the libraries that a library needs, in the order in which the system's loader looks.

use super::image::link_map;
use super::shim::RUNTIME_NAME;
use super::stub::Stub;
use crate::os::file::elf::machine;
use crate::os::unix::{Handle, global_symbol};
use crate::os::{Binding, Dependency, LibraryFile, Place, Symbol};
use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};
use opdock_core::{Result, ensure};
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(crate) const SEARCH_ADVICE: &str =
    "put each missing library in a folder of the run path or of LD_LIBRARY_PATH, or load it first";

/// Whether the process has a symbol for a library, whatever else that library needs.
pub(crate) fn host_provides(symbol: Symbol<'_>) -> bool {
    global_symbol(symbol.name).is_some()
}

/// `text` with the library's folder in place of `$ORIGIN`.
fn expand(text: &[u8], library: &LibraryFile) -> Vec<u8> {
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
    let read = super::open_file(path).and_then(|mut file| Ok(file.read(&mut start)?));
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

/// `inherited` holds the `RPATH` folders of `library` and of those that led to it.
pub(crate) fn find_dependency(
    name: &[u8],
    library: &LibraryFile,
    inherited: &[PathBuf],
) -> Result<Place> {
    if name == RUNTIME_NAME.as_bytes() {
        return Ok(Place::Provided(None));
    }
    if let Some((_, path)) = Handle::if_loaded(name, libc::RTLD_LOCAL, link_map) {
        return Ok(Place::Provided(Some(path)));
    }
    let name = PathBuf::from(OsStr::from_bytes(&expand(name, library)));
    let runpath = folders(library, DT_RUNPATH);
    let rpath = if runpath.is_empty() { inherited } else { &[] };
    let from_user = std::env::var_os("LD_LIBRARY_PATH").filter(|list| !list.is_empty());
    let from_user = from_user
        .iter()
        .flat_map(std::env::split_paths)
        .filter_map(|folder| std::path::absolute(Path::new(".").join(folder)).ok());
    let folders = rpath
        .iter()
        .cloned()
        .chain(from_user)
        .chain(runpath)
        .chain(std::iter::once_with(system_folders).flatten());
    let found = match name.components().count() {
        1 => folders.map(|folder| folder.join(&name)).find(|path| is_candidate(path)),
        _ => Some(name).filter(|path| is_candidate(path)),
    };
    if let Some(path) = &found {
        ensure!(
            path.is_absolute(),
            OSError,
            "it would load `{}` from the working folder, which was not asked for: link it with a run path that starts with $ORIGIN",
            path.display()
        );
    }
    Ok(found.map_or(Place::Missing, Place::File))
}

/// Loads what `library` needs, as if from the library's own folder, without loading the library.
///
/// # Safety
/// This runs their initialisers. The caller holds the loader's lock.
pub(crate) unsafe fn preload_dependencies(library: &LibraryFile, _: &[Dependency], lazy: bool) {
    let tags = [DT_NEEDED, DT_RPATH, DT_RUNPATH].into_iter();
    let texts: Vec<_> = tags
        .flat_map(|tag| {
            library.tables.strings_of(tag).map(move |text| (tag, expand(text, library)))
        })
        .collect();
    let stub = Stub {
        texts: texts.iter().map(|(tag, text)| (*tag, &**text)).collect(),
        ..Stub::default()
    };
    // SAFETY: the caller's promise.
    _ = unsafe { stub.load("dependencies", Binding { lazy, ..Binding::default() }) };
}
