//! A build that a request keeps for all of its calls.

use super::build::LoadedBuild;
use crate::ops::Op;
use crate::{Function, Result};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// One build of a plugin, from [`Plugin::hold`](super::Plugin::hold). It stays as it is through
/// upgrades and an uninstall, so a request that takes all its ops from here runs one build.
#[derive(Clone)]
pub struct HeldBuild(pub(super) Arc<LoadedBuild>);

impl HeldBuild {
    /// The absolute path of the pack, library or manifest that it was installed from.
    pub fn path(&self) -> &Path {
        &self.0.plugin.0.paths[self.0.path_at]
    }

    /// The version in its manifest, if it has one.
    pub fn version(&self) -> Option<&str> {
        self.0.version.as_deref()
    }

    /// Whether its code runs in worker processes.
    pub fn is_isolated(&self) -> bool {
        self.0.pool.is_some()
    }

    /// The hash that pins it: that of its pack, or else of its main library.
    pub fn sha256(&self) -> &str {
        &self.0.sha256
    }

    /// Its ops.
    pub fn ops(&self) -> &[Op] {
        &self.0.ops
    }

    /// One of its ops. The name may leave out the plugin's. Fails with a `LookupError` if absent.
    pub fn op(&self, name: &str) -> Result<Op> {
        self.0.op(name)
    }

    /// One of its module's functions. Fails if it has none of this name.
    pub fn function(&self, name: &str) -> Result<Function> {
        self.0.function(name)
    }

    /// The documentation and the metadata of a function.
    #[doc(hidden)]
    pub fn describe(&self, function: &str) -> Result<(Option<String>, Option<String>)> {
        self.0.main.function(function).map(|(_, doc, metadata)| (doc, metadata))
    }
}

impl fmt::Debug for HeldBuild {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct(self.0.plugin.name()))
            .field("version", &self.version())
            .field("path", &self.path())
            .finish()
    }
}
