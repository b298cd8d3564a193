//! Forwards libraries' descriptions of types to the other runtime.
//!
//! That runtime cannot undo one, so it is forwarded at once, not staged. The reference throws a C++
//! exception at a second description of a type, so we hold that one back and fail the load.

use super::theirs;
use crate::entry::required;
use crate::locks::lock;
use crate::registry::{Owner, pending};
use opdock_abi::*;
use opdock_core::internal::{calls, guard, status};
use opdock_core::types::TypeInfo;
use opdock_core::{Result, error};
use std::collections::BTreeMap;
use std::sync::Mutex;

/// For each type index, the last owner whose description was refused. Used under the loader's lock.
static REFUSED: Mutex<BTreeMap<i32, Owner>> = Mutex::new(BTreeMap::new());

/// Whether this load's description of the type was refused, so that the rest of it is dropped.
fn is_refused(index: i32) -> bool {
    pending::owner().is_some_and(|owner| lock(&REFUSED).get(&index) == Some(&owner))
}

/// Skips `ffi._RegisterFFIInit` for a refused type. The C++ headers end each description with it.
pub(super) fn front_init_registration() -> Result<()> {
    const NAME: &str = "ffi._RegisterFFIInit";
    let Some(register) = theirs::find(NAME.as_bytes())? else { return Ok(()) };
    crate::builtins::define(NAME, move |index: i32| match is_refused(index) {
        true => Ok(()),
        false => register.call((index,)).map(drop),
    })
}

/// `taken` names what is registered already, if anything is.
fn pass_on(
    index: i32,
    taken: impl FnOnce(TypeInfo) -> Result<Option<String>>,
    register: impl FnOnce(&Api) -> Option<c_int>,
) -> c_int {
    guard(|| {
        if is_refused(index) {
            return Ok(());
        }
        let owner = pending::owner();
        // SAFETY: the function takes a plain number, and the record is the runtime's own.
        let info = unsafe { TypeInfo::from_raw(calls::TVMFFIGetTypeInfo(index)?) };
        let is_opdock =
            || Ok::<_, opdock_core::Error>(theirs::find(b"opdock.GetGlobalFuncDoc")?.is_some());
        let refusal = match info.map(taken).transpose()?.flatten() {
            // Another opdock lets its built-in types be overridden, so it checks for itself.
            Some(taken) if !is_opdock()? => error!(
                RuntimeError,
                "{taken} is already registered, so {} cannot register it. The other TVM FFI runtime in this process \
                 cannot take a type back: restart the process, or use opdock's own runtime",
                owner.as_ref().unwrap_or(&Owner::HOST)
            ),
            _ => match theirs::entry(register).and_then(status) {
                Ok(()) => return Ok(()),
                Err(refusal) => refusal,
            },
        };
        owner.into_iter().for_each(|owner| _ = lock(&REFUSED).insert(index, owner));
        pending::fail_for_good(refusal)
    })
}

pub(super) unsafe extern "C" fn add_field(index: i32, field: *const TVMFFIFieldInfo) -> c_int {
    // SAFETY: the C caller made `field` a valid description of a field of the type `index`.
    let add = |api: &Api| api.TVMFFITypeRegisterField.map(|add| unsafe { add(index, field) });
    pass_on(index, |_| Ok(None), add)
}

pub(super) unsafe extern "C" fn add_method(index: i32, method: *const TVMFFIMethodInfo) -> c_int {
    // SAFETY: the C caller made `method` a valid description of a method of the type `index`.
    let add = |api: &Api| api.TVMFFITypeRegisterMethod.map(|add| unsafe { add(index, method) });
    pass_on(index, |_| Ok(None), add)
}

pub(super) unsafe extern "C" fn set_metadata(index: i32, new: *const TVMFFITypeMetadata) -> c_int {
    let taken = |info: TypeInfo| {
        // SAFETY: a type's record lives for ever.
        let is_taken = !unsafe { (*info.as_raw()).metadata }.is_null();
        Ok(is_taken.then(|| format!("the type `{}`", info.key())))
    };
    // SAFETY: the C caller made `new` valid metadata for the type `index`.
    let set = |api: &Api| api.TVMFFITypeRegisterMetadata.map(|set| unsafe { set(index, new) });
    pass_on(index, taken, set)
}

pub(super) unsafe extern "C" fn set_attribute(
    index: i32,
    name: *const TVMFFIByteArray,
    value: *const TVMFFIAny,
) -> c_int {
    let taken = |info: TypeInfo| {
        // SAFETY: the C caller passes null or a byte array that is valid for the call.
        let name = String::from_utf8_lossy(unsafe { required(name)?.as_slice() });
        Ok(info.attribute(&name).map(|_| format!("the attribute `{name}` of `{}`", info.key())))
    };
    // SAFETY: the C caller keeps `name` and `value` valid for the call.
    let set = |api: &Api| api.TVMFFITypeRegisterAttr.map(|set| unsafe { set(index, name, value) });
    pass_on(index, taken, set)
}
