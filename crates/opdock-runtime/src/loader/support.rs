//! Support libraries: those that a library brings along, or finds through its own search path.
//!
//! The system's loader maps one library for each name, and gives that to all who ask for the name.
//! So each is remembered, and a load that would get another build than it expects is refused.

use super::loaded_file::LoadedFile;
use crate::locks::{LoaderLock, lock};
use crate::os::{self, Dependency, LibraryFile, Mapped, Place, Source};
use crate::registry::{Owner, pending};
use opdock_core::{Result, ensure, fail};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// What is known of a file that one of opdock's loads has mapped.
#[derive(Clone)]
struct Record {
    file: Arc<LoadedFile>,
    /// False for a system library, whose file may be upgraded at any time.
    is_support: bool,
    /// The owner of what it registered when it was loaded as a dependency.
    owner: Option<Owner>,
    /// The library that it was loaded with, and the symbols of that library to which it is bound.
    borrowed: Arc<(PathBuf, Vec<Vec<u8>>)>,
}

impl Record {
    /// For a support library that opdock has not loaded as a dependency.
    fn standalone(file: Arc<LoadedFile>) -> Self {
        Self { file, is_support: true, owner: None, borrowed: Arc::default() }
    }
}

/// By the name that the system's loader has for each.
static RECORDS: Mutex<BTreeMap<OsString, Record>> = Mutex::new(BTreeMap::new());

fn record(name: &Path) -> Option<Record> {
    let _no_fork = LoaderLock::acquire();
    lock(&RECORDS).get(name.as_os_str()).cloned()
}

fn record_at(place: &Place) -> Option<Record> {
    let Place::Provided(Some(name)) = place else { return None };
    record(name)
}

/// The path of a support library that opdock has loaded.
pub(super) fn path_of_loaded(place: &Place) -> Option<PathBuf> {
    Some(record_at(place).filter(|record| record.is_support)?.file.path().to_owned())
}

/// The file of a library that opdock has loaded under this name, if only as a dependency.
pub(super) fn file_loaded_as(name: &Path) -> Option<Arc<LoadedFile>> {
    record(name).map(|record| record.file)
}

/// Records a library that was loaded directly, as a later one may depend on it.
pub(super) fn remember(name: OsString, file: Arc<LoadedFile>) {
    lock(&RECORDS).insert(name, Record::standalone(file));
}

pub(super) fn forget(file: &Arc<LoadedFile>) {
    lock(&RECORDS).retain(|_, record| !Arc::ptr_eq(&record.file, file));
}

/// One of a library's dependencies.
pub struct Support {
    name: String,
    /// Where the library expects it. `None` for a system library, whose file is not tracked.
    expected: Option<PathBuf>,
    /// Whether it counts as a part of the library: it is in the library's folder, or small.
    is_part: bool,
    record: Record,
}

impl Support {
    /// The name by which it is needed.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The file that is loaded for it.
    pub fn file(&self) -> &Arc<LoadedFile> {
        &self.record.file
    }

    /// Where the library expects it, if it counts as a part of the library's build.
    pub fn path_as_part(&self) -> Option<&Path> {
        self.expected.as_deref().filter(|_| self.is_part)
    }

