//! The options of an isolated plugin, and its pool of workers.

use crate::{Result, ensure};
use std::time::Duration;

#[cfg(not(all(feature = "isolation", target_os = "linux")))]
pub use absent::{IsolatedLibrary, Pool, isolate};
#[cfg(all(feature = "isolation", target_os = "linux"))]
pub use opdock_worker::{IsolatedLibrary, Pool, isolate};

const TIMEOUT: Duration = Duration::from_secs(60);
/// A call that hangs holds a worker, so even a small machine has several.
const FEWEST_WORKERS: usize = 4;

#[derive(Clone, Debug, Default)]
pub(super) struct Isolation {
    pub(super) is_on: Option<bool>,
    pub(super) timeout: Option<Duration>,
    pub(super) workers: Option<usize>,
    pub(super) memory_limit: Option<u64>,
}

impl Isolation {
    /// What is not chosen here is as it was for the build that is replaced.
    pub(super) fn following(&self, old: &Self) -> Self {
        let old = if self.is_on == Some(false) { self } else { old };
        Self {
            is_on: self.is_on.or(old.is_on),
            timeout: self.timeout.or(old.timeout),
            workers: self.workers.or(old.workers),
            memory_limit: self.memory_limit.or(old.memory_limit),
        }
    }

    pub(super) fn pool(&self) -> Result<Option<Pool>> {
        let Self { is_on, timeout, workers, memory_limit } = *self;
        let is_on = is_on == Some(true);
        ensure!(
            is_on || timeout.is_none() && workers.is_none() && memory_limit.is_none(),
            ValueError,
            "only an isolated plugin can have a timeout, a number of workers or a memory limit"
        );
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let workers = || workers.unwrap_or_else(|| cores().clamp(FEWEST_WORKERS, 256));
        is_on.then(|| Pool::new(workers(), timeout.unwrap_or(TIMEOUT), memory_limit)).transpose()
    }
}

/// In a build that has no workers, a pool cannot be made.
#[cfg(not(all(feature = "isolation", target_os = "linux")))]
mod absent {
    use super::super::contents::Described;
    use crate::ops::Declaration;
    use crate::{Bytes, Function, LoadOptions, Result, fail};
    use std::path::{Path, PathBuf};
    use std::time::Duration;

    #[derive(Clone)]
    pub enum Pool {}

    #[derive(Clone)]
    pub struct IsolatedLibrary {
        pool: Pool,
        pub files: Vec<(PathBuf, String)>,
        pub is_compiled_by_tvm: bool,
        pub manifest_parts: Vec<Bytes>,
    }

    impl Pool {
        pub fn new(_: usize, _: Duration, _: Option<u64>) -> Result<Self> {
            fail!(
                NotImplementedError,
                "an isolated plugin needs Linux, and opdock's feature `isolation`"
            )
        }

        pub unsafe fn load(&self, _: &Path, _: LoadOptions) -> Result<IsolatedLibrary> {
            match *self {}
        }

        pub fn set_plugin(&self, _: &str, _: &str) {}

        pub fn retire(&self) {}
    }

    impl IsolatedLibrary {
        pub fn function(&self, _: &str) -> Result<Described> {
            match self.pool {}
        }
    }

    pub fn isolate(
        _: &str,
        declared: Declaration<Function>,
        _: fn(Function) -> Function,
    ) -> Result<Declaration<Function>> {
        Ok(declared)
    }
}
