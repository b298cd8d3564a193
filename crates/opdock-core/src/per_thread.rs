//! Thread-local data that is freed when its thread exits.
//!
//! A plain `thread_local!` with a destructor takes the dynamic loader's lock at a thread's first
//! use. That deadlocks if a library's initialiser has started the thread and waits for it.

use crate::error::raised::contain;
use std::cell::{Cell, RefCell, RefMut};
use std::mem::ManuallyDrop;

type Cleanup = fn();

/// A value for a `thread_local!`, which the compiler sees as having no destructor.
pub struct PerThread<T> {
    value: ManuallyDrop<RefCell<T>>,
    clear: Cleanup,
    will_be_cleared: Cell<bool>,
}

impl<T: Default> PerThread<T> {
    /// `empty` owns nothing, and `clear` is `|| THE_THREAD_LOCAL.with(PerThread::clear)`.
    pub const fn new(empty: T, clear: Cleanup) -> Self {
        let value = ManuallyDrop::new(RefCell::new(empty));
        Self { value, clear, will_be_cleared: Cell::new(false) }
    }

    /// The value, to read or change.
    #[inline]
    pub fn borrow_mut(&self) -> RefMut<'_, T> {
        if !self.will_be_cleared.replace(true) {
            on_thread_exit(self.clear);
        }
        self.value.borrow_mut()
    }

    /// Drops the value. It may be used again, even by its own destructor.
    pub fn clear(&self) {
        self.will_be_cleared.set(false);
        drop(self.value.take());
    }
}

thread_local! {
    static CLEANUPS: ManuallyDrop<RefCell<Vec<Cleanup>>> =
        const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

/// Runs `cleanup` when this thread exits. Only a host may call this: a plugin may be unmapped
/// before then, and there are too few pthread keys for each reloaded build to take one.
#[cold]
pub(crate) fn on_thread_exit(cleanup: Cleanup) {
    CLEANUPS.with(|cleanups| cleanups.borrow_mut().push(cleanup));
    watch_for_exit();
}

fn run_cleanups() {
    CLEANUPS.with(|cleanups| cleanups.take()).into_iter().for_each(contain);
}

#[cfg(target_os = "linux")]
fn watch_for_exit() {
    use std::sync::atomic::{AtomicU32, Ordering::AcqRel, Ordering::Acquire};

    extern "C" fn exiting(_: *mut libc::c_void) {
        run_cleanups();
    }

    // Kept without a lock, which the child of a `fork` could find taken.
    const UNSET: u32 = u32::MAX;
    static KEY: AtomicU32 = AtomicU32::new(UNSET);
    let mut key = UNSET;
    // SAFETY: only a pthread key that was created here is used, and its value is never read.
    unsafe {
        if KEY.load(Acquire) == UNSET {
            if libc::pthread_key_create(&mut key, Some(exiting)) != 0 {
                return;
            }
            if KEY.compare_exchange(UNSET, key, AcqRel, Acquire).is_err() {
                libc::pthread_key_delete(key);
            }
        }
        libc::pthread_setspecific(KEY.load(Acquire), std::ptr::dangling());
    }
}

#[cfg(not(target_os = "linux"))]
fn watch_for_exit() {
    struct Exiting;

    impl Drop for Exiting {
        fn drop(&mut self) {
            run_cleanups();
        }
    }

    thread_local! {
        static EXITING: Exiting = const { Exiting };
    }
    _ = EXITING.try_with(|_| ());
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Arc;

    thread_local! {
        static KEPT: PerThread<Option<Arc<()>>> =
            const { PerThread::new(None, || KEPT.with(PerThread::clear)) };
    }

    #[test]
    fn a_value_is_dropped_when_its_thread_exits() {
        let shared = Arc::new(());
        let given = shared.clone();
        let keep = move || {
            KEPT.with(|kept| *kept.borrow_mut() = Some(given));
            KEPT.with(|kept| kept.borrow_mut().as_ref().map(Arc::strong_count))
        };
        assert_eq!(std::thread::spawn(keep).join().unwrap(), Some(2));
        assert_eq!(Arc::strong_count(&shared), 1);
    }
}
