//! The other runtime's own entry points and global functions.

use opdock_abi::{Api, TVMFFIByteArray};
use opdock_core::internal::status;
use opdock_core::{Function, Object, Result, Value, error};
use std::sync::OnceLock;

pub(super) static API: OnceLock<Api> = OnceLock::new();

fn too_old() -> opdock_core::Error {
    error!(RuntimeError, "the TVM FFI runtime in this process lacks a function that opdock needs")
}

pub(super) fn entry<F>(pick: impl FnOnce(&Api) -> Option<F>) -> Result<F> {
    API.get().and_then(pick).ok_or_else(too_old)
}

pub(super) fn find(name: &[u8]) -> Result<Option<Function>> {
    let get = entry(|api| api.TVMFFIFunctionGetGlobal)?;
    let mut handle = std::ptr::null_mut();
    // SAFETY: the name is valid during the call, and the handle is null or ours afterwards.
    unsafe {
        status(get(&TVMFFIByteArray::new(name), &mut handle))?;
        Value::from(Object::from_raw(handle)).get()
    }
}

pub(super) fn function(name: &str) -> Result<Function> {
    find(name.as_bytes())?.ok_or_else(too_old)
}
