//! The choices that an install has.

use super::HeldBuild;
use super::isolation::Isolation;
use crate::{LoadOptions, Result, ensure, error};
use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

type CheckFn = dyn Fn(&HeldBuild) -> Result<()> + Send + Sync;

/// The caller's test of a new build.
#[derive(Clone)]
pub(super) struct Check(pub(super) Arc<CheckFn>);

impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Check")
    }
}

/// How to install a plugin.
#[derive(Clone, Debug, Default)]
pub struct InstallOptions {
    pub(super) name: Option<String>,
    pub(super) reloadable: bool,
    pub(super) load: LoadOptions,
    pub(super) first: Vec<PathBuf>,
    pub(super) isolation: Isolation,
    pub(super) replaces: bool,
    pub(super) allows_breaking: bool,
    pub(super) check: Option<Check>,
    has_replaced: bool,
    pub(super) is_reload: bool,
    pub(super) moved: Option<HashMap<PathBuf, PathBuf>>,
}

impl InstallOptions {
    /// The defaults: the plugin's own name, and a library that survives its file being overwritten.
    pub fn new() -> Self {
        Self::default()
    }

    /// Installs under this name, and not the manifest's or, without a manifest, the file's.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Loads the plugin from a private copy, as a reload does, so that a build may be writing its
    /// file even while it loads. Any plugin can be reloaded.
    pub fn reloadable(self, reloadable: bool) -> Self {
        Self { reloadable, ..self }
    }

    /// Takes the place of the plugin of the same name, if there is one, in one step. What is not
    /// chosen here about isolation and [`with_library`](Self::with_library) stays as it was.
    pub fn replace(self, replaces: bool) -> Self {
        Self { replaces, ..self }
    }

    /// Accepts a new build that would break the old one's callers. Given to an install that
    /// replaces nothing, it holds for the plugin's reloads.
    pub fn allow_breaking(self, allows_breaking: bool) -> Self {
        Self { allows_breaking, ..self }
    }

    /// Tests the new build before any other thread can see it, and again at each reload. An error
    /// fails the install. Other loads wait meanwhile, so `check` must not wait for one.
    pub fn check(self, check: impl Fn(&HeldBuild) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { check: Some(Check(Arc::new(check))), ..self }
    }

    /// Refuses a build with another SHA-256, given in hex. That of a pack is what `opdock pack`
    /// prints, and covers all of its files. That of any other plugin is its main library's.
    pub fn sha256(self, hex: impl AsRef<str>) -> Self {
        Self { load: self.load.clone().sha256(hex), ..self }
    }

    /// How to load the plugin's main library.
    pub fn load_options(self, load: LoadOptions) -> Self {
        let pinned = load.pinned().or(self.load.pinned()).map(str::to_owned);
        Self { load: pinned.iter().fold(load, LoadOptions::sha256), ..self }
    }

    /// Loads another library before the plugin, wherever that runs, and lets the plugin use its
    /// symbols and what it registers. TVM's runtime library is one.
    pub fn with_library(mut self, path: impl AsRef<Path>) -> Self {
        self.first.push(std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().into()));
        self
    }

    /// Runs all of the plugin's code in worker processes, so that a crash or a hang is only an
    /// error of that call. Its ops then take only CPU tensors. This contains accidents, and is no
    /// sandbox for hostile code. It needs Linux. See the manual's `isolation.md`.
    pub fn isolated(mut self, isolated: bool) -> Self {
        self.isolation.is_on = Some(isolated);
        self
    }

    /// For an isolated plugin, how long a worker may take over one call. The default is a minute.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.isolation.timeout = Some(timeout);
        self
    }

    /// For an isolated plugin, the most calls that run at once, each in a worker of its own. The
    /// default is the number of cores, and at least four.
    pub fn workers(mut self, workers: usize) -> Self {
        self.isolation.workers = Some(workers);
        self
    }

    /// For an isolated plugin, the most bytes that each worker may allocate.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.isolation.memory_limit = Some(bytes);
        self
    }

    /// A timeout as a user types it. Infinity is none.
    #[doc(hidden)]
    pub fn seconds(seconds: f64) -> Result<Duration> {
        ensure!(
            seconds > 0.0,
            ValueError,
            "the timeout is {seconds}, but must be a positive number of seconds"
        );
        Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    }

    /// Reads each of the plugin's files from another place than the one that names it, and no
    /// file that is not listed.
    #[doc(hidden)]
    pub fn moved(self, places: HashMap<PathBuf, PathBuf>) -> Self {
        Self { moved: Some(places), ..self }
    }

    pub(super) fn locate<'a>(&'a self, path: &'a Path) -> Result<&'a Path> {
        let Some(places) = &self.moved else { return Ok(path) };
        let missing = || error!(OSError, "{} did not come with the plugin", path.display());
        places.get(path).map(PathBuf::as_path).ok_or_else(missing)
    }

    /// These options, for a build that replaces one which was installed with `old`.
    pub(super) fn following(&self, old: &Self) -> Self {
        let first = if self.first.is_empty() { &old.first } else { &self.first }.clone();
        let isolation = self.isolation.following(&old.isolation);
        Self { reloadable: true, has_replaced: true, first, isolation, ..self.clone() }
    }

    pub(super) fn for_reload(&self) -> Self {
        // `allow_breaking` on an upgrade covers only that upgrade, not the reloads after it.
        let allows_breaking = self.allows_breaking && !self.has_replaced;
        Self { reloadable: true, is_reload: true, allows_breaking, ..self.clone() }
    }
}
