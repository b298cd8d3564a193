//! The TVM FFI ABI as Rust sees it: layouts, constants, names and the list of C entry points.
//!
//! Items keep their C names, so that the ABI's own documentation applies to them. This crate has
//! no state. Most programs want `opdock` or `opdock-core` instead.

#![no_std]
#![allow(missing_docs, reason = "fields and constants mirror the C headers name for name")]
#![allow(non_snake_case, non_upper_case_globals, reason = "items keep their C names")]

#[cfg(not(all(target_pointer_width = "64", target_endian = "little")))]
compile_error!("opdock supports 64-bit little-endian targets only");

extern crate alloc;

mod constants;
mod device_names;
mod dlpack;
mod dtype_names;
mod entry_points;
mod layouts;

pub use constants::*;
pub use core::ffi::{c_char, c_int, c_void};
pub use dlpack::*;
pub use dtype_names::dtype_codes;
pub use entry_points::*;
pub use layouts::*;

/// The text of `opdock.h`, which declares all of this for C.
pub const C_HEADER: &str = include_str!("../include/opdock.h");
