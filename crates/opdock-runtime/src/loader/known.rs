//! The libraries that have been loaded. All of this is used under the loader's lock.

use super::Library;
use crate::locks::lock;
use crate::os::Source;
use opdock_core::{Module, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

struct Known {
    /// The latest library from each file.
    by_file: BTreeMap<(u64, u64), Library>,
    /// The latest one with each path and SHA-256, since a build may write the same bytes again.
    by_contents: BTreeMap<(PathBuf, String), Library>,
    /// Each new module of a library that TVM has compiled leaks an object header. So an installed
    /// library's one module is kept alive here, by the identity of its file.
    modules: BTreeMap<(u64, u64), Module>,
    /// The files that have been loaded in place.
    mapped: BTreeSet<(u64, u64)>,
    /// The file names of libraries loaded with global symbols, which would shadow those of later
    /// builds.
    global: BTreeSet<OsString>,
}

static KNOWN: Mutex<Known> = Mutex::new(Known {
    by_file: BTreeMap::new(),
    by_contents: BTreeMap::new(),
    modules: BTreeMap::new(),
    mapped: BTreeSet::new(),
    global: BTreeSet::new(),
});

/// A library that has the contents of `source`, which has just been opened from `path`.
pub(super) fn find(source: &Source, path: &Path, may_read_all: bool) -> Result<Option<Library>> {
    let latest = lock(&KNOWN).by_file.get(&source.identity).cloned();
    match latest {
        Some(library) if library.file().is_in(source)? => Ok(Some(library)),
        _ if may_read_all => {
            let key = (path.to_owned(), source.sha256()?.to_owned());
            Ok(lock(&KNOWN).by_contents.get(&key).cloned())
        }
        _ => Ok(None),
    }
}

pub(super) fn search(is_wanted: impl Fn(&Library) -> bool) -> Option<Library> {
    let known = lock(&KNOWN);
    known.by_file.values().chain(known.by_contents.values()).find(|it| is_wanted(it)).cloned()
}

pub(super) fn add(library: &Library) {
    let file = library.file();
    let key = file.known_sha256().map(|sha256| (file.path().to_owned(), sha256.to_owned()));
    let mut known = lock(&KNOWN);
    let same_file = known.by_file.insert(file.identity(), library.clone());
    let same_contents = key.and_then(|key| known.by_contents.insert(key, library.clone()));
    // Dropping a library runs deleters, which may load another, so the lock is released first.
    drop((known, same_file, same_contents));
}

pub(super) fn keep(library: &Library, module: &Module) {
    let _earlier = lock(&KNOWN).modules.insert(library.file().identity(), module.clone());
}

pub(super) fn remove(library: &Library) {
    let _module = lock(&KNOWN).modules.remove(&library.file().identity());
    let mut known = lock(&KNOWN);
    known.by_file.retain(|_, other| other != library);
    known.by_contents.retain(|_, other| other != library);
}

pub(super) fn is_mapped(source: &Source) -> bool {
    lock(&KNOWN).mapped.contains(&source.identity)
}

pub(super) fn set_mapped(source: &Source) {
    lock(&KNOWN).mapped.insert(source.identity);
}

pub(super) fn is_global(path: &Path) -> bool {
    lock(&KNOWN).global.contains(path.file_name().unwrap_or_default())
}

pub(super) fn set_global(path: &Path) {
    lock(&KNOWN).global.insert(path.file_name().unwrap_or_default().into());
}
