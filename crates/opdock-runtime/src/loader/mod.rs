//! Loads shared libraries: check the file, map it inside a transaction, and fill its slots.

mod library;
mod requirements;
mod stamp;

pub use library::Library;
pub use requirements::Requirements;

use crate::locks::{LoaderLock, lock};
use crate::os::{self, Binding, Image, LibraryFile};
use crate::registry::{Owner, transaction, transactions};
use opdock_core::{Context, Error, Module, Result, ensure};
use sha2::{Digest, Sha256};
use stamp::Stamp;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// How to load a library. `Module::load` uses the defaults.
#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    lazy: bool,
    global: bool,
    private_copy: bool,
    sha256: Option<String>,
}

/// What is known of one file.
#[derive(Clone, Default)]
struct Known {
    /// The system's loader would hand out that mapping again, so another load needs a copy.
    is_mapped: bool,
    latest: Option<(Stamp, Library)>,
}

static FILES: Mutex<BTreeMap<(u64, u64), Known>> = Mutex::new(BTreeMap::new());

/// The libraries whose symbols are global, and so would stand in for those of their later builds.
static GLOBAL_PATHS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Why dependencies, which the system's loader will not initialise twice, could not register.
static REFUSED_DEPENDENCIES: Mutex<BTreeMap<String, Error>> = Mutex::new(BTreeMap::new());

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
}

impl LoadOptions {
    /// The defaults: immediate binding, private symbols, and the file itself.
    pub fn new() -> Self {
        Self::default()
    }

    /// Binds each function at its first call. A library with a missing function then loads, but
    /// calling that function ends the process. `OPDOCK_LAZY=1` does this for every load.
    pub fn lazy(self, lazy: bool) -> Self {
        Self { lazy, ..self }
    }

    /// Lets libraries that are loaded later use this one's symbols.
    pub fn global(self, global: bool) -> Self {
        Self { global, ..self }
    }

    /// Runs the library from a private copy, so that its file may be overwritten.
    /// `OPDOCK_SNAPSHOT=1` does this for every load.
    pub fn private_copy(self, private_copy: bool) -> Self {
        Self { private_copy, ..self }
    }

    /// Refuses a file with another SHA-256, given in hex. The hash is of a private copy, which is
    /// what then runs. The library's dependencies are not covered.
    pub fn sha256(self, hex: impl AsRef<str>) -> Self {
        Self { sha256: Some(hex.as_ref().trim().to_ascii_lowercase()), ..self }
    }

    /// Loads a shared library. The same file, by any path, is the same library.
    ///
    /// # Safety
    /// As for `Module::load`.
    pub unsafe fn load(&self, path: impl AsRef<Path>) -> Result<Module> {
        // SAFETY: the caller's promise.
        unsafe { self.load_library(path) }.map(|(_, module)| module)
    }

    /// Like [`LoadOptions::load`], and also gives the library that is behind the module.
    ///
    /// # Safety
    /// As for `Module::load`.
    pub unsafe fn load_library(&self, path: impl AsRef<Path>) -> Result<(Library, Module)> {
        let path = path.as_ref();
        let options = Self {
            lazy: self.lazy || is_set("OPDOCK_LAZY"),
            private_copy: self.private_copy || self.sha256.is_some() || is_set("OPDOCK_SNAPSHOT"),
            ..self.clone()
        };
        // SAFETY: the caller's promise.
        let loaded = unsafe { options.find_or_load(path) }
            .context(|| format!("cannot load {}", path.display()));
        loaded.inspect_err(|error| log!(INFO, "{error}"))
    }

    fn accepts(&self, library: &Library) -> bool {
        // Another runtime keeps what a library registered, so a guest has no need of a new start.
        (!library.owner().is_retired() || crate::is_guest())
            && (library.is_copy() || !self.private_copy)
            && (self.sha256.is_none() || self.sha256.as_deref() == library.sha256())
    }

