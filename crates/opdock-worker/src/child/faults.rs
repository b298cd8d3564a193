//! What a worker leaves behind to explain its death.

use crate::link::channel::Trail;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

/// The stack of a worker whose host has no limit, where endless recursion would take all memory.
const LARGEST_STACK: u64 = 256 << 20;

struct Watch {
    trail: &'static Trail,
    /// The addresses at which a fault means that the main thread's stack has run out.
    stack: Range<usize>,
}

static WATCH: OnceLock<Watch> = OnceLock::new();
static MENDER: OnceLock<fn(usize) -> bool> = OnceLock::new();

/// In a worker, passes each segfault's address to `mend`. If that returns true, the code resumes.
///
/// # Safety
/// `mend` is async-signal-safe, as a signal handler calls it.
pub unsafe fn on_fault(mend: fn(usize) -> bool) {
    _ = MENDER.set(mend);
}

extern "C" fn on_signal(signal: libc::c_int, facts: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: Linux passes a valid `siginfo_t`, which has an address if `si_code` is positive.
    let address = unsafe { ((*facts).si_code > 0).then(|| (*facts).si_addr().addr()) };
    if address.zip(MENDER.get()).is_some_and(|(address, mend)| mend(address)) {
        return;
    }
    if let Some(watch) = WATCH.get().filter(|it| address.is_some_and(|at| it.stack.contains(&at))) {
        watch.trail.cause.store(Trail::STACK_OVERFLOW, Relaxed);
    }
    // SAFETY: both calls are async-signal-safe. The signal arrives again once this returns.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

pub(super) fn watch(trail: &'static Trail) {
    let limit = getrlimit(Resource::Stack);
    let size = limit.current.unwrap_or(LARGEST_STACK);
    _ = setrlimit(Resource::Stack, Rlimit { current: Some(size), ..limit });
    // One large frame may fault far past the end of the stack.
    let top = (&raw const limit).addr();
    _ = WATCH.set(Watch { trail, stack: top.saturating_sub(size as usize + (64 << 20))..top });

    let spare = vec![0_u8; 256 << 10].leak();
    let stack =
        libc::stack_t { ss_sp: spare.as_mut_ptr().cast(), ss_flags: 0, ss_size: spare.len() };
    // SAFETY: the spare stack is never freed, and `on_signal` is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as *const () as libc::sighandler_t;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaltstack(&stack, std::ptr::null_mut());
        libc::sigaction(libc::SIGSEGV, &action, std::ptr::null_mut());
    }
}

/// Records what the worker is doing, such as "while loading k.so", for the error if it dies.
#[inline]
pub(super) fn set_doing(text: &str) {
    WATCH.get().into_iter().for_each(|watch| watch.trail.set_doing(text));
}

/// Ends a worker that cannot be trusted with another call.
pub(super) fn give_up(cause: u32, argument: u32) -> ! {
    if let Some(Watch { trail, .. }) = WATCH.get() {
        trail.argument.store(argument, Relaxed);
        trail.cause.store(cause, Relaxed);
    }
    super::exit(1)
}
