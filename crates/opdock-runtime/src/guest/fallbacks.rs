//! What our backends provide for hosts that have no TVM, such as the loaders of device code.
//!
//! The other runtime cannot let a name be overridden silently, and would abort when TVM registered
//! its own. So they stay in our registry, and are lent to it only while it makes a module for us.

use super::{globals, theirs};
use crate::registry::{self, Space};
use opdock_core::{Function, Result, Value};

pub(super) fn find(name: &[u8]) -> Option<Function> {
    registry::get(Space::Fallback, name, |entry| entry.value.downcast_ref().cloned())?
}

pub(super) fn lend<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut lent = Vec::new();
    let lend_all =
        registry::entries(Space::Fallback, b"").into_iter().try_for_each(|(name, value)| {
            if theirs::find(&name)?.is_none() {
                globals::write(&name, &value.get()?, None)?;
                lent.push(Value::string_from_bytes(&name));
            }
            Ok(())
        });
    let outcome = lend_all.and_then(|()| body());
    for name in lent {
        theirs::function("ffi.FunctionRemoveGlobal")?.call((name,))?;
    }
    outcome
}
