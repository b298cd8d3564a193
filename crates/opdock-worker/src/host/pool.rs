//! The workers of one build of a plugin.

use super::death::{Death, Failure};
use super::lease::{Lease, Session};
use super::library::Preparation;
use super::remote::{Origin, Remote};
use super::slots::Slots;
use super::worker::Patience;
use crate::Service;
use crate::child::services::LIMIT_MEMORY;
use arc_swap::ArcSwap;
use opdock_core::{Error, Function, Result, Value, ensure};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Arc, LazyLock, OnceLock, Weak};
use std::time::Duration;

const MAX_WORKERS: usize = 1024;
/// Starting a worker and loading a library may always take this long.
const LEAST_START_TIME: Duration = Duration::from_secs(2);

/// How many forks lie between the first process and this one.
static FORKS: AtomicU64 = AtomicU64::new(0);
/// How many values that workers may hold have been dropped.
static DROPS: AtomicU64 = AtomicU64::new(0);
static POOLS: LazyLock<ArcSwap<Vec<Weak<Inner>>>> = LazyLock::new(|| {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only changes an atomic, which a child may do.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    ArcSwap::default()
});

/// Processes that all load the same libraries. They start as calls need them.
#[derive(Clone)]
pub struct Pool(Arc<Inner>);

struct Inner {
    size: usize,
    memory_limit: Option<u64>,
    timeout_nanos: AtomicU64,
    preparations: ArcSwap<Vec<Arc<Preparation>>>,
    /// The slots, with the value of `FORKS` in the process that they belong to. A forked child
    /// never frees its parent's, whose locks may be taken and whose workers are not its own.
    slots: AtomicPtr<(u64, Slots)>,
    deaths: AtomicU64,
    is_retired: AtomicBool,
    /// The name and the version of its plugin, once that is installed.
    plugin: OnceLock<(String, String)>,
}

impl Drop for Inner {
    fn drop(&mut self) {
        let slots = *self.slots.get_mut();
        // SAFETY: the pointer is from a box, and nothing borrows the slots of a pool that has ended.
        unsafe {
            if (*slots).0 == FORKS.load(Relaxed) {
                drop(Box::from_raw(slots));
            }
        }
    }
}

impl PartialEq for Pool {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Has each idle worker free the values and the shared memory that the host has dropped.
pub(super) fn tidy_all() {
    DROPS.fetch_add(1, Relaxed);
    POOLS.load().iter().filter_map(Weak::upgrade).for_each(|pool| drop(Pool(pool).idle()));
}

fn new_slots(size: usize) -> *mut (u64, Slots) {
    Box::into_raw(Box::new((FORKS.load(Relaxed), Slots::new(size))))
}

fn run_steps<'a>(
    session: &mut Session<'_>,
    steps: impl IntoIterator<Item = &'a Preparation>,
) -> Result<Value, Failure> {
    let usual = session.patience;
    session.patience.timeout = usual.timeout.max(LEAST_START_TIME);
    let result = steps.into_iter().try_fold(Value::NONE, |_, step| step.run(session));
    session.patience = usual;
    result
}

impl Pool {
    /// A pool of at most `size` workers, each of which may allocate `memory_limit` bytes. Fails
    /// with a `ValueError` if `size` is not in `1..=1024`, or if the timeout or the limit is zero.
    pub fn new(size: usize, timeout: Duration, memory_limit: Option<u64>) -> Result<Self> {
        let is_valid = (1..=MAX_WORKERS).contains(&size);
        ensure!(
            is_valid,
            ValueError,
            "the number of workers is {size}, but must be from 1 to {MAX_WORKERS}"
        );
        ensure!(!timeout.is_zero(), ValueError, "the timeout must be more than zero");
        ensure!(memory_limit != Some(0), ValueError, "the memory limit must be more than zero");
        let pool = Self(Arc::new(Inner {
            size,
            memory_limit,
            timeout_nanos: 0.into(),
            preparations: ArcSwap::default(),
            slots: new_slots(size).into(),
            deaths: 0.into(),
            is_retired: false.into(),
            plugin: OnceLock::new(),
        }));
        pool.set_timeout(timeout);
        POOLS.rcu(|all| {
            let alive = all.iter().filter(|pool| pool.strong_count() > 0).cloned();
            alive.chain([Arc::downgrade(&pool.0)]).collect::<Vec<_>>()
        });
        if let Some(bytes) = memory_limit {
            pool.prepare(&LIMIT_MEMORY, vec![bytes.into()])?;
        }
        Ok(pool)
    }

