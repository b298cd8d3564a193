//! Finds the libraries that a library needs, in the order in which the system's loader looks.

use super::image::{Binding, Image, already_loaded};
use super::stub::Stub;
use super::{LibraryFile, RUNTIME_NAME};
use libloading::os::unix::Library;
use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};
use opdock_core::{Context, Result, ensure};
use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A library that is needed, directly or not.
pub(crate) struct Dependency {
    pub(crate) name: String,
    pub(crate) is_loaded: bool,
    pub(crate) path: Option<PathBuf>,
}

/// Whether the program or a globally loaded library defines the symbol.
pub(crate) fn host_defines(name: &[u8]) -> bool {
    // SAFETY: the address is not used.
    unsafe { Library::this().get::<*mut ()>(name) }.is_ok()
}

/// `text` with the library's folder in place of `$ORIGIN`.
fn expand(text: &[u8], library: &LibraryFile) -> Vec<u8> {
    let origin = library.path().parent().unwrap_or(Path::new("/")).as_os_str().as_bytes();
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
    let read =
        super::open_file(path).and_then(|mut file| Ok(std::io::Read::read(&mut file, &mut start)?));
    read.is_ok_and(|count| {
        count < 20
            || !start.starts_with(b"\x7fELF")
            || start[18..] == super::format::own_machine().to_le_bytes()
    })
}

/// `inherited` holds the `RPATH` folders of the libraries that led to `library`.
fn search(name: &[u8], library: &LibraryFile, inherited: &[PathBuf]) -> Result<Option<PathBuf>> {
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
    Ok(found)
}

/// All that `library` needs, but for what its loaded dependencies need. Each file that would be
/// loaded is checked as the library itself was.
pub(crate) fn dependencies(library: &LibraryFile) -> Result<Vec<Dependency>> {
    let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::new(), VecDeque::new());
    let mut visit =
        |library: &LibraryFile, inherited: Vec<PathBuf>, pending: &mut VecDeque<_>| -> Result<()> {
            let rpath = [folders(library, DT_RPATH), inherited].concat();
            for name in library.strings_of(DT_NEEDED).filter(|name| seen.insert(name.to_vec())) {
                let shown = String::from_utf8_lossy(name).into_owned();
                let loaded = if shown == RUNTIME_NAME { None } else { already_loaded(name, 0) };
                let is_loaded = loaded.is_some() || shown == RUNTIME_NAME;
                let path = if is_loaded { loaded } else { search(name, library, &rpath)? };
                if let Some(path) = path.as_ref().filter(|_| !is_loaded) {
                    let file = LibraryFile::open(path).context(|| format!("it needs {shown}"))?;
                    pending.push_back((file, rpath.clone()));
                }
                found.push(Dependency { name: shown, is_loaded, path });
            }
            Ok(())
        };
    visit(library, Vec::new(), &mut pending)?;
    while let Some((file, inherited)) = pending.pop_front() {
        visit(&file, inherited, &mut pending)?;
    }
    Ok(found)
}

/// Loads what `library` needs, as if from the library's own folder, without loading the library.
///
/// # Safety
/// This runs their initialisers. The caller holds the loader's lock.
pub(crate) unsafe fn preload_dependencies(library: &LibraryFile, lazy: bool) -> Result<()> {
    let tags = [DT_NEEDED, DT_RPATH, DT_RUNPATH].into_iter();
    let texts: Vec<_> = tags
        .flat_map(|tag| library.strings_of(tag).map(move |text| (tag, expand(text, library))))
        .collect();
    let stub = Stub {
        texts: texts.iter().map(|(tag, text)| (*tag, &**text)).collect(),
        ..Stub::default()
    };
    // SAFETY: the caller's promise.
    unsafe { Image::open_unnamed(&stub.write("dependencies")?, Binding { lazy, global: false }) }
        .map(drop)
}
