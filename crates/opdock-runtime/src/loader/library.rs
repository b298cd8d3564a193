//! A loaded library: its symbols, its module, and what it registered.

use super::loaded_file::LoadedFile;
use super::neighbours::Neighbours;
use super::support::{self, Support};
use super::torch::Extension;
use crate::locks::{LoaderLock, lock};
use crate::modules::context::slot_value;
use crate::modules::symbols::{self, Symbols};
use crate::os::{Image, LibraryFile, Opening, Source};
use crate::registry::Owner;
use foldhash::HashMap;
use opdock_abi::{c_void, slice_or_empty, symbol};
use opdock_core::{Module, ModuleKind, Object, Result, Value, WeakObject};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// The prefixes of the symbols that are remembered after the file is closed.
const OUR_SYMBOLS: [&str; 2] = [symbol::FUNCTION, "__opdock_"];

/// A shared library that has been loaded. It stays mapped when this is dropped.
#[derive(Clone)]
pub struct Library(Arc<Loaded>);

struct Loaded {
    file: Arc<LoadedFile>,
    image: Image,
    owner: Owner,
    is_copy: bool,
    supports: Vec<Support>,
    neighbours: Option<Neighbours>,
    /// The name and the path of each dependency.
    dependencies: Vec<(String, PathBuf)>,
    /// Whether a dependency may export functions, which can then be called through this library.
    may_inherit: bool,
    has_context_slot: bool,
    /// For each prefix, what follows it in the library's symbols. They are all looked up at once,
    /// as the system's loader makes a lookup wait for any load that is under way.
    exports: [HashMap<String, Export>; 2],
    module: Mutex<Option<WeakObject>>,
    extension: Option<Extension>,
}

struct Export {
    size: usize,
    address: usize,
}

fn fill_slots(file: &LibraryFile, image: &Image) {
    for slot in file.symbols().filter(|symbol| symbol.may_be_slot()) {
        if let Some(value) = slot_value(slot.name)
            && let Some(address) = image.symbol(slot.name)
        {
            // SAFETY: a variable with a slot's name and size is a slot, and nothing reads it yet.
            unsafe { address.cast::<*mut c_void>().write(value) };
        }
    }
}