    /// Sets how long a worker may take over one call.
    pub fn set_timeout(&self, timeout: Duration) {
        self.0.timeout_nanos.store(timeout.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    /// How many calls have failed because their worker died or was killed.
    pub fn deaths(&self) -> u64 {
        self.0.deaths.load(Relaxed)
    }

    /// Says whose workers these are, for the count of restarts.
    pub fn set_plugin(&self, name: &str, version: &str) {
        _ = self.0.plugin.set((name.into(), version.into()));
        self.count_restarts(0);
    }

    #[cold]
    pub(super) fn count_restarts(&self, count: u64) {
        if let Some((plugin, version)) = self.0.plugin.get().cloned() {
            metrics::counter!("opdock_worker_restarts_total", "plugin" => plugin, "version" => version)
                .increment(count);
        }
    }

    /// Ends each worker, once it has no call, no state and no object. A later call starts another.
    pub fn retire(&self) {
        self.0.is_retired.store(true, Relaxed);
        drop(self.idle());
    }

    /// A handle to the function that `service` returns for `args`. Each worker makes its own.
    pub fn function(&self, service: &'static Service, args: Vec<Value>) -> Function {
        Remote::new(self, Origin::Served { service, args }).into_function()
    }

    /// Runs a service now, and in each later worker as it starts. No call may have been made yet.
    /// Fails with the service's error, or if the worker cannot start, crashes or hangs.
    pub fn prepare(&self, service: &'static Service, args: Vec<Value>) -> Result<Value> {
        let preparation = Preparation::Service(service, args);
        let result = self.run_once(&preparation)?;
        self.add_preparation(preparation);
        Ok(result)
    }

    pub(super) fn add_preparation(&self, preparation: Preparation) {
        let preparation = Arc::new(preparation);
        self.0.preparations.rcu(|all| [&all[..], std::slice::from_ref(&preparation)].concat());
    }

    /// Runs a step in the first free worker.
    pub(super) fn run_once(&self, step: &Preparation) -> Result<Value> {
        let outcome = self.lease(None)?.with_worker(|session| run_steps(session, [step]));
        let outcome = outcome.map_err(|error| {
            if error.kind() == "OSError" { self.with_limit(error) } else { error }
        })?;
        outcome.map_err(|death| self.explain(&death, "it", &|_| String::new()))
    }

    /// How many of its libraries' files are no longer what was loaded.
    pub(super) fn changed_files(&self) -> usize {
        self.0.preparations.load().iter().map(|step| step.changed_files().len()).sum()
    }

    pub(super) fn repeat_preparations(&self, session: &mut Session<'_>) -> Result<(), Failure> {
        run_steps(session, self.0.preparations.load_full().iter().map(|it| &**it)).map(drop)
    }

    #[inline]
    pub(super) fn patience(&self) -> Patience {
        let timeout = Duration::from_nanos(self.0.timeout_nanos.load(Relaxed));
        Patience { timeout, is_interruptible: true }
    }

    #[inline]
    pub(super) fn is_retired(&self) -> bool {
        self.0.is_retired.load(Relaxed)
    }

    #[inline]
    pub(super) fn drops() -> u64 {
        DROPS.load(Relaxed)
    }

    /// Counts a dropped remote value. Idle workers free it now if urgent, or after their next call.
    pub(super) fn note_drop(&self, is_urgent: bool) {
        DROPS.fetch_add(1, Relaxed);
        drop(is_urgent.then(|| self.idle()));
    }

    #[inline]
    fn slots(&self) -> &Slots {
        loop {
            let pointer = self.0.slots.load(Acquire);
            // SAFETY: slots that have been in the pool are not freed while it lives.
            let (forks, slots) = unsafe { &*pointer };
            if *forks == FORKS.load(Relaxed) {
                return slots;
            }
            _ = self.0.slots.compare_exchange(pointer, new_slots(self.0.size), AcqRel, Acquire);
        }
    }

    #[inline]
    fn lease(&self, needed: Option<usize>) -> Result<Lease<'_>> {
        let slots = self.slots();
        slots.take(needed).map(|taken| Lease::new(self, slots, taken))
    }

    /// Leases every idle slot. Dropping a lease frees dropped values, or ends a retired worker.
    fn idle(&self) -> Vec<Lease<'_>> {
        let slots = self.slots();
        slots.take_idle().into_iter().map(|taken| Lease::new(self, slots, taken)).collect()
    }

    /// A slot in which each of `remotes` may be used.
    #[inline]
    pub(super) fn lease_for(&self, remotes: &[&Arc<Remote>]) -> Result<Lease<'_>> {
        loop {
            let mut homes = remotes.iter().filter_map(|remote| remote.home());
            let home = homes.next();
            ensure!(
                homes.all(|other| Some(other) == home),
                ValueError,
                "its objects live in different workers: make them on one thread, or allow one worker"
            );
            let lease = self.lease(home)?;
            // Another thread may have tied a state to another slot meanwhile, by using it first.
            if remotes.iter().all(|remote| remote.settle(lease.at)) {
                return Ok(lease);
            }
        }
    }

    #[cold]
    pub(super) fn explain(
        &self,
        death: &Death,
        subject: &str,
        name_of: &dyn Fn(usize) -> String,
    ) -> Error {
        self.0.deaths.fetch_add(1, Relaxed);
        let error = death.error(subject, name_of);
        opdock_runtime::log!(INFO, "{error}");
        self.with_limit(error)
    }

    fn with_limit(&self, error: Error) -> Error {
        match self.0.memory_limit {
            Some(bytes) => error.with_note(format_args!("its memory limit is {bytes} bytes")),
            None => error,
        }
    }

    /// Runs an op's set-up now instead of at the state's first call, so its error is returned here.
    pub(super) fn set_up(&self, state: &Arc<Remote>) -> Result<()> {
        let recipe = state.recipe()?;
        let mut lease = self.lease_for(&recipe.remotes)?;
        if recipe.remotes.iter().any(|remote| remote.is_stateful()) {
            state.settle(lease.at);
        }
        let outcome = lease.with_worker(|session| session.provide(state))?;
        outcome.map_err(|death| self.explain(&death, "it", &|_| String::new()))
    }
}
