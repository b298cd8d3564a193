//! Comparing, hashing, copying, printing and storing reflected values, such as a compiler's IR.
//!
//! Use it as `opdock::reflect`, with the cargo feature `reflect`. That also registers these
//! operations as the `ffi.*` global functions that TVM and the `tvm_ffi` Python package call.
//!
//! No graph overflows the stack. Each function says what it does with a cycle, and past
//! [`MAX_DEPTH`] levels the result is an error.

#[macro_use]
mod classes;
mod compare;
mod copy;
mod depth;
mod globals;
mod graph;
mod hash;
mod hooks;
mod lent;
mod node;
mod path;
mod repr;
mod rewrite;
mod structural;

pub use compare::{compare, equal};
pub use copy::deep_copy;
pub use depth::MAX_DEPTH;
#[doc(hidden)]
pub use globals::register;
pub use graph::{from_json_graph, to_json_graph};
pub use hash::hash;
pub use path::AccessPath;
pub use repr::repr;
pub use structural::Structural;
