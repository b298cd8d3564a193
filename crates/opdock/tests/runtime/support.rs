//! What several groups of tests share.

use opdock::{Args, FromValue, Module, Result, Value, registry};
use opdock_testkit::{cached_plugin, prerequisite, python};
use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

/// The releases of the reference whose headers plugins are built against.
pub const RELEASES: [&str; 5] = ["0.1.0", "0.1.6", "0.1.9", "0.1.12", "0.1.16"];

pub fn load(path: impl AsRef<Path>) -> Result<Module> {
    // SAFETY: tests load only their own fixtures and known libraries, and keep to their contracts.
    unsafe { Module::load(path) }
}

/// `interop.cc`, built against the headers of one release.
pub fn interop_plugin(release: &str) -> Option<Module> {
    let include = format!("-I{}", prerequisite(&format!("headers/{release}"))?.display());
    let flags = [&include, &format!("-DRELEASE=\"{release}\""), "-fvisibility=hidden"];
    Some(load(cached_plugin("tests/fixtures/interop.cc", &flags)).unwrap())
}

/// A function of `relay.c`, which passes its last argument on to its first.
pub fn relay(way: &str) -> opdock::Function {
    load(cached_plugin("tests/fixtures/relay.c", &["-pthread"])).unwrap().function(way).unwrap()
}

/// The answer of `oracles.py`.
pub fn oracle(args: &[impl AsRef<OsStr>]) -> Option<serde_json::Value> {
    let args: Vec<&OsStr> = args.iter().map(AsRef::as_ref).collect();
    Some(serde_json::from_str(&python("tests/fixtures/oracles.py", &args)?).unwrap())
}

/// Calls a global function.
pub fn global<R: FromValue>(name: &str, args: impl Args) -> Result<R> {
    registry::get(name)?.call_as(args)
}

/// A value as text, which is how tests compare nested ones.
pub fn show(value: impl Into<Value>) -> String {
    format!("{:?}", value.into())
}

/// Tells whether something that was given a clone has been dropped.
#[derive(Clone, Default)]
pub struct Witness(Arc<()>);

impl Witness {
    pub fn is_held(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// A function object that holds a clone.
    pub fn function(&self) -> opdock::Function {
        let held = self.clone();
        opdock::Function::new(move || held.is_held())
    }
}

/// Calls an entry point as C would, and turns its status into a result.
macro_rules! c {
    ($name:ident($($arg:expr),* $(,)?)) => {
        opdock::internal::status(opdock::runtime::entry::$name($($arg),*))
    };
}
pub(crate) use c;

/// Runs `call` with the address of a zeroed result, and returns that result.
///
/// # Safety
/// All zeros are a valid `T`.
pub unsafe fn out<T>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    // SAFETY: the caller picks a `T` for which all zeros are valid.
    let mut result = unsafe { std::mem::zeroed() };
    call(&raw mut result).map(|()| result)
}
