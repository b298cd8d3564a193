//! Runs the tasks of a parallel launch, all at once, so that they can meet at barriers.

use super::threads::{self, Setting};
use crate::locks::lock;
use opdock_abi::*;
use opdock_core::internal::status;
use opdock_core::{Error, Result, ensure};
use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

const MAX_TASKS: usize = 4096;
/// How long a thread polls before it sleeps. Kernels often come in quick succession.
const POLL_TIME: Duration = Duration::from_micros(200);

fn thread_count() -> usize {
    let chosen = ["OPDOCK_NUM_THREADS", "TVM_NUM_THREADS"]
        .iter()
        .find_map(|name| std::env::var(name).ok()?.parse().ok());
    let count =
        chosen.filter(|count| *count > 0).unwrap_or_else(|| Pool::get().setting().parallelism);
    count.min(MAX_TASKS)
}

thread_local! {
    static THREAD_LIMIT: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// How many threads a parallel launch gets when nothing limits it.
pub fn parallel_threads() -> usize {
    // Kept without a lock, which the child of a `fork` could find taken.
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    if COUNT.load(Relaxed) == 0 {
        COUNT.store(thread_count(), Relaxed);
    }
    COUNT.load(Relaxed)
}

/// Limits this thread's parallel launches that leave the number of tasks open, and returns the
/// limit before.
pub fn set_thread_limit(limit: usize) -> usize {
    THREAD_LIMIT.replace(limit.max(1))
}

/// What [`set_thread_limit`] has set for this thread.
#[inline]
pub fn thread_limit() -> usize {
    THREAD_LIMIT.get()
}

/// [`parallel_threads`], within this thread's limit.
pub(super) fn threads_here() -> usize {
    THREAD_LIMIT.get().min(parallel_threads())
}

/// Spins until `done` for up to `POLL_TIME`, and after that calls `rest` between checks.
fn wait_until(done: impl Fn() -> bool, rest: impl Fn()) {
    let mut since = None;
    for round in 1_u32.. {
        if done() {
            return;
        } else if !round.is_multiple_of(64) {
            std::hint::spin_loop();
        } else if since.get_or_insert_with(Instant::now).elapsed() < POLL_TIME {
            thread::yield_now();
        } else {
            break;
        }
    }
    while !done() {
        rest();
    }
}

/// One launch.
pub(crate) struct Group {
    task: FTVMParallelLambda,
    data: *mut c_void,
    size: usize,
    arrivals: AtomicUsize,
    failed: AtomicBool,
    error: Mutex<Option<Error>>,
}

// SAFETY: `launch` requires that several threads may run `task` on `data` at once.
unsafe impl Sync for Group {}

impl Group {
    fn run(&self, index: usize) {
        let sync_handle = std::ptr::from_ref(self).cast_mut().cast();
        let mut env = TVMParallelGroupEnv { sync_handle, num_task: self.size as i32 };
        // SAFETY: `launch` requires that any thread may run `task` on `data`, and `env` is live.
        if let Err(error) = status(unsafe { (self.task)(index as c_int, &mut env, self.data) }) {
            self.abandon(error);
        }
    }

    fn abandon(&self, error: Error) {
        lock(&self.error).get_or_insert(error);
        self.failed.store(true, Release);
    }

    /// Waits for every task to get here. Fails if one of them never will.
    pub(crate) fn barrier(&self) -> Result<()> {
        let full = (self.arrivals.fetch_add(1, AcqRel) / self.size + 1) * self.size;
        let all_here = || self.arrivals.load(Acquire) >= full;
        wait_until(|| all_here() || self.failed.load(Acquire), || thread::sleep(POLL_TIME / 4));
        ensure!(all_here(), RuntimeError, "another task of the parallel launch failed");
        Ok(())
    }

    fn run_on_new_threads(&self, setting: &Setting) {
        thread::scope(|scope| {
            let started = (1..self.size).try_for_each(|index| {
                let run = move || {
                    setting.adopt();
                    self.run(index);
                };
                threads::builder().spawn_scoped(scope, run).map(drop)
            });
            match started {
                Ok(()) => self.run(0),
                Err(error) => self.abandon(Error::from(error).prefixed("cannot start a thread")),
            }
        });
    }
}

#[derive(Default)]
#[repr(align(64))]
struct Worker {
    /// Set by the launcher, and cleared by the worker when it has finished with the group.
    group: AtomicPtr<Group>,
    thread: OnceLock<Thread>,
}

impl Worker {
    fn serve(&self, index: usize, launcher: &Mutex<Option<Thread>>) -> ! {
        loop {
            wait_until(|| !self.group.load(Relaxed).is_null(), thread::park);
            // SAFETY: the launcher keeps the group alive until the pointer is cleared.
            unsafe { &*self.group.load(Acquire) }.run(index);
            self.group.store(std::ptr::null_mut(), Release);
            lock(launcher).iter().for_each(Thread::unpark);
        }
    }
}

#[derive(Default)]
struct Pool {
    busy: AtomicBool,
    setting: OnceLock<Setting>,
    workers: OnceLock<Vec<&'static Worker>>,
    /// The launcher, once it has given up polling.
    sleeper: Mutex<Option<Thread>>,
}

static POOL: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());

