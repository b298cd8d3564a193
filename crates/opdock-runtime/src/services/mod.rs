//! What compiled kernels ask of their host.

pub(crate) mod environment;
pub(crate) mod once;
pub(crate) mod pool;
pub(crate) mod workspace;

/// For the child of a `fork`, where no other thread exists.
pub(crate) fn forget_threads() {
    once::freeze().clear();
    pool::forget();
}
