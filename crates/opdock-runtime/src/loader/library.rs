//! A loaded library: its symbols, its module, and what it registered.

use crate::locks::{LoaderLock, lock};
use crate::modules::context::{is_required_slot, slot_value};
use crate::modules::symbols::{self, Symbols};
use crate::os::{Image, LibraryFile};
use crate::registry::Owner;
use foldhash::HashMap;
use opdock_abi::{c_void, slice_or_empty, symbol};
use opdock_core::internal::listing;
use opdock_core::{Module, Result, Value, WeakObject, ensure};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

/// The prefixes of the symbols that are remembered after the file is closed.
const OUR_SYMBOLS: [&str; 2] = [symbol::FUNCTION, "__opdock_"];

/// A shared library that has been loaded. It stays mapped when this is dropped.
#[derive(Clone)]
pub struct Library(Arc<Loaded>);

struct Loaded {
    path: PathBuf,
    image: Image,
    owner: Owner,
    is_copy: bool,
    sha256: Option<String>,
    /// For each prefix, what follows it in the library's symbols.
    exports: [HashMap<String, Export>; 2],
    module: Mutex<Option<WeakObject>>,
}

struct Export {
    size: usize,
    address: OnceLock<usize>,
}

/// The slots that the runtime cannot fill.
pub(super) fn unfillable_slots(file: &LibraryFile) -> Vec<String> {
    let slots =
        file.symbols().filter(|symbol| symbol.may_be_slot() && is_required_slot(symbol.name));
    slots
        .filter(|slot| slot_value(slot.name).is_none())
        .map(|slot| String::from_utf8_lossy(slot.name).into_owned())
        .collect()
}

pub(super) fn check_slots(file: &LibraryFile) -> Result<()> {
    let slots = unfillable_slots(file);
    ensure!(
        slots.is_empty(),
        RuntimeError,
        "it needs context slots that nothing provides: {}; first load the runtime library that it was compiled for",
        listing(&slots)
    );
    Ok(())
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
        file: &LibraryFile,
        image: Image,
        owner: Owner,
        is_copy: bool,
        sha256: Option<String>,
    ) -> Self {
        fill_slots(file, &image);
        let exports = OUR_SYMBOLS.map(|prefix| {
            let export = |symbol: crate::os::Symbol<'_>| {
                let name = str::from_utf8(symbol.name.strip_prefix(prefix.as_bytes())?).ok()?;
                Some((name.to_owned(), Export { size: symbol.size, address: OnceLock::new() }))
            };
            file.symbols().filter(|symbol| symbol.is_defined()).filter_map(export).collect()
        });
        let path = file.path().to_owned();
        Self(Arc::new(Loaded {
            path,
            image,
            owner,
            is_copy,
            sha256,
            exports,
            module: Mutex::new(None),
        }))
    }

    /// The absolute path that it was first loaded by.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The owner of all that its initialisers registered.
    pub fn owner(&self) -> &Owner {
        &self.0.owner
    }

    /// Whether it runs from a private copy.
    pub fn is_copy(&self) -> bool {
        self.0.is_copy
    }

    pub(super) fn sha256(&self) -> Option<&str> {
        self.0.sha256.as_deref()
    }

    pub(super) fn make_global(&self) {
        self.0.image.make_global();
    }

    /// Stops a small library from depending on its file, which may then be overwritten.
    pub fn detach_from_file(&self) {
        self.0.image.detach_from_file();
    }

    /// Its module: the one that is in use, or a new one.
    pub(super) fn module(&self) -> Result<Module> {
        let _one_at_a_time = LoaderLock::acquire();
        if crate::is_guest() {
            return crate::guest::module(self, &self.0.image.loader_name());
        }
        if let Some(module) = lock(&self.0.module).as_ref().and_then(WeakObject::upgrade) {
            return Value::from(module).get();
        }
        let module = symbols::open(self.0.clone())?;
        *lock(&self.0.module) = Some(module.as_object().downgrade());
        Ok(module)
    }

    /// Whether it has the context slot that TVM's compiler gives its output.
    pub fn is_compiled_by_tvm(&self) -> bool {
        self.0.variable(symbol::LIBRARY_CTX).is_some()
    }

    pub(crate) fn functions(&self) -> Vec<String> {
        self.0.function_names()
    }

    /// The contents of its exported constants whose names start with `prefix`, sorted by name.
    /// The prefix starts with `__opdock_`.
    pub fn constants(&self, prefix: &str) -> Vec<(String, Vec<u8>)> {
        let read = |name: String| {
            let (address, size) = self.0.variable(&format!("{prefix}{name}"))?;
            // SAFETY: the variable has that many bytes.
            Some((name, unsafe { slice_or_empty(address.cast::<u8>(), size) }.to_vec()))
        };
        self.0.names(prefix).into_iter().filter_map(read).collect()
    }

    /// Withdraws what it registered, and asks the system to unmap it.
    ///
    /// # Safety
    /// Nothing points into the library any more: no call is running, and no module, function,
    /// object, tensor, string or error that it made is alive, on any thread. It has no thread of
    /// its own, and it registered no type, since the type table keeps pointers to those for good.
    /// No clone of this `Library` is used afterwards.
    pub unsafe fn unmap(self) -> Result<()> {
        self.0.owner.retire()?;
        log!(INFO, "unmapping {}", self.0.owner);
        // SAFETY: the caller's promise.
        unsafe { self.0.image.unmap() }
    }
}

impl PartialEq for Library {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Loaded {
    fn address(&self, export: &Export, symbol: impl FnOnce() -> String) -> Option<*mut c_void> {
        let find = || {
            self.image.symbol(symbol().as_bytes()).map_or(0, |address| address.expose_provenance())
        };
        Some(std::ptr::with_exposed_provenance_mut(*export.address.get_or_init(find)))
            .filter(|address: &*mut c_void| !address.is_null())
    }

    /// The table for a symbol or a prefix, and what is left of it.
    fn table<'a>(&self, symbol: &'a str) -> Option<(&HashMap<String, Export>, &'a str)> {
        self.exports
            .iter()
            .zip(OUR_SYMBOLS)
            .find_map(|(table, prefix)| Some((table, symbol.strip_prefix(prefix)?)))
    }
}

// SAFETY: whoever loaded the library vouched for its symbols, and it stays mapped.
unsafe impl Symbols for Loaded {
    fn function(&self, prefix: &str, name: &str) -> Option<*mut c_void> {
        let symbol = || format!("{prefix}{name}");
        match self.exports[0].get(name).filter(|_| prefix == symbol::FUNCTION) {
            Some(export) => self.address(export, symbol),
            None => self.image.symbol(symbol().as_bytes()),
        }
    }

    fn variable(&self, symbol: &str) -> Option<(*mut c_void, usize)> {
        let (table, rest) = self.table(symbol)?;
        let export = table.get(rest)?;
        Some((self.address(export, || symbol.to_owned())?, export.size))
    }

    fn names(&self, prefix: &str) -> Vec<String> {
        let Some((table, rest)) = self.table(prefix) else { return Vec::new() };
        let mut names: Vec<String> =
            table.keys().filter_map(|name| Some(name.strip_prefix(rest)?.to_owned())).collect();
        names.sort_unstable();
        names
    }

    fn origin(&self) -> String {
        self.path.display().to_string()
    }

    fn released(&self) {
        self.image.detach_from_file();
    }
}
