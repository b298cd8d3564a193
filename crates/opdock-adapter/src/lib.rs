//! What opdock's adapters share. An adapter lends a framework's tensors to an op: see [`lending`].

mod allocator;
mod following;
mod loans;
mod memory;

pub use allocator::{AllocatorGuard, with_allocator};
pub use following::Following;
pub use loans::{Loans, lending};
pub use memory::Memory;

use opdock::Result;
use opdock::internal::{guard, status};

/// Runs the body of a callback from a framework's C code. Fails if it fails or panics.
#[inline]
pub fn without_panics(body: impl FnOnce() -> Result<()>) -> Result<()> {
    status(guard(body))
}
