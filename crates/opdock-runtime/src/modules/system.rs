//! The system lib: code that is linked into the program, and registers its symbols before `main`.

use super::symbols::{self, Symbols, is_function_name};
use crate::locks::{LoaderLock, lock};
use crate::registry::{self, IfTaken, Space, pending};
use opdock_abi::*;
use opdock_core::internal::{did_you_mean, listing};
use opdock_core::{Context, Module, Result, fail};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

const LINKER_ADVICE: &str = "a linker drops code that nothing refers to: link the object with \
    `opdock_build::link` or `--whole-archive`, and name a Rust crate with `use its_name as _;`";

/// # Safety
/// `address` is what the ABI says of the symbol `name`, for the life of the process.
pub(crate) unsafe fn register(name: &[u8], address: *mut c_void) -> Result<()> {
    if pending::owner().is_some() {
        return registry::set_value(Space::SystemSymbol, name, address.into(), IfTaken::Agree);
    }
    // Linked code registers before `main`, where no caller could handle an error.
    if find(name).is_some_and(|known| known != address) {
        let name = name.escape_ascii();
        log!(
            WARN,
            "the system lib's symbol `{name}` is already registered, and is registered again at another address"
        );
    }
    registry::set_value(Space::SystemSymbol, name, address.into(), IfTaken::Replace)
}

fn find(name: &[u8]) -> Option<*mut c_void> {
    registry::get(Space::SystemSymbol, name, |entry| entry.value.as_raw().ptr::<c_void>())
        .filter(|address| !address.is_null())
}

/// The symbols under one prefix.
pub(crate) struct Prefixed(pub(crate) String);

// SAFETY: `register` takes only addresses that are what their symbols name, and never go stale.
unsafe impl Symbols for Prefixed {
    fn function(&self, prefix: &str, name: &str) -> Option<*mut c_void> {
        // Compiled code asks for its functions by their whole names.
        let whole = format!("{}{name}", self.0);
        // Prefix and name together may spell one of the ABI's variables, such as `_library_bin`.
        let is_function = prefix != symbol::FUNCTION || is_function_name(&whole);
        find(format!("{prefix}{whole}").as_bytes())
            .filter(|_| is_function)
            .or_else(|| find(format!("{prefix}{name}").as_bytes()))
    }

    fn variable(&self, symbol: &str) -> Option<(*mut c_void, usize)> {
        let address = find(format!("{}{symbol}", self.0).as_bytes())?;
        // Data that is in no segment was made at run time, and only its own header gives its size.
        // SAFETY: both of the ABI's variables start with a word.
        let header = || unsafe { address.cast::<usize>().read_unaligned() };
        let declared = || header().saturating_add(8).min(isize::MAX as usize);
        Some((address, crate::os::bytes_in_segment_from(address).unwrap_or_else(declared)))
    }

    fn names(&self, prefix: &str) -> Vec<String> {
        registry::names_after(Space::SystemSymbol, &format!("{prefix}{}", self.0))
    }

    fn is_compiled_by_tvm(&self, function: &str) -> bool {
        // The slot has the prefix that the code was compiled with, which may not be this one.
        let has_slot =
            |prefix: &str| find([prefix, symbol::LIBRARY_CTX].concat().as_bytes()).is_some();
        let starts_with_one = |name: &str| name.char_indices().any(|(at, _)| has_slot(&name[..at]));
        starts_with_one(&[&self.0, function].concat()) || starts_with_one(function)
    }

    fn origin(&self) -> String {
        format!("the system lib `{}`", self.0)
    }

    fn advice(&self) -> Option<String> {
        Some(LINKER_ADVICE.to_owned())
    }
}

/// Fails unless something is registered under `prefix`.
pub(crate) fn check_prefix(prefix: &str) -> Result<()> {
    let under = Prefixed(prefix.to_owned());
    if prefix.is_empty()
        || !under.names(symbol::FUNCTION).is_empty()
        || under.variable(symbol::LIBRARY_BIN).is_some()
    {
        return Ok(());
    }
    let names = Prefixed(String::new()).function_names();
    let starts = names.iter().flat_map(|name| name.match_indices('_').map(|(at, _)| &name[..=at]));
    let hint = did_you_mean(prefix, starts.collect::<std::collections::BTreeSet<_>>());
    fail!(
        LookupError,
        "the system lib has nothing under the prefix `{prefix}`{hint}\n  its functions: {}\n  {LINKER_ADVICE}",
        listing(&names)
    )
}

/// The module for a prefix. The first call that succeeds imports its embedded modules.
pub(crate) fn module(prefix: &str) -> Result<Module> {
    static MODULES: Mutex<BTreeMap<String, ([usize; 2], Module)>> = Mutex::new(BTreeMap::new());
    let _one_at_a_time = LoaderLock::acquire();
    // A library that is loaded or reloaded later brings its own data and context slot.
    let variables = [symbol::LIBRARY_BIN, symbol::LIBRARY_CTX]
        .map(|symbol| find(format!("{prefix}{symbol}").as_bytes()).map_or(0, <*mut c_void>::addr));
    if let Some((_, module)) = lock(&MODULES).get(prefix).filter(|(known, _)| *known == variables) {
        return Ok(module.clone());
    }
    let module = symbols::open(Arc::new(Prefixed(prefix.to_owned())))
        .context(|| format!("cannot open the system lib `{prefix}`"))?;
    if check_prefix(prefix).is_ok() {
        let _replaced = lock(&MODULES).insert(prefix.to_owned(), (variables, module.clone()));
    }
    Ok(module)
}