    /// Notes how a dependency's file is now. A new one's registrations will be `owner`'s.
    pub(super) fn of(
        needed: &Dependency,
        library: &LibraryFile,
        owner: &Owner,
    ) -> Result<Option<Self>> {
        let open =
            |path: &Path| LoadedFile::new(&Source::open(path)?, path.to_owned()).map(Arc::new);
        let record = match (record_at(&needed.place), needed.new_file(), &needed.place) {
            (Some(known), ..) => known,
            (None, Some(new), _) => Record {
                file: open(new.path())?,
                is_support: needed.own.is_some(),
                owner: new
                    .symbols()
                    .any(|it| it.name.starts_with(b"TVMFFI"))
                    .then(|| owner.clone()),
                borrowed: Arc::new((library.path().into(), os::borrowed_symbols(new, library)?)),
            },
            (None, None, Place::Provided(Some(loaded))) => {
                let Some(expected) = &needed.own else { return Ok(None) };
                let is_expected = os::loaded_as(expected).as_ref() == Some(loaded);
                // Another part of the program has loaded it, so only files can be compared.
                let is_same = is_expected
                    || loaded != expected
                        && open(loaded)
                            .and_then(|it| it.is_in(&Source::open(expected)?))
                            .unwrap_or(false);
                if !is_same && !lies_beside(expected, library) {
                    return Ok(None);
                }
                ensure!(is_same, OSError, "{}", other_build(&needed.name, expected, loaded));
                Record::standalone(open(expected)?)
            }
            _ => return Ok(None),
        };
        let by_name = record.is_support.then(|| record.file.path().to_owned());
        let expected = needed.own.clone().or(by_name);
        let is_part =
            expected.as_ref().is_some_and(|it| record.file.is_small() || lies_beside(it, library));
        if needed.own.is_some() && record.file.is_small() {
            // With this known, a file that is written again with the same contents is no new build.
            _ = record.file.sha256();
        }
        Ok(Some(Self { name: needed.name.clone(), expected, is_part, record }))
    }

    /// Fails if the file that the library expects is not the build that is loaded.
    pub(super) fn check_current(&self) -> Result<()> {
        let Some(expected) = self.expected.as_ref().filter(|_| self.record.is_support) else {
            return Ok(());
        };
        let Ok(source) = Source::open(expected) else { return Ok(()) };
        let (name, loaded) = (&self.name, self.file());
        ensure!(loaded.is_in(&source)?, OSError, "{}", other_build(name, expected, loaded.path()));
        Ok(())
    }

    /// Fails if it is already bound to an earlier definition of a symbol that `library` defines.
    pub(super) fn check_unbound(&self, library: &LibraryFile) -> Result<()> {
        let (lender, borrowed) = &*self.record.borrowed;
        let mut defined = library.symbols().filter(|it| it.is_defined() && !borrowed.is_empty());
        let Some(symbol) = defined.find(|it| borrowed.iter().any(|name| name == it.name)) else {
            return Ok(());
        };
        fail!(
            OSError,
            "its support library {} is bound for good to `{}` in an earlier load of {}, and would not use this one's: \
             restart the process, or let the support library define that alone",
            self.name,
            super::demangle::demangle(symbol.name),
            lender.display()
        )
    }

    /// Notes that it has just been mapped from `source`.
    pub(super) fn set_mapped(&self, mapped: Mapped, source: &Source) {
        lock(&RECORDS).insert(mapped.mapping.name.clone(), self.record.clone());
        self.file().set_mapping(mapped, source);
    }

    /// Replays its registrations if they once failed on a clash. It is called inside a transaction.
    pub(super) fn register_again(&self) -> Result<()> {
        let Some(owner) = self.record.owner.as_ref().filter(|it| it.is_retired()) else {
            return Ok(());
        };
        ensure!(
            owner.can_return(),
            RuntimeError,
            "{owner} failed to register: restart the process"
        );
        let apart = crate::registry::Independent::begin(owner)?;
        pending::replay()?;
        apart.end();
        crate::registry::check()
    }
}

/// Whether `path` is in the library's folder, or below that.
pub(super) fn lies_beside(path: &Path, library: &LibraryFile) -> bool {
    let real = |path: &Path| path.parent()?.canonicalize().ok();
    real(path).zip(real(library.path())).is_some_and(|(theirs, ours)| theirs.starts_with(ours))
}

fn other_build(name: &str, expected: &Path, loaded: &Path) -> String {
    let earlier = match expected == loaded {
        true => "an earlier build of that".to_owned(),
        false => format!("another {name}, from {}", loaded.display()),
    };
    format!(
        "it needs {}, but the process has loaded {earlier}, and would use that: restart the process, or give each \
         build of the support library a name and an SONAME of its own",
        expected.display()
    )
}
