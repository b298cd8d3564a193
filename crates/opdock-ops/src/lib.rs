//! Operators: kernels that know their own signature. Use this crate through `opdock::ops`.
//!
//! A [`Schema`] says what an op takes and gives. A [`Declaration`] adds its kernels, and comes from
//! a [`Manifest`] or from code. An [`Op`] reaches a kernel in two steps. Planning checks all that
//! is known without data, and picks the kernel. Running checks addresses and elements, and
//! launches. A call does both, and a [`Plan`] keeps the first for many runs.

mod arguments;
mod compatibility;
mod declaration;
mod entries;
mod executor;
mod instance;
mod invocation;
mod isa;
mod kept;
mod layout;
mod manifest;
mod meta;
mod metric_keys;
mod observation;
mod op;
mod parameter;
mod plan;
mod registry;
mod rules;
mod run;
mod saved;
mod served;
mod state;
mod target;

pub use compatibility::Interface;
pub use declaration::Declaration;
pub use executor::Executor;
pub use instance::Instance;
pub use invocation::Invocation;
pub use isa::Isa;
pub use kept::Plan;
pub use manifest::{FunctionName, Manifest};
pub use meta::TensorMeta;
pub use op::{Op, OpId};
#[doc(inline)]
pub use opdock_schema as schema;
pub use opdock_schema::Schema;
#[doc(hidden)]
pub use parameter::value_of;
pub use registry::{OpKey, find, find_or_register, get, list, register, remove};
pub use target::{Architecture, Target};
