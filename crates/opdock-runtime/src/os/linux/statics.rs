//! Keeps each build's inline and template statics its own.
//!
//! GCC marks those as "unique", and the loader then binds each name to its first definition in the
//! whole process, for good. In a copy the mark can be changed.

use crate::locks::lock;
use crate::os::snapshot::Patch;
use crate::os::unix::{Handle, global_symbol};
use crate::os::{Dependency, LibraryFile, Opening, Place};
use foldhash::{HashMap, HashSet};
use object::LittleEndian as LE;
use object::elf::*;
use opdock_core::Result;
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

/// The `STB_GNU_UNIQUE` names that have been loaded, each with whether a copy has its own variable.
static CLAIMED: Mutex<BTreeMap<Vec<u8>, bool>> = Mutex::new(BTreeMap::new());

fn unique_names(file: &LibraryFile) -> impl Iterator<Item = &[u8]> {
    let symbols = file.tables.symbols.iter().filter(|raw| raw.st_bind() == STB_GNU_UNIQUE);
    symbols.map(|raw| file.tables.name(raw))
}

/// The unique names outside `std::`, whose statics may be shared between builds.
fn own_names(file: &LibraryFile) -> impl Iterator<Item = &[u8]> {
    let is_standard = |name: &&[u8]| {
        let scope = name.get(2..).unwrap_or_default();
        let start = scope.iter().position(|letter| !b"GVZNK".contains(letter)).unwrap_or(0);
        scope[start..].starts_with(b"St")
    };
    unique_names(file).filter(move |name| !is_standard(name))
}

#[derive(Clone, Copy, PartialEq)]
enum Provider {
    Loaded,
    New,
}

/// Those of `names` that a dependency defines too, and so must be one variable for both.
fn shared_with<'a>(
    dependencies: &[Dependency],
    names: impl Iterator<Item = &'a [u8]>,
) -> HashMap<&'a [u8], Provider> {
    let (names, mut shared): (HashSet<_>, _) = (names.collect(), HashMap::default());
    for needed in dependencies.iter().rev().filter(|_| !names.is_empty()) {
        match (&needed.place, &needed.file) {
            (Place::Provided(Some(path)), _) => {
                Handle::if_loaded(path.as_os_str().as_bytes(), 0, |handle| {
                    let defined = names.iter().filter(|name| handle.symbol(name).is_some());
                    shared.extend(defined.map(|name| (*name, Provider::Loaded)));
                });
            }
            (Place::File(_), Some(file)) => {
                let defined = file.symbols().filter(|symbol| symbol.is_defined());
                let defined = defined.filter_map(|symbol| names.get(symbol.name));
                shared.extend(defined.map(|name| (*name, Provider::New)));
            }
            _ => {}
        }
    }
    shared
}

/// Whether, loaded in place, it would bind to another build's static, or miss its dependency's.
pub(super) fn would_share(file: &LibraryFile, dependencies: &[Dependency]) -> bool {
    let claimed = lock(&CLAIMED);
    let taken = || own_names(file).filter(|name| claimed.contains_key(*name));
    let shared = shared_with(dependencies, taken());
    taken().any(|name| claimed[name] || shared.get(name) != Some(&Provider::Loaded))
}

/// The symbol table for a copy, with each unique symbol made weak or imported from a dependency.
pub(super) fn patch(opening: &Opening<'_>) -> Result<Patch> {
    let (tables, claimed) = (&opening.file.tables, lock(&CLAIMED));
    let shared = shared_with(opening.dependencies, unique_names(opening.file));
    let mut symbols = tables.symbols.clone();
    for symbol in &mut symbols {
        if symbol.st_bind() == STB_GNU_UNIQUE {
            let name = tables.name(symbol);
            match shared.get(name) {
                // The dependency outlives this build, so the variable is best kept there.
                Some(by) if *by == Provider::Loaded || !claimed.contains_key(name) => {
                    symbol.set_st_info(STB_GLOBAL, symbol.st_type());
                    symbol.st_shndx.set(LE, SHN_UNDEF);
                    symbol.st_value.set(LE, 0);
                }
                _ => symbol.set_st_info(STB_WEAK, symbol.st_type()),
            }
        }
        if opening.binding.prefers_own_symbols
            && symbol.st_shndx.get(LE) != SHN_UNDEF
            && symbol.st_visibility() == STV_DEFAULT
        {
            symbol.st_other |= STV_PROTECTED;
        }
    }
    let bytes = object::bytes_of_slice(&symbols);
    Ok(match bytes == object::bytes_of_slice(&tables.symbols) {
        true => Patch::default(),
        false => Patch { offset: tables.symbol_table_offset()?, bytes: bytes.to_vec() },
    })
}

/// Notes the names of what has just been loaded.
pub(super) fn claim(opening: &Opening<'_>) {
    let new = opening.dependencies.iter().filter_map(Dependency::new_file).map(|it| (it, false));
    let mut claimed = lock(&CLAIMED);
    for (file, is_copy) in new.chain([(opening.file, opening.is_copy)]) {
        own_names(file).for_each(|name| *claimed.entry(name.to_vec()).or_default() |= is_copy);
    }
}

/// The symbols of `library` that `dependency` would bind to if both were loaded now, and would keep
/// using after a rebuild. Inline functions are left out, as all builds must agree on those.
pub(crate) fn borrowed_symbols(
    dependency: &LibraryFile,
    library: &LibraryFile,
) -> Result<Vec<Vec<u8>>> {
    let claimed = lock(&CLAIMED);
    let lends = |raw: &&Sym64<LE>| match raw.st_bind() {
        STB_GLOBAL => raw.st_shndx.get(LE) != SHN_UNDEF,
        STB_GNU_UNIQUE => claimed.contains_key(library.tables.name(raw)),
        _ => false,
    };
    let lent: HashSet<_> =
        library.tables.symbols.iter().filter(lends).map(|raw| library.tables.name(raw)).collect();
    let used = dependency.tables.relocations(&dependency.source, false)?.into_iter();
    let used = used.filter(|(_, raw)| raw.st_visibility() == STV_DEFAULT);
    let borrowed: HashSet<_> = used
        .map(|(_, raw)| dependency.tables.name(raw))
        .filter(|name| lent.contains(name) && global_symbol(name).is_none())
        .collect();
    Ok(borrowed.into_iter().map(<[u8]>::to_vec).collect())
}
