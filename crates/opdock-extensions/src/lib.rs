//! Hosts extensions that are built on PyTorch's stable C ABI. Use this crate through the feature
//! `torch` of `opdock`.
//!
//! An extension's registrations always come here, and its kernels are called from here. All else
//! that it asks of PyTorch goes to a [`Provider`]: the real one, or `stand_in`. This crate makes
//! tensors and lists through that same ABI, so a call takes one path with either.

#![cfg(target_os = "linux")]

mod call;
mod cxx;
mod extension;
mod lacking;
mod loans;
mod manifest;
mod operator;
mod provider;
mod registration;
mod schema;
mod stand_in;
mod values;

pub use extension::Extension;
pub use lacking::{failing_function, may_lack};
pub use provider::Provider;
pub use registration::{intercepted, record};
pub use stand_in::{has_operator, set_filler, stand_in_functions};
