//! Finds, checks and loads the libraries that a library needs.

use crate::locks::lock;
use crate::os::{self, Dependency, LibraryFile, Place};
use crate::registry::{Owner, transactions};
use foldhash::HashSet;
use opdock_core::{Context, Error, Result};
use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Mutex;

/// Why dependencies, which the system's loader will not initialise twice, could not register.
static REFUSED: Mutex<BTreeMap<String, Error>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Search {
    found: Vec<Dependency>,
    seen: HashSet<Vec<u8>>,
    /// Files whose own needs come next, each with the folders that it inherits.
    pending: VecDeque<(LibraryFile, Vec<PathBuf>)>,
}

impl Search {
    fn visit(&mut self, library: &LibraryFile, inherited: Vec<PathBuf>) -> Result<()> {
        let folders = [os::inherited_folders(library, self.found.is_empty()), inherited].concat();
        for name in library.needed().filter(|name| self.seen.insert(name.to_vec())) {
            let place = os::find_dependency(name, library, &folders)?;
            let name = String::from_utf8_lossy(name).into_owned();
            if let Place::File(path) = &place {
                let file = LibraryFile::open(path).context(|| format!("it needs {name}"))?;
                self.pending.push_back((file, folders.clone()));
            }
            self.found.push(Dependency { name, place });
        }
        Ok(())
    }
}

/// All that `library` needs, the nearest first, but for what its loaded dependencies need. Each
/// file that would be loaded is checked as the library itself was.
pub(super) fn find(library: &LibraryFile) -> Result<Vec<Dependency>> {
    let mut search = Search::default();
    search.visit(library, Vec::new())?;
    while let Some((file, inherited)) = search.pending.pop_front() {
        search.visit(&file, inherited)?;
    }
    Ok(search.found)
}

fn would_register(needed: &Dependency) -> bool {
    let Place::File(path) = &needed.place else { return false };
    LibraryFile::open(path)
        .is_ok_and(|file| file.symbols().any(|symbol| symbol.name.starts_with(b"TVMFFI")))
}

/// Dependencies load first and on their own: they outlive a reload or a failure, so they own what
/// they register, and a copy could not find those beside its original.
///
/// # Safety
/// This runs their initialisers. The caller holds the loader's lock.
pub(super) unsafe fn load(library: &LibraryFile, lazy: bool) -> Result<()> {
    let all = find(library)?;
    if let Some(error) = all.iter().find_map(|needed| lock(&REFUSED).get(&needed.name).cloned()) {
        return Err(error.with_note(
            "a dependency is initialised only once, so this holds until the process restarts",
        ));
    }
    let is_new = |needed: &&Dependency| !matches!(needed.place, Place::Provided(_));
    let new: Vec<&str> = all.iter().filter(is_new).map(|needed| &*needed.name).collect();
    if new.is_empty() {
        return Ok(());
    }
    let owner =
        Owner::new(format!("a dependency of {} ({})", library.path().display(), new.join(", ")));
    let registered = transactions::independent(&owner, || {
        // If they cannot load alone, loading the library either works or says why not.
        // SAFETY: the caller's promise.
        unsafe { os::preload_dependencies(library, &all, lazy) };
        Ok(())
    });
    registered.inspect_err(|error| {
        let blamed = all.iter().filter(|needed| would_register(needed));
        lock(&REFUSED).extend(blamed.map(|needed| (needed.name.clone(), error.clone())));
    })
}
