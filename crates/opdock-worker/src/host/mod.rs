//! The calling side.

mod arena;
mod call;
mod death;
pub(crate) mod interrupt;
mod keeper;
mod lease;
pub(crate) mod library;
pub(crate) mod op;
pub(crate) mod pool;
mod remote;
pub(crate) mod request;
pub(crate) mod shared;
mod slots;
mod worker;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A number that nothing else in this process has.
fn new_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}