/// Abandons the pool. The next launch starts another.
pub(super) fn forget() {
    POOL.store(std::ptr::null_mut(), Relaxed);
}

impl Pool {
    fn get() -> &'static Self {
        if POOL.load(Relaxed).is_null() {
            _ = POOL.compare_exchange(
                std::ptr::null_mut(),
                Box::into_raw(Box::default()),
                Release,
                Relaxed,
            );
        }
        // SAFETY: a pool is never freed, and the pointer is reset only when there is one thread.
        unsafe { &*POOL.load(Acquire) }
    }

    fn setting(&self) -> &Setting {
        self.setting.get().unwrap_or_else(|| {
            // This may wait for a library's initialiser, which may launch, so no lock is held.
            let found = Setting::of_process();
            self.setting.get_or_init(|| found)
        })
    }

    /// Starts the workers on first use. There are fewer if the system refuses a thread.
    fn workers(&'static self) -> &'static [&'static Worker] {
        let start = |index| {
            let worker: &Worker = Box::leak(Box::default());
            let setting = self.setting();
            let thread = threads::builder().name(format!("opdock-{index}")).spawn(move || {
                setting.adopt();
                worker.serve(index, &self.sleeper)
            });
            worker.thread.set(thread.ok()?.thread().clone()).ok().map(|()| worker)
        };
        self.workers.get_or_init(|| (1..parallel_threads()).map_while(start).collect())
    }

    fn run(&self, group: &Group, workers: &[&Worker]) {
        for worker in workers {
            worker.group.store(std::ptr::from_ref(group).cast_mut(), Release);
            worker.thread.get().into_iter().for_each(Thread::unpark);
        }
        group.run(0);
        let finished = || workers.iter().all(|worker| worker.group.load(Acquire).is_null());
        wait_until(finished, || {
            *lock(&self.sleeper) = Some(thread::current());
            if !finished() {
                thread::park();
            }
            *lock(&self.sleeper) = None;
        });
    }
}

/// How many tasks a launch has. The number is never zero.
#[derive(Clone, Copy)]
pub(crate) enum Tasks {
    Exactly(usize),
    /// As many as there are threads for, up to this.
    AtMost(usize),
}

/// Runs `task` as several tasks.
///
/// The pool serves one launch at a time. A nested or concurrent one runs as a single task on its
/// caller's thread, or on threads of its own if it asks for a number.
///
/// # Safety
/// Several threads may run `task` on `data` at once.
pub(crate) unsafe fn launch(
    task: FTVMParallelLambda,
    data: *mut c_void,
    tasks: Tasks,
) -> Result<()> {
    let count = match tasks {
        Tasks::Exactly(count) => count,
        Tasks::AtMost(most) => most.min(threads_here()),
    };
    ensure!(
        count <= MAX_TASKS,
        ValueError,
        "a parallel launch of {count} tasks is over the limit of {MAX_TASKS}"
    );
    let pool = Pool::get();
    let has_pool = count != 1 && !pool.busy.swap(true, Acquire);
    let workers = if has_pool { pool.workers() } else { &[] };
    let size = match tasks {
        Tasks::Exactly(_) => count,
        Tasks::AtMost(_) => count.min(workers.len() + 1),
    };
    let group = Group {
        task,
        data,
        size,
        arrivals: 0.into(),
        failed: false.into(),
        error: Mutex::new(None),
    };
    match workers.get(..size - 1) {
        Some(workers) => pool.run(&group, workers),
        None => group.run_on_new_threads(pool.setting()),
    }
    if has_pool {
        pool.busy.store(false, Release);
    }
    group.error.into_inner().ok().flatten().map_or(Ok(()), Err)
}
