//! Module objects, and the graph of their imports.

pub(crate) mod aligned;
pub(crate) mod context;
mod custom;
pub mod embedded;
pub(crate) mod symbols;
pub(crate) mod system;

pub(crate) use custom::CustomKind;

use crate::cxx;
use crate::locks::lock;
use opdock_abi::*;
use opdock_core::internal::{body, new_object, prefix_word};
use opdock_core::{Array, Function, Map, Module, ModuleKind, Result, Value, fail};
use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard};
use symbols::SymbolModule;

/// The fields that C++ expects after the header of any module.
#[repr(C)]
struct Common {
    imports: Array,
    /// Owns the functions that compiled code has looked up and now points to.
    lookups: Map,
}

pub(crate) enum Kind {
    Symbols(SymbolModule),
    Custom(CustomKind),
}

#[repr(C)]
struct Body {
    common: Common,
    kind: Kind,
}

impl Drop for Body {
    fn drop(&mut self) {
        // A library's code outlives its module, and so must what that code points to.
        if matches!(self.kind, Kind::Symbols(_)) {
            self.common
                .lookups
                .iter()
                .for_each(|(_, function)| context::keep_forever(function.clone()));
        }
    }
}

/// Guards the `Common` part of every module. It holds the values from `keep_forever`.
static GRAPH: Mutex<Vec<Value>> = Mutex::new(Vec::new());

/// Locks the imports and the cached lookups of every module.
pub(crate) fn freeze() -> MutexGuard<'static, Vec<Value>> {
    lock(&GRAPH)
}

pub(crate) fn new_module(kind: Kind) -> Result<Module> {
    let common = Common { imports: Array::new(&[]), lookups: Map::default() };
    // SAFETY: the body starts as a module's does, and its parts are `Send` and `Sync`.
    let object = unsafe { new_object(kTVMFFIModule, Body { common, kind }) };
    // SAFETY: the word is part of the new object's allocation.
    unsafe { prefix_word(object.as_raw()).write(cxx::module_vtable()) };
    Value::from(object).get()
}

/// What implements a module. A C++ class or another runtime's module gets a `CustomKind`.
pub(crate) enum Behaviour<'a> {
    Symbols(&'a SymbolModule),
    Custom(Cow<'a, CustomKind>),
}

impl std::ops::Deref for Behaviour<'_> {
    type Target = dyn ModuleKind;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Symbols(symbols) => *symbols,
            Self::Custom(custom) => &**custom,
        }
    }
}

/// What is behind a module that we made, or another runtime's module of a library that we loaded.
#[inline]
fn own_kind(module: &Module) -> Option<&Kind> {
    let handle = module.as_object().as_raw();
    // SAFETY: every module has a vtable pointer before its header, which tells ours from others.
    unsafe { (*prefix_word(handle) == cxx::module_vtable()).then(|| &(*body::<Body>(handle)).kind) }
        .or_else(|| crate::guest::library_behind(module))
}

pub(crate) fn behaviour(module: &Module) -> Result<Behaviour<'_>> {
    Ok(match own_kind(module) {
        Some(Kind::Symbols(symbols)) => Behaviour::Symbols(symbols),
        Some(Kind::Custom(custom)) => Behaviour::Custom(Cow::Borrowed(custom)),
        None if crate::is_guest() => {
            Behaviour::Custom(Cow::Owned(CustomKind::new(crate::guest::methods_of(module))?))
        }
        None => Behaviour::Custom(Cow::Owned(CustomKind::new(cxx::methods_of(module)?)?)),
    })
}

fn common<'a>(
    module: &'a Module,
    _lock: &'a mut MutexGuard<'static, Vec<Value>>,
) -> &'a mut Common {
    // SAFETY: every module starts with these fields, and the lock makes the borrow exclusive.
    unsafe { &mut *body(module.as_object().as_raw()) }
}

pub(crate) fn imports(module: &Module) -> Array {
    common(module, &mut freeze()).imports.clone()
}

/// The getter of the reflected field `imports_`.
pub(crate) unsafe extern "C" fn read_imports(field: *mut c_void, out: *mut TVMFFIAny) -> c_int {
    let _lock = freeze();
    // SAFETY: `field` points to a module's `imports`, which the lock guards, and `out` is writable.
    unsafe { out.write(Value::from((*field.cast::<Array>()).clone()).into_raw()) };
    0
}

/// `root` and all that it imports, depth first and each once.
fn walk(
    root: &Module,
    mut imports_of: impl FnMut(&Module) -> Array,
) -> impl Iterator<Item = Module> {
    let (mut pending, mut seen) = (vec![root.clone()], HashSet::new());
    std::iter::from_fn(move || {
        let module = std::iter::from_fn(|| pending.pop())
            .find(|module| seen.insert(module.as_object().as_raw()))?;
        pending.extend(imports_of(&module).iter().rev().filter_map(Value::downcast_ref).cloned());
        Some(module)
    })
}

pub(crate) fn reachable(root: &Module) -> impl Iterator<Item = Module> {
    walk(root, imports)
}

/// The first answer that `module` gives, or, if `in_imports`, that one of its imports does.
#[inline]
pub(crate) fn search<T>(
    module: &Module,
    in_imports: bool,
    ask: impl Fn(&Module) -> Result<Option<T>>,
) -> Result<Option<T>> {
    match ask(module)? {
        None if in_imports => {
            reachable(module).skip(1).find_map(|import| ask(&import).transpose()).transpose()
        }
        answer => Ok(answer),
    }
}

/// One of the module's own functions. It keeps the module alive.
#[inline]
pub(crate) fn own_function(module: &Module, name: &str) -> Result<Option<Function>> {
    match own_kind(module) {
        Some(Kind::Symbols(symbols)) => Ok(symbols.exported(name, Some(module.clone()))),
        _ => behaviour(module)?.function(name),
    }
}

fn set_imports(module: &Module, imports: Array) {
    let _old = std::mem::replace(&mut common(module, &mut freeze()).imports, imports);
}

pub(crate) fn clear_imports(module: &Module) {
    set_imports(module, Array::new(&[]));
}

pub(crate) fn import(module: &Module, other: &Module) -> Result<()> {
    let mut lock = freeze();
    let is_importer = |found: Module| found.as_object() == module.as_object();
    if walk(other, |module| common(module, &mut lock).imports.clone()).any(is_importer) {
        fail!(
            RuntimeError,
            "Cyclic dependency: a module cannot import itself, or a module that imports it"
        );
    }
    let imports = &mut common(module, &mut lock).imports;
    *imports = imports.iter().cloned().chain([other.clone().into()]).collect();
    Ok(())
}

/// A function for compiled code in `module`: from its imports, or else a global one.
/// The function lives as long as the module, at least.
fn lookup_for(module: &Module, name: &str) -> Result<Function> {
    if let Some(known) = common(module, &mut freeze()).lookups.get(name)? {
        return known.get();
    }
    let imported =
        reachable(module).skip(1).find_map(|import| own_function(&import, name).transpose());
    let Some(function) = imported.transpose()? else { return context::global_for_kernel(name) };
    let mut lock = freeze();
    let lookups = &mut common(module, &mut lock).lookups;
    if let Some(known) = lookups.get(name)? {
        return known.get();
    }
    lookups.insert(name, function.clone())?;
    Ok(function)
}
