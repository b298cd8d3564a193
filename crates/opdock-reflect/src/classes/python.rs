//! What the `tvm_ffi` package calls to define a class in Python.

use super::instances;
use super::storage::Storage;
use crate::globals::{define, define_variadic};
use opdock_core::abi::*;
use opdock_core::internal::{calls::TVMFFIGetTypeInfo, status};
use opdock_core::types::TypeInfo;
use opdock_core::{Call, Result, Value, error, fail, registry};
use std::ptr::with_exposed_provenance_mut;

/// Only Rust types have this attribute. Zeroed memory is not a valid object of such a type.
const RUST_LAYOUT: &str = "__opdock_layout__";

type Convert = unsafe extern "C" fn(*mut c_void, *const TVMFFIAny, *mut TVMFFIAny) -> c_int;

/// Takes a field's type, and the addresses of a converter and of the function that runs it.
fn make_setter(call: Call<'_>) -> Result<Value> {
    call.refuse_safe_code("ffi.MakeFieldSetter")?;
    let (converter, code) = (call.arg::<usize>(1)?, with_exposed_provenance_mut(call.arg(2)?));
    // SAFETY: safe callers are refused, and any other passes null or the address of a `Convert`.
    let convert = unsafe { std::mem::transmute::<*mut c_void, Option<Convert>>(code) };
    let convert = convert.ok_or_else(|| error!(ValueError, "the converter's address is null"))?;
    let setter = Storage::of_index(call.arg(0)?)?.setter(move |value| {
        let (value, mut converted) = (value.clone(), TVMFFIAny::NONE);
        // SAFETY: the unsafe caller gave `convert` with its `converter`, and we own the result.
        unsafe {
            status(convert(
                with_exposed_provenance_mut(converter),
                value.as_raw(),
                &mut converted,
            ))?;
            Ok(Value::from_raw(converted))
        }
    });
    Ok(setter.into())
}

/// Takes the index of a type that has all its fields, and the size of its objects.
fn complete_class(call: Call<'_>) -> Result<Value> {
    call.refuse_safe_code("ffi._PyClassRegisterTypeAttrColumns")?;
    let index: i32 = call.arg(0)?;
    // SAFETY: safe callers are refused. Any other passes a registered type that has all its fields,
    // and for which zeroed memory is a valid object.
    unsafe {
        let info = TypeInfo::from_raw(TVMFFIGetTypeInfo(index)?);
        let info = info.ok_or_else(|| error!(ValueError, "there is no type with index {index}"))?;
        if let Some(base) = info.lineage().find(|base| base.attribute(RUST_LAYOUT).is_some()) {
            fail!(TypeError, "`{info:?}` cannot derive from `{base:?}`, which is a Rust type");
        }
        instances::provide(info, call.arg(1)?)?;
    }
    registry::get("ffi._RegisterFFIInit")?.call((index,))
}

pub(super) fn register() -> Result<()> {
    define("ffi.MakeFieldGetter", |declared: i32| {
        Storage::of_index(declared).map(|storage| storage.getter as usize)
    })?;
    define_variadic("ffi.MakeFieldSetter", make_setter)?;
    define_variadic("ffi._PyClassRegisterTypeAttrColumns", complete_class)
}
