//! Loads shared libraries: check the file, map it inside a transaction, and fill its slots.

mod demangle;
mod dependencies;
mod library;
mod options;
mod requirements;
mod stamp;

pub use library::Library;
pub use options::LoadOptions;
pub use requirements::{MissingVersion, Need, Requirements};

use crate::locks::{LoaderLock, lock};
use crate::os::{self, Binding, Image, LibraryFile, PrivateCopy, Source};
use crate::registry::{Owner, transaction, transactions};
use opdock_core::{Module, Result, ensure};
use sha2::{Digest, Sha256};
use stamp::Stamp;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// What two paths to one file have in common.
type Identity = (u64, u64);

/// What is known of one file.
#[derive(Default)]
struct Known {
    /// The system's loader would hand out that mapping again, so another load needs a copy.
    is_mapped: bool,
    latest: Option<(Stamp, Library)>,
}

static FILES: Mutex<BTreeMap<Identity, Known>> = Mutex::new(BTreeMap::new());

/// The libraries whose symbols are global, and so would stand in for those of their later builds.
static GLOBAL_PATHS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

impl LoadOptions {
    fn accepts(&self, library: &Library) -> bool {
        // Another runtime keeps what a library registered, so a guest has no need of a new start.
        (!library.owner().is_retired() || crate::is_guest())
            && (library.is_copy() || !self.private_copy)
            && (self.sha256.is_none() || self.sha256.as_deref() == library.sha256())
    }

    /// # Safety
    /// As for `Module::load`.
    unsafe fn find_or_load(&self, path: &Path) -> Result<(Library, Module)> {
        crate::host::start();
        let _one_at_a_time = LoaderLock::acquire();
        let (source, path) = (Source::open(path)?, std::path::absolute(path)?);
        let identity = os::file_identity(&source.file, &source.metadata)?;
        let latest = lock(&FILES).get(&identity).and_then(|known| known.latest.clone());
        if let Some((stamp, library)) = &latest
            && self.accepts(library)
            && stamp.matches(&source)?
        {
            if self.global {
                library.make_global();
                lock(&GLOBAL_PATHS).insert(path);
            }
            return Ok((library.clone(), library.module()?));
        }

        let stamp = Stamp::of(&source)?;
        // SAFETY: the caller's promise, and the lock is held.
        let (library, module) = unsafe { self.load_anew(source, path, identity) }?;
        lock(&FILES).entry(identity).or_default().latest = Some((stamp, library.clone()));
        let owner = library.owner();
        log!(INFO, "loaded {owner}{}", if library.is_copy() { " from a private copy" } else { "" });
        log!(DEBUG, "{owner} registered {:?}", owner.registrations());
        Ok((library, module))
    }

    /// # Safety
    /// As for `Module::load`. The caller holds the loader's lock.
    unsafe fn load_anew(
        &self,
        source: Source,
        path: PathBuf,
        identity: Identity,
    ) -> Result<(Library, Module)> {
        let prefers_own_symbols = lock(&GLOBAL_PATHS).contains(&path);
        let is_copy = self.private_copy
            || lock(&FILES).get(&identity).is_some_and(|known| known.is_mapped)
            || prefers_own_symbols
            || !os::loads_in_place(&path);
        let (copy, source) = match is_copy {
            true => PrivateCopy::new(&source.file, &path).map(|(copy, new)| (Some(copy), new))?,
            false => (None, source),
        };
        self.sha256.iter().try_for_each(|pinned| check_hash(&source, pinned))?;
        let file = LibraryFile::read(source, path)?;
        library::check_slots(&file)?;
        crate::guest::check_first_build(&file)?;
        os::provide_abi(&file)?;
        // SAFETY: the caller's promise.
        unsafe { dependencies::load(&file, self.lazy) }?;

        let owner = Owner::new(file.path().display().to_string());
        let binding = Binding { lazy: self.lazy, global: self.global, prefers_own_symbols };
        let mut opened = None;
        let loaded = transaction(&owner, || {
            // SAFETY: the caller's promise.
            let image = unsafe { map(&file, copy, binding) }?;
            lock(&FILES).entry(identity).or_default().is_mapped |= !is_copy;
            lock(&GLOBAL_PATHS).extend(self.global.then(|| file.path().to_owned()));
            let sha256 = self.sha256.clone();
            let library = opened.insert(Library::new(&file, image, owner.clone(), is_copy, sha256));
            transactions::check()?;
            Ok((library.clone(), library.module()?))
        });
        loaded.map_err(|error| {
            opened.iter().for_each(Library::detach_from_file);
            if error.message().contains(&format!("by {owner}, so {owner} ")) {
                return error.with_note("if an earlier load of this file has the name, install the library as a reloadable plugin, and reload that");
            }
            error
        })
    }
}

fn check_hash(source: &Source, pinned: &str) -> Result<()> {
    let is_hash = pinned.len() == 64 && pinned.bytes().all(|digit| digit.is_ascii_hexdigit());
    ensure!(is_hash, ValueError, "`{pinned}` is not a SHA-256, which has 64 hex digits");
    let mut hasher = Sha256::new();
    source.for_each_chunk(|chunk| hasher.update(chunk))?;
    let actual = format!("{:x}", hasher.finalize());
    ensure!(actual == pinned, ValueError, "its SHA-256 is {actual}, but {pinned} was pinned");
    Ok(())
}

/// # Safety
/// This runs the library's initialisers. The caller holds the loader's lock.
unsafe fn map(file: &LibraryFile, copy: Option<PrivateCopy>, binding: Binding) -> Result<Image> {
    // SAFETY: the caller's promise.
    let image = unsafe {
        match copy {
            Some(copy) => copy.open(file, binding),
            None => Image::open(file, binding),
        }
    };
    image
        .map_err(|error| Requirements::of(file).map_or(error.clone(), |needs| needs.explain(error)))
}
