//! Loads native ML kernels, operators and device backends into a running program.
//!
//! opdock speaks the ABI of Apache TVM FFI, so libraries that are built for that load unmodified.
//! Depending on this crate is all the set-up that a program needs.
//!
//! ```no_run
//! use opdock::{Module, Tensor};
//!
//! // SAFETY: we trust this library's code.
//! let kernels = unsafe { Module::load("kernels.so") }?;
//! let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], &[3])?;
//! let mut y = Tensor::zeros::<f32>(&[3])?;
//! kernels.function("add_one")?.call((&x, &mut y))?;
//! # Ok::<(), opdock::Error>(())
//! ```

pub mod backends;
pub mod plugins;
#[cfg(feature = "watch")]
mod watch;

pub use opdock_core::*;
pub use opdock_ops as ops;
pub use opdock_runtime::{
    LibraryFile, LoadOptions, MissingVersion, Need, Registrations, Requirements, embedded,
    is_guest, json,
};
#[cfg(feature = "watch")]
pub use watch::Watcher;

#[doc(hidden)]
pub use opdock_runtime as runtime;

/// Defines the ABI's C functions in this binary, for C, C++ or compiled kernels that are linked
/// into it. Use it once, in the crate that has `main`. Libraries that are loaded do not need it.
#[macro_export]
macro_rules! link_symbols {
    () => {
        $crate::runtime::export_abi!();

        const _: () = {
            use $crate::abi::*;
            use $crate::runtime::export_symbols;
            kernel_services!(export_symbols);
        };
    };
}
