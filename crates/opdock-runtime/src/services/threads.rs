//! Starts the threads of a parallel launch, so that they inherit no settings from their starter.

#[cfg(target_os = "linux")]
use super::cores::Cores;
use std::thread;

/// Rust's default.
const SMALLEST_STACK: usize = 2 << 20;

/// The cores that the process's threads may use.
pub(super) struct Setting {
    /// How many can run at once.
    pub(super) parallelism: usize,
    #[cfg(target_os = "linux")]
    cores: Cores,
}

#[cfg(not(target_os = "linux"))]
impl Setting {
    pub(super) fn of_process() -> Self {
        Self { parallelism: thread::available_parallelism().map_or(1, usize::from) }
    }

    pub(super) fn adopt(&self) {}
}

#[cfg(target_os = "linux")]
impl Setting {
    pub(super) fn of_process() -> Self {
        let (cores, parallelism) = Cores::of_process();
        Self { parallelism, cores }
    }

    /// Resets this thread's inherited cores, floating-point state, signal mask and priority.
    pub(super) fn adopt(&self) {
        self.cores.apply();
        crate::os::reset_floating_point();
        block_signals();
        follow_main_priority();
    }
}

/// A thread with the stack of an ordinary pthread. It must start with [`Setting::adopt`].
pub(super) fn builder() -> thread::Builder {
    let asked = std::env::var("RUST_MIN_STACK").ok().and_then(|bytes| bytes.parse().ok());
    thread::Builder::new().stack_size(pthread_stack().max(asked.unwrap_or(SMALLEST_STACK)))
}

#[cfg(unix)]
fn pthread_stack() -> usize {
    let (mut defaults, mut bytes) = (std::mem::MaybeUninit::uninit(), 0);
    // SAFETY: the attributes are read and destroyed only once they are initialised.
    unsafe {
        if libc::pthread_attr_init(defaults.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstacksize(defaults.as_ptr(), &mut bytes);
            libc::pthread_attr_destroy(defaults.as_mut_ptr());
        }
    }
    bytes
}

#[cfg(not(unix))]
fn pthread_stack() -> usize {
    0
}

/// Blocks signals, so that the host's threads get them, except for faults and a profiler's ticks.
#[cfg(target_os = "linux")]
fn block_signals() {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP};
    let mut blocked = std::mem::MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set before anything reads it.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for signal in [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP] {
            libc::sigdelset(blocked.as_mut_ptr(), signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, blocked.as_ptr(), std::ptr::null_mut());
    }
}

/// Takes the main thread's scheduling policy and niceness, as far as the process has the right to.
#[cfg(target_os = "linux")]
fn follow_main_priority() {
    let (main, mut priority) = (std::process::id(), std::mem::MaybeUninit::uninit());
    // SAFETY: the priority is read only once `sched_getparam` has written it.
    unsafe {
        if libc::sched_getparam(main.cast_signed(), priority.as_mut_ptr()) == 0 {
            let policy = libc::sched_getscheduler(main.cast_signed());
            libc::sched_setscheduler(0, policy, priority.as_ptr());
            libc::setpriority(libc::PRIO_PROCESS, 0, libc::getpriority(libc::PRIO_PROCESS, main));
        }
    }
}
