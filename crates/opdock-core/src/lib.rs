//! Safe values, tensors, functions, objects, modules and errors of the TVM FFI ABI.
//!
//! This is all that a plugin needs. It holds no runtime: it finds that of whichever program loads
//! the plugin. A program that loads plugins depends on `opdock`, which re-exports this crate.
//!
//! The API is safe among Rust code. What foreign code leaves to its caller is under "Safety" in the
//! manual's `hosts.md`.
//!
//! Besides the failures that each function names, one that allocates may fail with a `MemoryError`,
//! and one that needs a runtime fails with a `RuntimeError` if the process has none. Where it
//! cannot return an error, running out of memory is a panic, which a [`Function`]'s caller gets as
//! a `MemoryError`.
//!
//! ```
//! use opdock_core::{Function, Tensor};
//!
//! let add_one = Function::new(|x: &[f32], y: &mut [f32]| {
//!     y.iter_mut().zip(x).for_each(|(y, x)| *y = x + 1.0);
//! });
//! let x = Tensor::from_vec(vec![1.0f32, 2.0], &[2])?;
//! let mut y = Tensor::zeros::<f32>(&[2])?;
//! add_one.call((&x, &mut y))?;
//! assert_eq!(y.as_slice::<f32>()?, [2.0, 3.0]);
//! # Ok::<(), opdock_core::Error>(())
//! ```

#[macro_use]
mod error;
mod class;
mod container;
mod device;
mod dtype;
mod export;
mod file_stamp;
mod float;
mod function;
mod lock;
mod module;
mod object;
pub mod parallel;
mod per_thread;
pub mod registry;
mod suggest;
mod sys;
mod tensor;
pub mod types;
mod value;

pub use class::{ObjectType, Ref};
pub use container::{Array, Dict, List, Map, Shape};
pub use device::{Device, StreamGuard};
pub use dtype::{DType, Element};
pub use error::{Context, Error, Result};
pub use float::Float;
pub use function::{Arg, Args, Call, Callable, FromArg, Function, IntoArg, IntoFunction, Return};
#[cfg(feature = "half")]
pub use half::{bf16, f16};
pub use module::{Module, ModuleKind};
pub use object::{Object, ObjectWrapper, WeakObject};
pub use opdock_abi as abi;
pub use opdock_macros::{Object, export, methods, op};
pub use tensor::{Tensor, TensorRef, TensorView, TensorViewMut, Untyped};
pub use value::{BigInt, Bytes, Described, FromValue, TypeSchema, Value};

/// What the macros and opdock's other crates use. It may change in any release, and the promise of
/// safety does not cover it.
#[doc(hidden)]
pub mod internal {
    pub use crate::class::{Class, FieldSpec, Reflected, register_class, register_method};
    pub use crate::container::{bytes_hash, combine_hashes, key_eq, key_hash, value_slots};
    pub use crate::error::no_memory::{try_append, try_collect, try_copy, try_push, try_write};
    pub use crate::error::raised::{guard, is_panic, put_local, raise, status, take_local};
    pub use crate::error::shorten::excerpt;
    pub use crate::export::*;
    pub use crate::file_stamp::FileStamp;
    pub use crate::function::{
        LEDGER, Naming, call_handle, function_metadata, is_own_function, own_ledger,
        serve as serve_export,
    };
    pub use crate::lock::lock;
    pub use crate::module::kind_as_function;
    pub use crate::object::alloc::{body, new_object, prefix_word};
    pub use crate::object::decrement;
    pub use crate::object::nested::release;
    pub use crate::per_thread::PerThread;
    pub use crate::suggest::{did_you_mean, listing};
    pub use crate::sys::{HOST, REDIRECTED, api, find_loaded_runtime};
    pub use crate::tensor::find_overlap;
    pub use crate::value::json_literal;
    pub use linkme;

    /// The C entry points of the runtime in use.
    pub mod calls {
        pub use crate::sys::calls::*;
    }
}
