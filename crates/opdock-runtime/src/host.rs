//! Chooses the process's one runtime, and starts ours on first use.

use crate::locks::LoaderLock;
use crate::{builtins, entry, guest, locks, types};
use opdock_abi::*;
use opdock_core::Result;
use opdock_core::internal::{HOST, api, find_loaded_runtime};
use std::sync::atomic::{AtomicBool, Ordering};

/// Functions through which the crates above this one add their globals when the runtime starts.
#[doc(hidden)]
#[linkme::distributed_slice]
pub static EXTENSIONS: [fn() -> Result<()>];

/// Not empty in a binary that exports the entry points itself, and so never uses another runtime.
#[doc(hidden)]
#[linkme::distributed_slice]
pub static OWN_RUNTIME_ONLY: [u8];

macro_rules! own_table {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $ret:ty;)*) => {
        Api { $($name: Some(entry::$name),)* }
    };
}

static IS_GUEST: AtomicBool = AtomicBool::new(false);

#[linkme::distributed_slice(HOST)]
static CHOOSE: fn() -> Api = || {
    let existing = if OWN_RUNTIME_ONLY.is_empty() { find_loaded_runtime() } else { None };
    IS_GUEST.store(existing.is_some(), Ordering::Relaxed);
    existing.map_or(entry_points!(own_table), guest::table)
};

/// Whether the process already had a runtime, which is used in place of this one.
pub fn is_guest() -> bool {
    api().is_some() && IS_GUEST.load(Ordering::Relaxed)
}

static STARTED: AtomicBool = AtomicBool::new(false);
static READY: AtomicBool = AtomicBool::new(false);

/// Whether this thread is registering the built-in types and functions.
pub(crate) fn is_starting() -> bool {
    !READY.load(Ordering::Acquire) && LoaderLock::is_ours() && STARTED.load(Ordering::Relaxed)
}

/// Registers the built-in types and functions, if that has not happened yet.
#[inline]
pub(crate) fn start() {
    if !READY.load(Ordering::Acquire) {
        start_slowly();
    }
}

#[cold]
fn start_slowly() {
    type Register = fn() -> Result<()>;
    // Other threads wait here. This one re-enters as it registers, and returns at `STARTED`.
    let _lock = LoaderLock::acquire();
    if STARTED.swap(true, Ordering::Relaxed) {
        return;
    }
    locks::hold_across_fork();
    types::register_static_types();
    let stages: &[&[Register]] = match is_guest() {
        true => &[&[guest::register]],
        false => &[&[builtins::register], &EXTENSIONS, &[builtins::fill_gaps]],
    };
    for register in stages.iter().copied().flatten() {
        if let Err(error) = register() {
            log!(ERROR, "cannot register the built-in functions: {error}");
        }
    }
    READY.store(true, Ordering::Release);
}
