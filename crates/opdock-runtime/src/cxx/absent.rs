//! Stands in for the C++ symbols when the `cxx` feature is off.

use opdock_abi::c_void;
use opdock_core::{Function, Module, Result, fail};

pub(crate) fn module_vtable() -> *const c_void {
    std::ptr::null()
}

pub(crate) fn symbols() -> Vec<(&'static str, *mut c_void)> {
    Vec::new()
}

pub(crate) fn methods_of(_: &Module) -> Result<Function> {
    fail!(TypeError, "a module that is a C++ class needs opdock's `cxx` feature")
}
