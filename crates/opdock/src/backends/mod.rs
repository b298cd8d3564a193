//! Device backends by name: `cpu`, those that the program registers, and those found on disk.
//!
//! ```
//! use opdock::{Tensor, backends};
//!
//! // SAFETY: we trust the backend files that are installed.
//! let backend = unsafe { backends::create("cpu:threads=2") }?;
//! let x = backend.upload(&*Tensor::from_vec(vec![1.0f32, 2.0], &[2])?)?;
//! assert_eq!(backend.download(&x)?.as_slice::<f32>()?, [1.0, 2.0]);
//! # Ok::<(), opdock::Error>(())
//! ```

mod auto;
mod cpu;
mod manager;
mod open;
mod search;

pub use auto::Choice;
pub use manager::{Listed, Manager, Origin, register};
pub use opdock_backend::*;
pub use open::{OpStats, OpenBackend};

use crate::Result;

/// Creates a backend from `name[:options]` or `auto`, looking in the usual folders. Fails if there
/// is none of that name, its file does not load, or it refuses the options or finds no device.
///
/// # Safety
/// As for [`Manager::create`].
pub unsafe fn create(config: &str) -> Result<OpenBackend> {
    // SAFETY: the caller trusts the backend files in the usual folders.
    unsafe { Manager::new().create(config) }
}

/// The backends that are registered or in the usual folders. None is loaded.
pub fn list() -> Vec<Listed> {
    Manager::new().list()
}
