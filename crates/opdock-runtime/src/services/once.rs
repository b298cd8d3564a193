//! Initialises a slot once, however many threads ask.

use crate::locks::lock;
use opdock_abi::c_void;
use opdock_core::{Result, ensure};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::thread::ThreadId;

/// The slots that are being filled. No lock is held while an initialiser runs, so it may fill
/// other slots or load a library.
static FILLING: Mutex<Vec<(usize, ThreadId)>> = Mutex::new(Vec::new());

pub(crate) fn freeze() -> MutexGuard<'static, Vec<(usize, ThreadId)>> {
    lock(&FILLING)
}

/// Unless the slot is set, sets it to what `make` returns. After a failure it can be tried again.
#[inline]
pub(crate) fn fill(
    slot: &AtomicPtr<c_void>,
    make: impl FnOnce() -> Result<*mut c_void>,
) -> Result<()> {
    let is_empty = || slot.load(Ordering::Acquire).is_null();
    if !is_empty() {
        return Ok(());
    }
    let claim = claim(slot.as_ptr().addr())?;
    let outcome =
        if is_empty() { make().map(|value| slot.store(value, Ordering::Release)) } else { Ok(()) };
    freeze().retain(|other| *other != claim);
    outcome
}

#[cold]
fn claim(address: usize) -> Result<(usize, ThreadId)> {
    let ours = (address, std::thread::current().id());
    loop {
        let mut filling = freeze();
        ensure!(
            !filling.contains(&ours),
            RuntimeError,
            "an initialiser needs the handle that it is initialising"
        );
        if filling.iter().all(|(other, _)| *other != address) {
            filling.push(ours);
            return Ok(ours);
        }
        drop(filling);
        std::thread::sleep(std::time::Duration::from_micros(50));
    }
}
