//! The choices that an install has.

use super::Plugin;
use super::build::Build;
use super::isolation::Isolation;
use crate::{Context, LoadOptions, Result, ensure, error};
use opdock_runtime::{Owner, log, transaction};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How to install a plugin.
#[derive(Clone, Debug, Default)]
pub struct InstallOptions {
    pub(super) name: Option<String>,
    pub(super) reloadable: bool,
    pub(super) load: LoadOptions,
    pub(super) first: Vec<PathBuf>,
    pub(super) isolation: Isolation,
    pub(super) moved: Option<HashMap<PathBuf, PathBuf>>,
}

impl InstallOptions {
    /// The defaults: the plugin's own name, and a library that is safe from what happens to its file.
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

    /// How to load the plugin's main library.
    pub fn load_options(self, load: LoadOptions) -> Self {
        Self { load, ..self }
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
        self.isolation.is_on = isolated;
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

    /// Installs a library, or a manifest whose name ends in `.toml`. Fails if the name is taken.
    ///
    /// # Safety
    /// As for [`Module::load`], and the manifest tells the truth about the kernels.
    pub unsafe fn install(&self, path: impl AsRef<Path>) -> Result<Plugin> {
        let path = path.as_ref();
        let install = || {
            let (path, owner) =
                (std::path::absolute(path)?, Owner::new(format!("the plugin {}", path.display())));
            // SAFETY: the caller's promise.
            transaction(&owner, || unsafe { Build::load(&path, self, &owner, None) })
        };
        let plugin = install().context(|| format!("cannot install {}", path.display()))?;
        log!(INFO, "installed the plugin `{}` from {}", plugin.name(), path.display());
        Ok(plugin)
    }
}
