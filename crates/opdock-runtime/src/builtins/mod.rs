//! The `ffi.*` global functions, and opdock's additions to them.

mod containers;
mod functions;
mod modules;
mod objects;
mod unreflected;

pub(crate) use functions::name_lister;
pub(crate) use modules::format_of;
pub(crate) use unreflected::fill_gaps;

use crate::json;
use opdock_core::registry::{Global, register as define};
use opdock_core::{Call, Function, Result, Value};

fn define_variadic(
    name: &str,
    body: impl Fn(Call<'_>) -> Result<Value> + Send + Sync + 'static,
) -> Result<()> {
    Global::from_function(name, Function::variadic(body)).register()
}

/// Defines a function that can cause undefined behaviour, and so refuses safe Rust.
fn define_unsafe(
    name: &'static str,
    body: impl Fn(Call<'_>) -> Result<Value> + Send + Sync + 'static,
) -> Result<()> {
    define_variadic(name, move |call| {
        call.refuse_safe_code(name)?;
        body(call)
    })
}

pub(crate) fn register() -> Result<()> {
    containers::register()?;
    functions::register()?;
    modules::register()?;
    objects::register()?;
    define("ffi.json.Parse", |text: &str| json::parse(text))?;
    define("ffi.json.Stringify", |value: &Value, indent: Option<usize>| {
        json::stringify(value, indent)
    })
}
