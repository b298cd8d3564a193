//! The registry, as global functions.

use super::{define, define_unsafe, define_variadic};
use crate::entry::CallerHandle;
use crate::registry::{self, Details, Space};
use opdock_abi::{TVMFFIDeleter, TVMFFISafeCallType, c_void};
use opdock_core::{Function, Result, Value, error};

fn detail(name: &str, pick: fn(&Details) -> &String) -> Result<String> {
    let details = registry::get(Space::Global, name.as_bytes(), |entry| entry.details.clone());
    let details =
        details.ok_or_else(|| error!(RuntimeError, "there is no global function `{name}`"))?;
    Ok(details.map(|details| pick(&details).clone()).unwrap_or_default())
}

/// A function that gives the number of names for a negative index, and otherwise a name.
pub(crate) fn name_lister(names: Vec<Vec<u8>>) -> Function {
    Function::new(move |index: i64| -> Result<Value> {
        let Ok(at) = usize::try_from(index) else { return Ok(names.len().into()) };
        let name = names
            .get(at)
            .ok_or_else(|| error!(IndexError, "Index {index} out of bounds {}", names.len()))?;
        Ok(Value::string_from_bytes(name))
    })
}

/// The global functions whose names start with `prefix`, by name, as they were at one moment.
pub(crate) fn find_globals(prefix: &str) -> Vec<Value> {
    registry::entries(Space::Global, prefix.as_bytes()).into_values().collect()
}

/// Defines `ffi.FunctionRemoveGlobal`, which refuses reserved names when safe Rust calls it.
pub(crate) fn define_remover(remove: fn(&str) -> Result<bool>) -> Result<()> {
    define_variadic("ffi.FunctionRemoveGlobal", move |call| {
        let name: String = call.arg(0)?;
        if call.is_from_safe_code() {
            opdock_core::registry::check_not_reserved(&name)?;
        }
        remove(&name).map(Value::from)
    })
}

pub(super) fn register() -> Result<()> {
    define_remover(|name| registry::remove(Space::Global, name.as_bytes()))?;
    define("opdock.FindGlobals", find_globals)?;
    define("ffi.FunctionListGlobalNamesFunctor", || name_lister(registry::names(Space::Global)))?;
    define("ffi.GetGlobalFuncMetadata", |name: &str| detail(name, |details| &details.metadata))?;
    define("opdock.GetGlobalFuncDoc", |name: &str| detail(name, |details| &details.doc))?;
    define_unsafe("ffi.FunctionFromExternC", |call| {
        let handle = call.arg(0)?;
        // SAFETY: safe code is refused, and other callers pass C functions that accept `handle`.
        unsafe {
            let code = std::mem::transmute::<*mut c_void, Option<TVMFFISafeCallType>>(call.arg(1)?);
            let deleter = std::mem::transmute::<*mut c_void, Option<TVMFFIDeleter>>(call.arg(2)?);
            let code = code.ok_or_else(|| error!(ValueError, "the function's address is null"))?;
            Ok(Function::from_extern(code, handle, CallerHandle(handle, deleter)).into())
        }
    })
}
