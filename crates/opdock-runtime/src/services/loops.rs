//! Shares out the indices of a loop among the pool's threads, for `opdock.h` and Rust kernels.

use super::pool::{self, Tasks};
use opdock_abi::*;
use opdock_core::internal::guard;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// The global function that [`OpdockThreadPool::GETTER`] names.
pub(crate) fn thread_pool() -> *mut c_void {
    static TABLE: OpdockThreadPool = OpdockThreadPool { parallel_for, threads };
    (&raw const TABLE).cast_mut().cast()
}

extern "C" fn threads() -> c_int {
    pool::threads_here() as c_int
}

struct Loop {
    count: i64,
    next: AtomicI64,
    body: OpdockLoopBody,
    data: *mut c_void,
}

impl Loop {
    /// The next batch. They start large, so that there are few, and shrink, so that the threads
    /// finish together.
    fn claim(&self, threads: i64) -> Option<(i64, i64)> {
        let smallest = if threads == 1 { self.count } else { (self.count / (32 * threads)).max(1) };
        let end = |begin: i64| {
            let left = self.count - begin;
            begin + (left / (2 * threads)).max(smallest).min(left)
        };
        let advance = |begin| (begin < self.count).then(|| end(begin));
        self.next.fetch_update(Relaxed, Relaxed, advance).ok().map(|begin| (begin, end(begin)))
    }
}

unsafe extern "C" fn task(_: c_int, group: *mut TVMParallelGroupEnv, shared: *mut c_void) -> c_int {
    // SAFETY: the pool passes its group, and the `Loop` that outlives the launch.
    let (threads, shared) = unsafe { ((*group).num_task, &*shared.cast::<Loop>()) };
    while let Some((begin, end)) = shared.claim(threads.into()) {
        // SAFETY: `parallel_for`'s caller lets any thread run the body on a range below the count.
        if unsafe { (shared.body)(begin, end, shared.data) } != 0 {
            shared.next.store(shared.count, Relaxed);
            return -1;
        }
    }
    0
}

unsafe extern "C" fn parallel_for(count: i64, body: OpdockLoopBody, data: *mut c_void) -> c_int {
    let mut shared = Loop { count, next: 0.into(), body, data };
    let tasks = Tasks::AtMost(count.max(1).try_into().unwrap_or(usize::MAX));
    // SAFETY: tasks share only an atomic, and a body that the caller lets run on several threads.
    guard(|| unsafe { pool::launch(task, (&raw mut shared).cast(), tasks) })
}
