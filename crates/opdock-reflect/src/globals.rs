//! This crate's operations, as global functions.

use crate::{
    Structural, classes, compare, deep_copy, equal, from_json_graph, hash, hooks, path, repr,
    rewrite, structural, to_json_graph,
};
use opdock_core::registry::{self, Global};
use opdock_core::{Call, Function, IntoFunction, Result, Value};
use std::cmp::Ordering;

fn add(global: Global<'_>) -> Result<()> {
    // SAFETY: each of this crate's functions does what the ABI specifies for its name.
    unsafe { global.allow_reserved() }.register()
}

pub(crate) fn define<Params>(name: &str, body: impl IntoFunction<Params>) -> Result<()> {
    add(Global::new(name, body))
}

pub(crate) fn define_variadic(name: &str, body: fn(Call<'_>) -> Result<Value>) -> Result<()> {
    add(Global::from_function(name, Function::variadic(body)))
}

fn options(map_free_vars: bool, skip_tensor_content: bool) -> Structural {
    Structural::new().map_free_vars(map_free_vars).skip_tensor_content(skip_tensor_content)
}

/// Registers the types, hooks and functions. The runtime calls it once, when it starts.
pub fn register() -> Result<()> {
    hooks::create_columns()?;
    classes::register()?;
    path::register()?;
    rewrite::register()?;
    structural::register()?;

    define("ffi.DeepCopy", deep_copy)?;
    define("ffi.ReprPrint", repr)?;
    define("ffi.RecursiveHash", |value: &Value| hash(value).map(u64::cast_signed))?;
    define("ffi.RecursiveEq", equal)?;
    for (name, accepts) in [
        ("ffi.RecursiveLt", Ordering::is_lt as fn(Ordering) -> bool),
        ("ffi.RecursiveLe", Ordering::is_le),
        ("ffi.RecursiveGt", Ordering::is_gt),
        ("ffi.RecursiveGe", Ordering::is_ge),
    ] {
        define(name, move |a: &Value, b: &Value| compare(a, b).map(accepts))?;
    }

    define("ffi.StructuralEqual", |a: &Value, b: &Value, map: bool, skip: bool| {
        options(map, skip).equal(a, b)
    })?;
    define("ffi.GetFirstStructuralMismatch", |a: &Value, b: &Value, map: bool, skip: bool| {
        options(map, skip).first_mismatch(a, b)
    })?;
    define("ffi.StructuralHash", |value: &Value, map: bool, skip: bool| {
        options(map, skip).hash(value).map(u64::cast_signed)
    })?;

    define("ffi.ToJSONGraph", to_json_graph)?;
    define("ffi.FromJSONGraph", from_json_graph)?;
    define("ffi.ToJSONGraphString", |value: &Value, metadata: &Value| {
        registry::get("ffi.json.Stringify")?.call((to_json_graph(value, metadata)?, ()))
    })?;
    define("ffi.FromJSONGraphString", |text: &Value| {
        from_json_graph(&registry::get("ffi.json.Parse")?.call((text,))?)
    })
}
