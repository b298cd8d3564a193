//! What opdock's adapters share. An adapter turns a framework's call into a [`Frame`], and runs it.

mod allocator;
mod following;
mod frame;

pub use allocator::{AllocatorGuard, with_allocator};
pub use following::Following;
pub use frame::{Frame, Memory};

use opdock::Result;
use opdock::internal::{guard, status};

/// Runs what a framework's C code has called. A panic becomes an error.
#[inline]
pub fn without_panics(body: impl FnOnce() -> Result<()>) -> Result<()> {
    status(guard(body))
}
