//! Placeholders for reflection, so that C++ which expects it does not abort a host without it.
//!
//! Code inlined from the headers throws if one of these columns is missing, in an initialiser or in
//! a function that may not throw.

use crate::types;
use opdock_abi::*;
use opdock_core::{Function, Result, Value, error};

const TRAVERSALS: [&str; 3] = ["__s_visit__", "__s_mutate__", "__s_maybe_inplace_mutate__"];

/// Runs after `EXTENSIONS`, and adds only the attribute columns that they have not.
pub(crate) fn fill_gaps() -> Result<()> {
    for name in ["__ffi_enum__", "__ffi_shallow_copy__"] {
        types::set_attribute(kTVMFFINone, name.as_bytes(), &Value::NONE)?;
    }
    // With no hook, a container would silently seem to be empty.
    let refusal = Value::from(Function::variadic(|_| {
        Err(error!(RuntimeError, "traversing a container needs opdock's `reflect` feature"))
    }));
    for name in TRAVERSALS.map(str::as_bytes) {
        if types::column(name).is_null() {
            let containers = [kTVMFFIArray, kTVMFFIList, kTVMFFIMap, kTVMFFIDict];
            containers
                .into_iter()
                .try_for_each(|index| types::set_attribute(index, name, &refusal))?;
        }
    }
    Ok(())
}
