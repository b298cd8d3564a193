//! The slots through which compiled code reaches the runtime and its own module.

use super::{freeze, lookup_for};
use crate::entry;
use crate::registry::{self, IfTaken, Space};
use opdock_abi::*;
use opdock_core::internal::{api, prefix_word};
use opdock_core::{Function, Module, Result, Value, WeakObject, error};
use std::sync::atomic::{AtomicPtr, Ordering};

pub(super) fn keep_forever(value: Value) {
    let mut kept = freeze();
    if !kept.iter().any(|known| known.as_raw() == value.as_raw()) {
        kept.push(value);
    }
}

/// Points a library's `__tvm_ffi__library_ctx` at its module, without keeping the module alive.
///
/// # Safety
/// `slot` is the address of that symbol.
pub(super) unsafe fn set_library_context(slot: *mut c_void, module: &Module) {
    // The header must stay readable for as long as the library's code can run.
    std::mem::forget(module.as_object().downgrade());
    let start = prefix_word(module.as_object().as_raw());
    // SAFETY: `slot` is the library's context variable: one aligned, writable pointer.
    unsafe { AtomicPtr::from_ptr(slot.cast()).store(start, Ordering::Release) }
}

/// Compiled code caches the handle that it gets. So this returns a forwarder that is never freed,
/// and calls whichever global function has the name at the time.
pub(super) fn global_for_kernel(name: &str) -> Result<Function> {
    let current = |name: &str| {
        opdock_core::registry::find(name).ok_or_else(|| {
            error!(RuntimeError, "compiled code calls `{name}`, which is neither in its module's imports nor a global function")
        })
    };
    current(name)?;
    let stand_in = || registry::get(Space::StandIn, name.as_bytes(), |entry| entry.value.get());
    stand_in().unwrap_or_else(|| {
        let owned = name.to_owned();
        // SAFETY: nothing is taken from the arguments, which are only passed on.
        let forward = Function::variadic(move |call| unsafe { call.forward(&current(&owned)?) });
        registry::set_for_good(Space::StandIn, name.as_bytes(), forward.into()).get()
    })
}

/// Finds a function for compiled code. The handle is borrowed, and valid while that code can run.
///
/// # Safety
/// `context` is null, or the value of a library's context slot.
pub(crate) unsafe fn lookup_from_imports(
    context: *mut c_void,
    name: &str,
) -> Result<TVMFFIObjectHandle> {
    let header = context.cast::<*const c_void>().wrapping_add(1).cast();
    // SAFETY: a context is the word before a module's header, which is still allocated.
    let module = if context.is_null() { None } else { unsafe { WeakObject::upgrade_raw(header) } };
    let function = match module {
        Some(module) => lookup_for(Value::from(module).expect_ref()?, name)?,
        None => global_for_kernel(name)?,
    };
    Ok(function.as_object().as_raw())
}

/// Says what to put in the slot `name` of libraries that are loaded from now on.
pub(crate) fn register(name: &[u8], address: *mut c_void) -> Result<()> {
    registry::set_value(Space::ContextSymbol, name, address.into(), IfTaken::Replace)
}

/// What someone has registered for a slot, in place of our own function.
pub(crate) fn registered(name: &[u8]) -> Option<*mut c_void> {
    registry::get(Space::ContextSymbol, name, |entry| entry.value.as_raw().ptr())
}

macro_rules! addresses {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $ret:ty;)*) => {
        [$((stringify!($name), entry::$name as *mut c_void)),*]
    };
}

macro_rules! addresses_in_use {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $ret:ty;)*) => {{
        let api = api().copied().unwrap_or_default();
        [$((stringify!($name), api.$name.map(|function| function as *mut c_void))),*]
    }};
}

/// The functions of the runtime in use, by name.
pub(crate) fn abi_functions() -> impl Iterator<Item = (&'static str, *mut c_void)> {
    entry_points!(addresses_in_use).into_iter().filter_map(|(name, address)| Some((name, address?)))
}

/// All that a library may import from our `libtvm_ffi.so`.
pub(crate) fn exported_symbols() -> impl Iterator<Item = (&'static str, *mut c_void)> {
    abi_functions().chain(crate::cxx::symbols())
}

/// Each slot that would be filled, with its value.
pub(crate) fn slots() -> Vec<(Vec<u8>, *mut c_void)> {
    let ours =
        kernel_functions().chain(abi_functions()).map(|(name, _)| format!("__{name}").into_bytes());
    let mut names: Vec<_> = ours.chain(registry::names(Space::ContextSymbol)).collect();
    names.sort_unstable();
    names.dedup();
    names.into_iter().filter_map(|name| slot_value(&name).map(|value| (name, value))).collect()
}

/// The services for TVM's kernels, by name.
pub(crate) fn kernel_functions() -> impl Iterator<Item = (&'static str, *mut c_void)> {
    kernel_services!(addresses).into_iter()
}

/// What goes in the slot `name`. The slot of a C function has its name after two underscores.
pub(crate) fn slot_value(name: &[u8]) -> Option<*mut c_void> {
    registered(name).or_else(|| {
        let function = name.strip_prefix(b"__")?;
        let mut ours = kernel_functions().chain(abi_functions());
        ours.find(|(name, _)| name.as_bytes() == function).map(|(_, address)| address)
    })
}

/// Whether the library's code would crash if the slot of this name stayed null.
pub(crate) fn is_required_slot(name: &[u8]) -> bool {
    name.starts_with(b"__TVM")
}
