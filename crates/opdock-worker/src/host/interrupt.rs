//! Lets Ctrl-C end a wait, in a host whose language handles signals only when it is asked to.

use opdock_core::internal::calls::TVMFFIEnvCheckSignals;
use std::cell::Cell;
use std::sync::OnceLock;
use std::time::Duration;

/// How often a waiting thread checks for Ctrl-C, if no signal wakes it sooner.
pub(super) const TICK: Duration = Duration::from_millis(100);

static CHECK: OnceLock<fn() -> bool> = OnceLock::new();

thread_local! {
    static IS_CHECKING: Cell<bool> = const { Cell::new(false) };
}

/// Makes waits for a worker call `check` in place of `TVMFFIEnvCheckSignals`. True ends the wait.
pub fn on_wait(check: fn() -> bool) {
    _ = CHECK.set(check);
}

/// Runs Python's signal handlers. That takes the GIL, and only the main thread has any to run.
pub(super) fn is_interrupted() -> bool {
    if rustix::thread::gettid() != rustix::process::getpid() {
        return false;
    }
    // SAFETY: the function has no preconditions.
    let ask_runtime = || unsafe { TVMFFIEnvCheckSignals() }.is_ok_and(|pending| pending != 0);
    let outer = IS_CHECKING.replace(true);
    let is_interrupted = CHECK.get().map_or_else(ask_runtime, |check| check());
    IS_CHECKING.set(outer);
    is_interrupted
}

/// Whether this thread is inside `is_interrupted`, and so may hold a worker further up its stack.
pub(super) fn is_in_handler() -> bool {
    IS_CHECKING.get()
}
