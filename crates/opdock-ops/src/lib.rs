//! Operators: kernels that know their own signature.
//!
//! A [`Schema`] says what an op takes and gives. A [`Declaration`] adds its kernels, and comes from
//! a [`Manifest`] or from code. An [`Op`] checks each call, infers and allocates its outputs, and
//! picks the kernel. Use this crate through `opdock::ops`.

mod bindings;
mod checked;
mod declaration;
mod direct;
mod executor;
mod infer;
mod instance;
mod invocation;
mod isa;
mod manifest;
mod op;
mod registry;
mod rules;
mod run;
mod saved;
pub mod schema;

pub use declaration::{Declaration, Target};
pub use executor::Executor;
pub use infer::TensorMeta;
pub use instance::Instance;
pub use invocation::Invocation;
pub use isa::Isa;
pub use manifest::{Manifest, Symbol};
pub use op::{Op, OpId};
pub use registry::{OpKey, find, find_or_register, get, list, register, remove};
pub use schema::Schema;
