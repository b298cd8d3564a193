//! Functions that fail in place of those that nothing provides.
//!
//! An extension has many operators, and few of them call any one function. So it loads all the
//! same, and only a call that reaches the function fails.

use crate::{Provider, cxx, registration};
use opdock_core::internal::lock;
use opdock_core::{Result, ensure, error};
use std::ffi::c_void;
use std::sync::Mutex;

/// PyTorch's own functions, and those of the libraries that an extension expects to come with it.
const FAMILIES: [&str; 5] = ["aoti_", "torch_", "Py", "_Py", "cublas"];
/// Wheels import this from a newer libstdc++ without saying so. It is for a string that replaces a
/// part of itself with another.
const REPLACE_COLD: &str =
    "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE15_M_replace_coldEPcmPKcmm";

/// Whether an extension loads without this symbol.
pub fn may_lack(name: &str) -> bool {
    name == REPLACE_COLD || FAMILIES.iter().any(|start| name.starts_with(start))
}

/// The name that each function stands for.
static NAMES: Mutex<Vec<String>> = Mutex::new(Vec::new());

macro_rules! table {
    ($($digit:literal)*) => { table!(@ [$($digit)*] $($digit)*) };
    (@ $lows:tt $($high:literal)*) => { [$(table!(# $high $lows)),*] };
    (# $high:literal [$($low:literal)*]) => { [$(fail::<$high, $low>),*] };
}

static FUNCTIONS: [[unsafe extern "C-unwind" fn() -> usize; 16]; 16] =
    table!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

unsafe extern "C-unwind" fn fail<const HIGH: usize, const LOW: usize>() -> usize {
    // SAFETY: only an extension's imports are bound to this function, so its caller is one.
    unsafe { fail_as(HIGH * 16 + LOW) }
}

/// Throws, since the extension may ignore a status, or expect another type of result.
///
/// # Safety
/// The caller's caller is an extension.
#[inline(never)]
unsafe fn fail_as(slot: usize) -> usize {
    let name = lock(&NAMES)[slot].clone();
    let reason = match Provider::chosen().is_some_and(Provider::is_real) {
        _ if name == REPLACE_COLD => "needs a newer C++ library (libstdc++)",
        true => "the PyTorch in this process lacks",
        false if name.contains("Py") => "needs Python",
        false => "opdock's stand-in for PyTorch lacks",
    };
    let message = format!("the extension called `{name}`, which {reason}");
    // An exception would end the process during a load.
    if registration::fail_load(error!(NotImplementedError, "{message}")) {
        return 0;
    }
    // SAFETY: C++ frames may be unwound, and so may this one and its caller's.
    unsafe { cxx::throw(&message) }
}

/// A function that fails with an error that has this name.
pub fn failing_function(name: &str) -> Result<*mut c_void> {
    let (mut names, functions) = (lock(&NAMES), FUNCTIONS.as_flattened());
    let slot = names.iter().position(|known| known == name).unwrap_or(names.len());
    ensure!(
        slot < functions.len(),
        OSError,
        "over {slot} functions of PyTorch are missing, such as `{name}`"
    );
    if slot == names.len() {
        names.push(name.to_owned());
    }
    Ok(functions[slot] as *mut c_void)
}
