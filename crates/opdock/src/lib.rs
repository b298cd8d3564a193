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
//!
//! Loading is `unsafe`, as it runs the library's code. Calls need no `unsafe`, but foreign code
//! cannot be checked: pass as `&mut` each tensor that it writes, and see "Safety" in the manual's
//! `hosts.md`. Whatever fails, in any language, gives an [`Error`].
//!
//! # Where to look
//!
//! | To | See |
//! | --- | --- |
//! | Load a library and call it | [`Module`], [`Function`], [`LoadOptions`] |
//! | Pass data | [`Tensor`], [`TensorView`], [`Value`], [`DType`], [`Device`] |
//! | Have calls checked and outputs allocated | [`ops`] |
//! | Install, upgrade and uninstall plugins | [`plugins`], [`packs`] |
//! | Survive a kernel that crashes or hangs | [`plugins::InstallOptions::isolated`] |
//! | Run on OpenCL, CUDA or another device | [`backends`] |
//! | Give a library a callback | [`Function::new`], [`registry`] |
//! | Use a library's objects | [`Object`](struct@Object), [`types`] |
//! | Look at a library without running it | [`LibraryFile`], [`Requirements`] |
//! | Link kernels into the program | [`Module::system_lib`], [`link_symbols!`] |
//! | Write a plugin, which needs only `opdock-core` | [`export`], [`op`], [`Object`](derive@Object) |
//!
//! # Cargo features
//!
//! | Feature | Adds | Default |
//! | --- | --- | --- |
//! | `half` | `f16` and `bf16` as tensor elements | yes |
//! | `isolation` | Plugins that run in worker processes, on Linux | yes |
//! | `ndarray` | Conversions to and from its arrays, without copying | yes |
//! | `safetensors` | The module `safetensors`, which maps tensors from files | yes |
//! | `watch` | `Watcher`, and reloading after each build | yes |
//! | `cxx` | The C++ symbols that TVM's runtime library needs. It takes a C++ compiler. | no |
//! | `reflect` | The module `reflect`, which compares, copies and stores values. It takes a C compiler. | no |
//! | `torch` | Extensions on PyTorch's stable ABI, with no PyTorch, on Linux. It takes a C++ compiler. | no |

pub mod backends;
#[doc(hidden)]
pub mod metadata;
pub mod packs;
pub mod plugins;
#[cfg(feature = "watch")]
mod watch;

pub use opdock_core::*;
#[doc(inline)]
pub use opdock_ops as ops;
#[cfg(feature = "reflect")]
#[doc(inline)]
pub use opdock_reflect as reflect;
pub use opdock_runtime::{
    LibraryFile, LoadOptions, MissingVersion, Need, PyTorchNeeds, Registrations, Requirements,
    embedded, is_guest, json,
};
#[cfg(feature = "safetensors")]
#[doc(inline)]
pub use opdock_safetensors as safetensors;
#[cfg(feature = "watch")]
pub use watch::Watcher;

#[doc(hidden)]
pub use opdock_runtime as runtime;

#[cfg(feature = "reflect")]
#[doc(hidden)]
#[runtime::internal::linkme::distributed_slice(runtime::EXTENSIONS)]
#[linkme(crate = runtime::internal::linkme)]
pub static REFLECT: fn() -> Result<()> = reflect::register;

/// Defines the ABI's C functions in this binary, for C, C++ or compiled kernels that are linked
/// into it. Use it once, in the crate that has `main`. Libraries that are loaded do not need it.
#[macro_export]
macro_rules! link_symbols {
    () => {
        $crate::serve_c!();

        const _: () = {
            use $crate::abi::*;
            use $crate::runtime::export_symbols;
            kernel_services!(export_symbols);
        };
    };
}
