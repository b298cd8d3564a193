//! Helpers that the macros' generated code calls.

use crate::error::raised::{guard, status};
use crate::sys::calls::TVMFFIEnvModRegisterSystemLibSymbol;
use crate::{Call, DType, Result};
use opdock_abi::*;
use std::ffi::CString;
use std::io::Write;

/// The dtype of the first tensor in the arguments at these positions.
#[inline]
pub fn dtype_among(call: &Call<'_>, positions: &[usize]) -> Option<DType> {
    positions.iter().find_map(|at| Some(call.get(*at)?.tensors().next()?.1.dtype()))
}

/// Runs a registration while a library is being loaded, when there is no caller to tell.
/// opdock's own loader learns of a clash from the registry, and fails the load.
pub fn run_at_load(register: fn() -> Result<()>) {
    if crate::sys::api().is_some()
        && let Err(error) = status(guard(register))
    {
        _ = writeln!(std::io::stderr(), "opdock: {error}");
    }
}

/// If the crate is linked into a host, adds its symbol to the system lib under `<crate>_`.
///
/// # Safety
/// `address` is what the ABI expects of a symbol that starts with `prefix`.
pub unsafe fn register_if_linked(
    prefix: &str,
    module_path: &str,
    name: &str,
    address: *const c_void,
) -> Result<()> {
    if crate::sys::HOST.is_empty() {
        return Ok(());
    }
    let krate = module_path.split("::").next().unwrap_or_default();
    let symbol =
        CString::new(format!("{prefix}{krate}_{name}")).map_err(|error| error.to_string())?;
    // SAFETY: the name ends in NUL, and `address` is what the ABI expects under this prefix.
    status(unsafe { TVMFFIEnvModRegisterSystemLibSymbol(symbol.as_ptr(), address.cast_mut()) }?)
}

/// Runs an expression of type `Result<()>` when its binary is loaded, before `main`.
#[doc(hidden)]
#[macro_export]
macro_rules! at_load {
    ($register:expr) => {
        const _: () = {
            #[used]
            #[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
            #[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
            #[cfg_attr(
                not(any(windows, target_vendor = "apple")),
                unsafe(link_section = ".init_array")
            )]
            static AT_LOAD: extern "C" fn() = {
                extern "C" fn at_load() {
                    $crate::internal::run_at_load(|| $register);
                }
                at_load
            };
        };
    };
}
