//! Keeps the child of a `fork` away from its parent's devices.
//!
//! The child has a driver's memory and locks, but not its threads. A call into the driver would
//! wait for ever, or act on the parent's work.

use opdock_core::{Device, Result, ensure};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// A bit for each kind of device that this process or an ancestor has used.
static USED: AtomicU64 = AtomicU64::new(0);
/// The same, for the ancestors alone.
static INHERITED: AtomicU64 = AtomicU64::new(0);
/// Each holder of a [`lock`] has this for reading, and a thread that forks for writing.
static GATE: RwLock<()> = RwLock::new(());

fn bit(device: Device) -> u64 {
    if device.is_cpu() { 0 } else { 1 << device.kind().clamp(0, 63) }
}

fn is_inherited(device: Device) -> bool {
    INHERITED.load(SeqCst) & bit(device) != 0
}

/// Notes that this process is about to use the driver for the kind of `device`. Fails with a
/// `RuntimeError` if a process from which this one was forked had used it.
pub fn claim_driver(device: Device) -> Result<()> {
    ensure!(
        !is_inherited(device),
        RuntimeError,
        "cannot use {} after `fork`, as the parent process had started its driver: start \
         workers with `spawn`, or fork before the first use of the device",
        device.kind_name().unwrap_or("the device")
    );
    if USED.load(SeqCst) & bit(device) != bit(device) {
        watch_forks();
        USED.fetch_or(bit(device), SeqCst);
    }
    Ok(())
}

/// A value that belongs to a driver, which the child of a `fork` neither uses nor drops.
#[derive(Debug)]
pub(crate) struct Unforked<T> {
    pub(crate) device: Device,
    value: ManuallyDrop<T>,
}

impl<T> Unforked<T> {
    pub(crate) fn new(device: Device, value: T) -> Result<Self> {
        let new = Self { device, value: ManuallyDrop::new(value) };
        claim_driver(device).map(|()| new)
    }

    pub(crate) fn get(&self) -> Result<&T> {
        claim_driver(self.device).map(|()| &*self.value)
    }
}

impl<T> Drop for Unforked<T> {
    fn drop(&mut self) {
        if !is_inherited(self.device) {
            // SAFETY: the value is dropped only here, and is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}

/// Locks a mutex, and holds off `fork` meanwhile, so that no child finds it taken. It is for a
/// moment's work that takes no other lock.
pub fn lock<T>(mutex: &Mutex<T>) -> Locked<'_, T> {
    watch_forks();
    let gate = GATE.read().unwrap_or_else(PoisonError::into_inner);
    Locked { value: opdock_core::internal::lock(mutex), _gate: gate }
}

/// What [`lock`] returns.
pub struct Locked<'a, T> {
    value: MutexGuard<'a, T>,
    _gate: RwLockReadGuard<'static, ()>,
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

#[cfg_attr(not(unix), expect(dead_code, reason = "only Unix forks"))]
fn watch_forks() {
    thread_local! {
        static CLOSED_GATE: Cell<Option<ManuallyDrop<RwLockWriteGuard<'static, ()>>>> =
            const { Cell::new(None) };
    }

    extern "C" fn before() {
        let closed = GATE.write().unwrap_or_else(PoisonError::into_inner);
        CLOSED_GATE.set(Some(ManuallyDrop::new(closed)));
    }

    extern "C" fn in_parent() {
        drop(CLOSED_GATE.take().map(ManuallyDrop::into_inner));
    }

    extern "C" fn in_child() {
        INHERITED.store(USED.load(SeqCst), SeqCst);
        in_parent();
    }

    #[cfg(unix)]
    {
        // Not a `Once`, which a child could find running.
        static IS_WATCHING: std::sync::atomic::AtomicBool =
            std::sync::atomic::AtomicBool::new(false);
        if !IS_WATCHING.load(SeqCst) && !IS_WATCHING.swap(true, SeqCst) {
            // SAFETY: the handlers are this binary's, and the C library forgets them at its unload.
            unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        }
    }
}