impl Library {
    pub(super) fn new(
        opening: &Opening<'_>,
        image: Image,
        file: Arc<LoadedFile>,
        supports: Vec<Support>,
        neighbours: Option<Neighbours>,
        owner: &Owner,
        extension: Option<Extension>,
    ) -> Self {
        fill_slots(opening.file, &image);
        let exports: [HashMap<_, _>; 2] = OUR_SYMBOLS.map(|prefix| {
            let export = |symbol: crate::os::Symbol<'_>| {
                let name = str::from_utf8(symbol.name.strip_prefix(prefix.as_bytes())?).ok()?;
                let address = image.symbol(symbol.name)?.expose_provenance();
                Some((name.to_owned(), Export { size: symbol.size, address }))
            };
            opening.file.symbols().filter(|symbol| symbol.is_defined()).filter_map(export).collect()
        });
        let located = |it: &crate::os::Dependency| Some((it.name.clone(), it.path()?.to_owned()));
        Self(Arc::new(Loaded {
            file,
            image,
            owner: owner.clone(),
            has_context_slot: exports[0]
                .contains_key(&symbol::LIBRARY_CTX[symbol::FUNCTION.len()..]),
            is_copy: opening.is_copy,
            supports,
            neighbours,
            dependencies: opening.dependencies.iter().filter_map(located).collect(),
            may_inherit: opening.dependencies.iter().any(|it| !crate::os::is_runtime(&it.name)),
            exports,
            module: Mutex::new(None),
            extension,
        }))
    }

    /// The library whose initialisers registered the global function `name`, if one did.
    pub fn providing(name: &str) -> Option<Self> {
        let _in_turn = LoaderLock::acquire();
        let owner = crate::registry::owner_of(name.as_bytes())?;
        super::known::search(|library| *library.owner() == owner)
    }

    /// The library whose module this is.
    pub fn behind(module: &Module) -> Option<Self> {
        let _in_turn = LoaderLock::acquire();
        super::known::search(|library| library.module_in_use().as_ref() == Some(module.as_object()))
    }

    fn module_in_use(&self) -> Option<Object> {
        lock(&self.0.module).as_ref().and_then(WeakObject::upgrade)
    }

    /// The absolute path that it was first loaded by.
    pub fn path(&self) -> &Path {
        self.0.file.path()
    }

    /// Its file, as that was when it was loaded.
    pub fn file(&self) -> &Arc<LoadedFile> {
        &self.0.file
    }

    pub(super) fn neighbours(&self) -> Option<&Neighbours> {
        self.0.neighbours.as_ref()
    }

    /// Its dependencies whose files opdock tracks.
    pub fn supports(&self) -> &[Support] {
        &self.0.supports
    }

    /// The SHA-256 of the library that was loaded for its dependency `name`, if it has that one.
    pub fn sha256_of_dependency(&self, name: &str) -> Result<Option<String>> {
        if let Some(support) = self.supports().iter().find(|support| support.name() == name) {
            return Ok(Some(support.file().sha256()?.to_owned()));
        }
        let found = self.0.dependencies.iter().find(|(known, _)| known == name);
        found.map(|(_, path)| Ok(Source::open(path)?.sha256()?.to_owned())).transpose()
    }

    /// The owner of all that its initialisers registered.
    pub fn owner(&self) -> &Owner {
        &self.0.owner
    }

    /// Whether it runs from a private copy.
    pub fn is_copy(&self) -> bool {
        self.0.is_copy
    }

    /// Makes the system's loader resolve `name` to this copy, instead of loading the original file.
    pub(super) fn answer_to(&self, name: &Path) -> Result<()> {
        let stub = self.0.image.alias(name)?;
        stub.into_iter().for_each(|stub| support::remember(stub.into(), self.0.file.clone()));
        Ok(())
    }

    pub(super) fn make_global(&self) {
        self.0.image.make_global();
    }

    /// Moves its pages, and those of its own support libraries, off files that may be overwritten.
    pub(super) fn protect(&self, copy: Option<Source>) -> Result<()> {
        self.0.file.protect(copy)?;
        let mut parts = self.supports().iter().filter(|it| it.path_as_part().is_some());
        parts.try_for_each(|support| support.file().protect(None))
    }

    /// Its module: the one that is in use, or a new one.
    pub(super) fn module(&self) -> Result<Module> {
        let _one_at_a_time = LoaderLock::acquire();
        if let Some(module) = self.module_in_use() {
            return Value::from(module).get();
        }
        let module = match crate::is_guest() {
            true => crate::guest::module(self.0.clone(), &self.0.image)?,
            false => symbols::open(self.0.clone())?,
        };
        *lock(&self.0.module) = Some(module.as_object().downgrade());
        Ok(module)
    }

    /// Whether it has the context slot that TVM's compiler gives its output.
    pub fn is_compiled_by_tvm(&self) -> bool {
        self.0.has_context_slot
    }

    /// The parts of its manifest: its constants whose names start with `prefix`, which starts with
    /// `__opdock_`. An extension of PyTorch that has none gets one made from its operators.
    pub fn manifest_parts(&self, prefix: &str) -> Vec<Vec<u8>> {
        let read = |name: String| {
            let (address, size) = self.0.variable(&format!("{prefix}{name}"))?;
            // SAFETY: the variable has that many bytes.
            Some(unsafe { slice_or_empty(address.cast::<u8>(), size) }.to_vec())
        };
        let mut parts: Vec<_> = self.0.names(prefix).into_iter().filter_map(read).collect();
        let extension = self.0.extension.as_ref().filter(|_| parts.is_empty());
        parts.extend(extension.and_then(Extension::manifest).map(String::into_bytes));
        parts
    }

    /// Withdraws what it registered, and asks the system to unmap it.
    ///
    /// # Safety
    /// Nothing points into the library any more: no call is running, and no module, function,
    /// object, tensor, string or error that it made is alive, on any thread. It has no thread of
    /// its own, and it registered no type, since the type table keeps pointers to those for good.
    /// No clone of this `Library` is used afterwards.
    pub unsafe fn unmap(self) -> Result<()> {
        let _in_turn = LoaderLock::acquire();
        self.0.owner.retire()?;
        log!(INFO, "unmapping {}", self.0.owner);
        self.0.owner.forget_journal();
        self.0.file.abandon();
        super::known::remove(&self);
        // SAFETY: the caller leaves nothing that points into the library, and uses no clone of it.
        if unsafe { self.0.image.unmap() }? {
            support::forget(&self.0.file);
            self.0.file.forget();
        }
        Ok(())
    }
}

impl PartialEq for Library {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Loaded {
    /// The table of exports whose prefix `symbol` starts with, and the rest of `symbol`.
    fn table<'a>(&self, symbol: &'a str) -> Option<(&HashMap<String, Export>, &'a str)> {
        self.exports
            .iter()
            .zip(OUR_SYMBOLS)
            .find_map(|(table, prefix)| Some((table, symbol.strip_prefix(prefix)?)))
    }
}

// SAFETY: loading requires a library that keeps to the ABI, and it stays mapped while in use.
unsafe impl Symbols for Loaded {
    fn function(&self, prefix: &str, name: &str) -> Option<*mut c_void> {
        let functions = &self.exports[0];
        let own = match prefix.strip_prefix(symbol::FUNCTION)? {
            "" => functions.get(name),
            kind => functions.get(&format!("{kind}{name}")),
        };
        match own {
            Some(export) => Some(std::ptr::with_exposed_provenance_mut(export.address)),
            None if !functions.contains_key(name) && self.may_inherit => {
                self.image.symbol(format!("{prefix}{name}").as_bytes())
            }
            None => None,
        }
    }

    fn is_compiled_by_tvm(&self, _: &str) -> bool {
        self.has_context_slot
    }

    fn variable(&self, symbol: &str) -> Option<(*mut c_void, usize)> {
        let (table, rest) = self.table(symbol)?;
        let export = table.get(rest)?;
        Some((std::ptr::with_exposed_provenance_mut(export.address), export.size))
    }

    fn names(&self, prefix: &str) -> Vec<String> {
        let Some((table, rest)) = self.table(prefix) else { return Vec::new() };
        let mut names: Vec<String> =
            table.keys().filter_map(|name| Some(name.strip_prefix(rest)?.to_owned())).collect();
        names.sort_unstable();
        names
    }

    fn operators(&self) -> Option<&dyn ModuleKind> {
        self.extension.as_ref().map(Extension::functions)
    }

    fn origin(&self) -> String {
        self.file.path().display().to_string()
    }

    fn released(&self) {
        self.file.release();
    }
}
