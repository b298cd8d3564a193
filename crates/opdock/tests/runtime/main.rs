//! The runtime as hosts and plugins see it: through the safe API, the C ABI and the C++ headers.

mod alignment;
#[path = "../common/allocations.rs"]
mod allocations;
mod builtins;
mod c_environment;
mod c_kernel_services;
mod c_objects;
mod c_tensors;
mod calls;
mod headers;
mod interop;
mod key_hooks;
mod maps;
mod modules;
mod outside_crate;
mod real_libraries;
mod refusals;
mod registry;
mod soundness;
mod support;
mod tensors;
mod values;
