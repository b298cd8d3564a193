//! The `ffi.*` global functions, and opdock's additions to them.

pub(crate) mod containers;
mod functions;
mod modules;
mod objects;
mod unreflected;

pub(crate) use functions::{define_remover, find_globals, name_lister};
pub(crate) use modules::{format_of, register_methods as register_module_methods};
pub(crate) use unreflected::fill_gaps;

use crate::json;
use crate::registry::{self, Details, IfTaken, Registered, Space};
use crate::services::loops::thread_pool;
use opdock_abi::OpdockThreadPool;
use opdock_core::internal::{LEDGER, own_ledger};
use opdock_core::{Call, Function, IntoFunction, Result, Value};

/// Registers in our own registry, which a guest searches before the other runtime's.
fn add(name: &str, function: Function, metadata: String) -> Result<()> {
    let entry = Registered::new(function.into(), Some(Details { doc: String::new(), metadata }));
    registry::set(Space::Global, name.as_bytes(), entry, IfTaken::Fail)
}

pub(crate) fn define<Params, F: IntoFunction<Params>>(name: &str, body: F) -> Result<()> {
    add(name, body.into_function(Some(name)), F::metadata())
}

fn define_variadic(
    name: &str,
    body: impl Fn(Call<'_>) -> Result<Value> + Send + Sync + 'static,
) -> Result<()> {
    add(name, Function::variadic(body), String::new())
}

/// Defines a function that can cause undefined behaviour, and so refuses safe Rust.
pub(crate) fn define_unsafe(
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
    define(LEDGER, own_ledger)?;
    define(OpdockThreadPool::GETTER, thread_pool)?;
    define("ffi.json.Parse", |text: &str| json::parse(text))?;
    define("ffi.json.Stringify", |value: &Value, indent: Option<usize>| {
        json::stringify(value, indent)
    })
}
