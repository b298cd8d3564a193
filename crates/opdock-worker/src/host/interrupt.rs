//! Lets Ctrl-C end a wait, in a host whose language handles signals only when it is asked to.

use opdock_core::internal::calls::TVMFFIEnvCheckSignals;
use std::cell::Cell;
use std::sync::OnceLock;
use std::time::Duration;

/// How often a thread that waits asks, if no signal wakes it.
pub(super) const TICK: Duration = Duration::from_millis(100);

static CHECK: OnceLock<fn() -> bool> = OnceLock::new();

thread_local! {
    static IS_CHECKING: Cell<bool> = const { Cell::new(false) };
}

/// Has waits ask `check` whether to give up, and not `TVMFFIEnvCheckSignals`.
pub fn on_wait(check: fn() -> bool) {
    _ = CHECK.set(check);
}

/// This runs Python's handlers. Only its main thread has any, and asking takes the GIL.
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

/// Whether this thread is in such a handler, and so may be holding a worker further up its stack.
pub(super) fn is_in_handler() -> bool {
    IS_CHECKING.get()
}
