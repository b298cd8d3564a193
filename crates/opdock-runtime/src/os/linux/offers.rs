//! Opens libraries and stubs for PyTorch's extensions, which find them by name.

use super::stub::Stub;
use super::unnamed::Door;
use crate::os::Binding;
use crate::os::unix::Handle;
use object::elf::DT_SONAME;
use opdock_core::Result;
use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) fn is_loaded(name: &str) -> bool {
    Handle::if_loaded(name.as_bytes(), libc::RTLD_LOCAL, |_| ()).is_some()
}

/// # Safety
/// This runs the library's initialisers.
pub(crate) unsafe fn open_for_good(path: &Path, global: bool) -> Result<()> {
    // SAFETY: the caller trusts the library's initialisers.
    unsafe { Handle::open(path, Binding { global, ..Binding::default() }) }.map(drop)
}

/// Finds the symbols of a library that is loaded, and of those that it needs. It stays loaded.
pub(crate) fn symbols_of(
    name: &str,
) -> Option<impl Fn(&str) -> Option<*mut c_void> + Send + Sync + use<>> {
    // SAFETY: the library is loaded already, so opening it runs no initialiser.
    let handle = is_loaded(name)
        .then(|| unsafe {
            Handle::open(name.as_ref(), Binding { lazy: true, ..Binding::default() })
        })?
        .ok()?;
    Some(move |symbol: &str| handle.symbol(symbol.as_bytes()))
}

/// Loads a stub with these symbols for good, and returns its SONAME: `name`, or else a unique one.
/// The caller holds the loader's lock.
///
/// # Safety
/// Each address is a function with the signature that importers of its name expect.
pub(crate) unsafe fn offer(
    name: Option<&str>,
    symbols: Vec<(&str, *mut c_void)>,
) -> Result<PathBuf> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let name = name.map_or_else(
        || format!("opdock-imports-{:p}-{}", &COUNT, COUNT.fetch_add(1, Relaxed)),
        str::to_owned,
    );
    let stub = Stub { texts: vec![(DT_SONAME, name.clone().into())], symbols, ..Stub::default() };
    // SAFETY: the stub has no initialiser and no dependency, so no code runs.
    unsafe { open_for_good(&Door::open_to(&stub.write(&name)?)?.name, false) }.map(|()| name.into())
}
