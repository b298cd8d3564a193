//! Runs a plugin's code in other processes, so that a crash or a hang is only an error. Use this
//! crate through `opdock::plugins`.
//!
//! `host` is what runs in the program that calls, `child` what runs in the processes that it starts,
//! and `link` what both use. The children are the host's own program, run again.

#![cfg(target_os = "linux")]

mod child;
mod host;
mod link;

pub use child::faults::on_fault;
pub use child::services::{SERVICES, Service};
pub use host::interrupt::on_wait;
pub use host::library::IsolatedLibrary;
pub use host::op::{Argument, isolate, kernel_arguments};
pub use host::pool::Pool;
pub use host::request::Role;
pub use host::shared::{share, share_all};
pub use linkme;
