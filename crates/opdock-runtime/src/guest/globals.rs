//! What libraries register among the other runtime's global functions.
//!
//! That runtime aborts on a clash and does not record who registered a name. So during a load, each
//! registration is checked and staged in our registry, and then copied to the other runtime.

use super::theirs;
use crate::locks::lock;
use crate::registry::{self, Details, IfTaken, Key, Owner, Registered, Space, pending};
use opdock_abi::{TVMFFIAny, TVMFFIByteArray, TVMFFIMethodInfo, kTVMFFIFunction};
use opdock_core::internal::status;
use opdock_core::{Function, Result, Value};
use std::collections::BTreeMap;
use std::sync::Mutex;

/// A function that we have registered with the other runtime.
#[derive(Clone)]
struct Written {
    function: Function,
    /// What was there before, and comes back afterwards.
    displaced: Option<Function>,
}

/// Used under the loader's lock.
static WRITTEN: Mutex<BTreeMap<Vec<u8>, Written>> = Mutex::new(BTreeMap::new());

fn is_same(one: &Function, other: &Function) -> bool {
    one.as_object() == other.as_object()
}

/// Registers a function with the other runtime, in place of any other of that name.
pub(super) fn write(name: &[u8], function: &Function, details: Option<&Details>) -> Result<()> {
    let text =
        |pick: fn(&Details) -> &String| TVMFFIByteArray::new(details.map_or("", |it| pick(it)));
    let info = TVMFFIMethodInfo {
        name: TVMFFIByteArray::new(name),
        doc: text(|details| &details.doc),
        metadata: text(|details| &details.metadata),
        flags: 0,
        method: TVMFFIAny::from_ptr(kTVMFFIFunction, function.as_object().as_raw()),
    };
    let set = theirs::entry(|api| api.TVMFFIFunctionSetGlobalFromMethodInfo)?;
    // SAFETY: `info` and all that it points to outlive the call, and the runtime copies them.
    status(unsafe { set(&info, 1) })
}

/// Makes the other runtime have what our registry has under `name`, or else `displaced`.
fn mirror(name: &[u8], current: Option<&Function>, displaced: Option<Function>) -> Result<()> {
    let Some(entry) = registry::get(Space::Mirrored, name, Registered::clone) else {
        let _ended = lock(&WRITTEN).remove(name);
        return match displaced {
            Some(function) => write(name, &function, None),
            None => theirs::function("ffi.FunctionRemoveGlobal")?
                .call((Value::string_from_bytes(name),))
                .map(drop),
        };
    };
    let function: Function = entry.value.get()?;
    if current.is_none_or(|current| !is_same(current, &function)) {
        write(name, &function, entry.details.as_deref())?;
    }
    let _ended = lock(&WRITTEN).insert(name.to_vec(), Written { function, displaced });
    Ok(())
}

/// Registers a function on behalf of this thread's transaction. Other libraries' initialisers may
/// look for it in the other runtime, so it goes there at once.
pub(super) fn set(name: &[u8], entry: Registered, if_taken: IfTaken) -> Result<()> {
    let name = name.to_vec();
    let step = move || {
        let (key, current) = (Key::new(Space::Mirrored, &name), theirs::find(&name)?);
        let written = lock(&WRITTEN).get(&name).cloned();
        let displaced = match (written, &current) {
            (Some(ours), Some(current)) if is_same(&ours.function, current) => ours.displaced,
            (_, Some(_)) if if_taken == IfTaken::Fail => {
                let rival = pending::owner().unwrap_or(Owner::HOST);
                return pending::fail_this_time(registry::clash(&key, &Owner::HOST, &rival));
            }
            // The program has since removed or replaced whatever we had there.
            _ => {
                registry::stage(key.clone(), None);
                current.clone()
            }
        };
        registry::stage(key, Some((entry.clone(), if_taken)));
        mirror(&name, current.as_ref(), displaced)
    };
    step()?;
    pending::record(step);
    Ok(())
}

/// Restores the other runtime's names that a transaction has withdrawn or failed to commit.
pub(super) fn settle() {
    let is_stale = |(name, written): &(&Vec<u8>, &Written)| {
        let is_kept =
            |entry: &Registered| entry.value.as_object() == Some(written.function.as_object());
        registry::get(Space::Mirrored, name, is_kept) != Some(true)
    };
    let stale: Vec<_> = lock(&WRITTEN)
        .iter()
        .filter(is_stale)
        .map(|(name, it)| (name.clone(), it.clone()))
        .collect();
    for (name, Written { function, displaced }) in stale {
        let settled = theirs::find(&name).and_then(|current| match current {
            Some(current) if is_same(&current, &function) => mirror(&name, None, displaced),
            _ => {
                lock(&WRITTEN).remove(&name);
                Ok(())
            }
        });
        if let Err(error) = settled {
            log!(WARN, "cannot take back `{}`: {error}", name.escape_ascii());
        }
    }
}
