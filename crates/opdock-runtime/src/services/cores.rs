//! The cores of the process. Linux records only those of each thread, which anyone may have pinned.

use super::openmp;
use std::ffi::c_ulong;
use std::sync::OnceLock;

const WORD: usize = c_ulong::BITS as usize;
/// The most that Linux can be built for. A `cpu_set_t` holds only 1,024.
const MAX_CORES: usize = 8192;
pub(crate) const THIS_THREAD: libc::pid_t = 0;

#[derive(Clone, PartialEq)]
pub(crate) struct Cores([c_ulong; MAX_CORES / WORD]);

static AT_START: OnceLock<Cores> = OnceLock::new();

/// Runs when the program starts or this library is loaded, before its user can pin or fork.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        AT_START.get_or_init(|| Cores::of(THIS_THREAD));
        openmp::watch_forks();
    }
    on_load
};

/// The ids of the process's threads.
pub(super) fn threads() -> Vec<libc::pid_t> {
    let entries = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

impl Cores {
    /// The cores that a thread may run on. The set is empty if the thread has ended.
    pub(crate) fn of(thread: libc::pid_t) -> Self {
        let mut cores = Self([0; _]);
        // SAFETY: the set has the size that is given.
        unsafe { libc::sched_getaffinity(thread, size_of::<Self>(), cores.0.as_mut_ptr().cast()) };
        cores
    }

    /// Gives the calling thread those of these cores that its cpuset allows, if there are any.
    pub(crate) fn apply(&self) {
        // SAFETY: the set has the size that is given.
        unsafe { libc::sched_setaffinity(THIS_THREAD, size_of::<Self>(), self.0.as_ptr().cast()) };
    }

    fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own |= other);
    }

    fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Every core that the process is known to have been given, and how many threads suit them
    /// under its CPU quota.
    pub(super) fn of_process() -> (Self, usize) {
        let own = Self::of(THIS_THREAD);
        let mut cores = AT_START.get().unwrap_or(&own).clone();
        threads().into_iter().for_each(|thread| cores.add(&Self::of(thread)));

        // OpenMP pins the thread that loads it, perhaps before this library was loaded.
        for (bound, had) in openmp::Runtime::binding().iter().filter_map(openmp::Runtime::places) {
            for core in bound.into_iter().filter(|core| *core < MAX_CORES) {
                cores.0[core / WORD] |= 1 << (core % WORD);
            }
            // It may bind to only some cores. If it counted the whole cpuset, the process has that.
            if had > cores.count() {
                Self([c_ulong::MAX; _]).apply();
                let cpuset = Self::of(THIS_THREAD);
                if had >= cpuset.count() {
                    cores.add(&cpuset);
                }
                own.apply();
            }
        }

        // The standard library counts the calling thread's cores.
        cores.apply();
        let count = std::thread::available_parallelism().map_or(1, usize::from);
        own.apply();
        (cores, count)
    }
}
