//! What compiled kernels ask of their host.

#[cfg(target_os = "linux")]
pub(crate) mod cores;
pub(crate) mod environment;
pub(crate) mod loops;
pub(crate) mod once;
#[cfg(target_os = "linux")]
mod openmp;
pub(crate) mod pool;
mod threads;
pub(crate) mod workspace;

/// For the child of a `fork`, where no other thread exists.
pub(crate) fn forget_threads() {
    once::freeze().clear();
    pool::forget();
}
