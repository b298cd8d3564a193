//! The operating system's part: reading a library's file, mapping it, and finding its symbols.

#[cfg(not(target_os = "linux"))]
compile_error!("opdock's loader supports only Linux");

mod linux;

pub use linux::LibraryFile;
pub(crate) use linux::*;