    unsafe fn find_or_load(&self, path: &Path) -> Result<(Library, Module)> {
        crate::host::start();
        let (file, path) = (os::open_file(path)?, std::path::absolute(path)?);
        let _one_at_a_time = LoaderLock::acquire();
        let metadata = file.metadata()?;
        let identity = os::file_identity(&metadata);
        let known = lock(&FILES).get(&identity).cloned().unwrap_or_default();
        if let Some((stamp, library)) = &known.latest
            && self.accepts(library)
            && stamp.matches(&file, &metadata)?
        {
            if self.global {
                library.make_global();
                lock(&GLOBAL_PATHS).insert(path);
            }
            return Ok((library.clone(), library.module()?));
        }

        let stamp = Stamp::of(&file, &metadata)?;
        // The system's loader would expand `$LIB` and the like in a path.
        let has_dollar = path.as_os_str().as_encoded_bytes().contains(&b'$');
        let is_copy = self.private_copy
            || known.is_mapped
            || has_dollar
            || lock(&GLOBAL_PATHS).contains(&path);
        let (file, sha256) = if is_copy { self.copy(file, &path)? } else { (file, None) };
        let file = LibraryFile::read(file, path)?;
        library::check_slots(&file)?;
        crate::guest::check_first_build(&file)?;
        os::provide_abi(&file)?;
        // SAFETY: the caller's promise.
        unsafe { self.load_dependencies(&file) }?;

        let owner = Owner::new(file.path().display().to_string());
        let mut opened = None;
        let loaded = transaction(&owner, || {
            // SAFETY: the caller's promise.
            let image = unsafe { self.map(&file, is_copy) }?;
            lock(&FILES).entry(identity).or_default().is_mapped |= !is_copy;
            lock(&GLOBAL_PATHS).extend(self.global.then(|| file.path().to_owned()));
            let library = opened.insert(Library::new(&file, image, owner.clone(), is_copy, sha256));
            transactions::check()?;
            Ok((library.clone(), library.module()?))
        });
        let (library, module) = loaded.map_err(|error| {
            opened.iter().for_each(Library::detach_from_file);
            if error.message().contains(&format!("by {owner}, so {owner} ")) {
                return error.with_note("if an earlier load of this file has the name, install the library as a reloadable plugin, and reload that");
            }
            error
        })?;
        lock(&FILES).entry(identity).or_default().latest = Some((stamp, library.clone()));
        log!(INFO, "loaded {owner}{}", if is_copy { " from a private copy" } else { "" });
        log!(DEBUG, "{owner} registered {:?}", owner.registrations());
        Ok((library, module))
    }

    /// A private copy, with its hash if that was pinned.
    fn copy(&self, mut file: File, path: &Path) -> Result<(File, Option<String>)> {
        os::check_room_for_copy()?;
        let mut copy = os::anonymous_file(&path.file_name().unwrap_or_default().to_string_lossy())?;
        file.rewind()?;
        std::io::copy(&mut file, &mut copy).context(|| "cannot copy it")?;
        let Some(wanted) = &self.sha256 else { return Ok((copy, None)) };
        let is_hash = wanted.len() == 64 && wanted.bytes().all(|digit| digit.is_ascii_hexdigit());
        ensure!(is_hash, ValueError, "`{wanted}` is not a SHA-256, which has 64 hex digits");
        let mut hasher = Sha256::new();
        stamp::for_each_chunk(&copy, u64::MAX, |chunk| hasher.update(chunk))?;
        let actual = format!("{:x}", hasher.finalize());
        ensure!(actual == *wanted, ValueError, "its SHA-256 is {actual}, but {wanted} was pinned");
        Ok((copy, Some(actual)))
    }

    /// Dependencies load first and on their own: they outlive a reload, so they own what they
    /// register, and a copy could not find them through `$ORIGIN`.
    unsafe fn load_dependencies(&self, file: &LibraryFile) -> Result<()> {
        let dependencies = os::dependencies(file)?;
        if let Some(error) = dependencies
            .iter()
            .find_map(|needed| lock(&REFUSED_DEPENDENCIES).get(&needed.name).cloned())
        {
            return Err(error.with_note(
                "a dependency is initialised only once, so this holds until the process restarts",
            ));
        }
        let new: Vec<_> = dependencies
            .into_iter()
            .filter(|needed| !needed.is_loaded)
            .map(|needed| needed.name)
            .collect();
        if new.is_empty() {
            return Ok(());
        }
        let owner =
            Owner::new(format!("a dependency of {} ({})", file.path().display(), new.join(", ")));
        // If they cannot load alone, loading the library either works or says why not.
        let registered = transactions::independent(&owner, || {
            // SAFETY: the caller's promise.
            _ = unsafe { os::preload_dependencies(file, self.lazy) };
            Ok(())
        });
        registered.inspect_err(|error| {
            let blamed = os::dependencies(file).unwrap_or_default().into_iter().filter(|needed| {
                let uses_abi = |path| {
                    LibraryFile::open(path).is_ok_and(|file| {
                        file.symbols().any(|symbol| symbol.name.starts_with(b"TVMFFI"))
                    })
                };
                new.contains(&needed.name) && needed.path.as_ref().is_some_and(uses_abi)
            });
            lock(&REFUSED_DEPENDENCIES).extend(blamed.map(|needed| (needed.name, error.clone())));
        })
    }

    unsafe fn map(&self, file: &LibraryFile, is_copy: bool) -> Result<Image> {
        let binding = Binding { lazy: self.lazy, global: self.global };
        let image = if is_copy {
            os::prepare_copy(file, lock(&GLOBAL_PATHS).contains(file.path()))?;
            // SAFETY: the caller's promise.
            unsafe { Image::open_copy(file, binding) }
        } else {
            // SAFETY: the caller's promise.
            unsafe { Image::open(file, binding) }
        };
        image.map_err(|error| {
            Requirements::of(file).map_or(error.clone(), |needs| needs.explain(error))
        })
    }
}
