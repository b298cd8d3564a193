//! The primitives of the table, which `loom` replaces in order to check it.

#[cfg(all(loom, test))]
pub(super) use loom::{
    sync::atomic::{AtomicPtr, AtomicU64, fence},
    sync::{Mutex, MutexGuard},
    thread::yield_now,
};
#[cfg(not(all(loom, test)))]
pub(super) use std::{
    sync::atomic::{AtomicPtr, AtomicU64, fence},
    sync::{Mutex, MutexGuard},
    thread::yield_now,
};
