//! A parallel loop on the host's pool of threads.
//!
//! ```
//! let (x, mut y) = ([1, 2, 3, 4, 5, 6], [0; 3]);
//! opdock_core::parallel::for_each(y.iter_mut().zip(x.chunks(2)), |(y, row)| {
//!     *y = row.iter().sum();
//! })?;
//! assert_eq!(y, [3, 7, 11]);
//! # Ok::<(), opdock_core::Error>(())
//! ```

use crate::error::raised::{guard, status};
use crate::lock::lock;
use crate::{Result, registry};
use opdock_abi::*;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};

/// What the body of a loop may return: `()` or `Result<()>`.
pub trait Outcome {
    /// Fails if the body did, which stops the loop.
    fn into_result(self) -> Result<()>;
}

impl Outcome for () {
    #[inline]
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

impl Outcome for Result<()> {
    #[inline]
    fn into_result(self) -> Result<()> {
        self
    }
}

/// The most threads that a loop would get, if it began on this thread now.
pub fn threads() -> usize {
    host_pool().map_or(1, |pool| (pool.threads)() as usize)
}

/// Calls `body` once for each of `rows`, on several threads and in no fixed order, and waits.
///
/// All of it runs on the calling thread if there is one row, if the host has no pool, or if that
/// is busy with another loop, such as one around this one. Threads take turns at the iterator, so
/// the work belongs in `body`.
///
/// Fails with the first error that `body` returns, or its first panic. Other rows may then be left
/// undone.
pub fn for_each<Row: Send, Done: Outcome>(
    rows: impl ExactSizeIterator<Item = Row> + Send,
    body: impl Fn(Row) -> Done + Sync,
) -> Result<()> {
    let body = |row| body(row).into_result();
    status(guard(|| {
        let (count, rows) = (rows.len(), Mutex::new(rows.fuse()));
        let run_rest = || lock(&rows).try_for_each(body);
        if let Some(pool) = (count > 1).then(host_pool).flatten() {
            share_out(pool, count, |batch| match size_of::<Row>() {
                _ if batch == count => run_rest(),
                ..=64 => run_next::<_, 256>(&rows, batch, body),
                65..=512 => run_next::<_, 32>(&rows, batch, body),
                _ => run_next::<_, 1>(&rows, batch, body),
            })?;
        }
        // After the pool has run, rows remain only if the iterator was wrong about its length.
        run_rest()
    }))
}

/// Runs the next `count` rows. They move to the stack `N` at a time, so the lock is seldom taken.
#[inline(never)]
fn run_next<Row, const N: usize>(
    rows: &Mutex<impl Iterator<Item = Row>>,
    count: usize,
    body: impl Fn(Row) -> Result<()>,
) -> Result<()> {
    let mut taken = [const { None }; N];
    (0..count).step_by(N).try_for_each(|done| {
        let taken = &mut taken[..N.min(count - done)];
        let mut rows = lock(rows);
        taken.fill_with(|| rows.next());
        drop(rows);
        taken.iter_mut().map_while(Option::take).try_for_each(&body)
    })
}

/// Splits `count` into batches, and calls `run` with the size of each on the pool's threads.
fn share_out<F: Fn(usize) -> Result<()> + Sync>(
    pool: &OpdockThreadPool,
    count: usize,
    run: F,
) -> Result<()> {
    unsafe extern "C" fn body<F: Fn(usize) -> Result<()>>(
        begin: i64,
        end: i64,
        run: *mut c_void,
    ) -> c_int {
        // SAFETY: the pool passes on the pointer to `run`, which lives until the loop has ended.
        guard(|| unsafe { (*run.cast::<F>())((end - begin) as usize) })
    }
    let count = count.try_into().unwrap_or(i64::MAX);
    // SAFETY: `body` gets the type that it expects, and `F: Sync` lets threads share it.
    status(unsafe { (pool.parallel_for)(count, body::<F>, (&raw const run).cast_mut().cast()) })
}

/// The host's pool. Its absence is not cached, as opdock may be loaded into the process later.
fn host_pool() -> Option<&'static OpdockThreadPool> {
    static POOL: AtomicPtr<OpdockThreadPool> = AtomicPtr::new(std::ptr::null_mut());
    if POOL.load(Ordering::Relaxed).is_null() {
        let address: *mut c_void = registry::find(OpdockThreadPool::GETTER)?.call_as(()).ok()?;
        POOL.store(address.cast(), Ordering::Release);
    }
    // SAFETY: safe code cannot register `GETTER`, whose function gives a static table's address.
    unsafe { POOL.load(Ordering::Acquire).as_ref() }
}
