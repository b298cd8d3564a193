//! Parallel loops. `tests/fixtures/parallel/loops.c` has the same functions in C.

#![forbid(unsafe_code)]

use opdock_core::{Result, ensure, export, parallel};
use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::Duration;

#[export]
fn add_index(y: &mut [i64]) -> Result<()> {
    parallel::for_each(y.iter_mut().enumerate(), |(at, y)| *y += at as i64)
}

/// Shows that all the threads take part, and returns their number. On request, the workers fail.
#[export]
fn meet(fails: bool) -> Result<usize> {
    let (caller, threads) = (thread::current().id(), parallel::threads());
    let (arrived, change) = (Mutex::new(0), Condvar::new());
    parallel::for_each(0..threads, |_| {
        let mut arrived = arrived.lock().unwrap();
        *arrived += 1;
        change.notify_all();
        // The wait ends only to spare a hang.
        let wait = change.wait_timeout_while(arrived, Duration::from_secs(60), |it| *it < threads);
        ensure!(!wait.unwrap().1.timed_out(), RuntimeError, "the threads did not meet");
        ensure!(!fails || thread::current().id() == caller, IndexError, "a worker failed");
        Ok(())
    })?;
    Ok(threads)
}
