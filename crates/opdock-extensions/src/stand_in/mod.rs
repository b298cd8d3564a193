//! opdock's own implementation of PyTorch's stable C ABI.
//!
//! Each file here has one family of the C functions, and `aten` has the operators behind them.

mod array;
mod aten;
mod aten_functions;
mod boundary;
mod constants;
mod containers;
mod cuda;
mod tensors;
mod threads;

pub use array::set_filler;
pub(crate) use aten::call as call_aten;
pub use aten::has_operator;
pub(crate) use boundary::{Out, Text, c_functions, status, take_failure, text};
pub(crate) use cuda::backend;

use std::ffi::c_void;

/// The name and the address of each of its functions.
pub fn stand_in_functions() -> impl Iterator<Item = (&'static str, *mut c_void)> {
    let families = [
        aten_functions::FUNCTIONS,
        boundary::PLAIN_FUNCTIONS,
        constants::FUNCTIONS,
        constants::PLAIN_FUNCTIONS,
        containers::FUNCTIONS,
        cuda::FUNCTIONS,
        cuda::PLAIN_FUNCTIONS,
        tensors::FUNCTIONS,
        tensors::SCALAR_FUNCTIONS,
        threads::FUNCTIONS,
        threads::PLAIN_FUNCTIONS,
    ];
    families.into_iter().flatten().copied().chain(crate::intercepted())
}
