//! Plugins: libraries that are installed under a name, with their ops, and can be taken out again.
//!
//! Installing, upgrading and uninstalling each happen in one step or not at all. Calls in flight
//! finish, and whatever a plugin has handed out stays valid, because its code stays mapped.
//!
//! ```no_run
//! // SAFETY: we trust this plugin's code, and that of its later builds.
//! let plugin = unsafe { opdock::plugins::InstallOptions::new().reloadable(true).install("demo.toml") }?;
//! let add = plugin.function("add")?;
//! // SAFETY: we trust the code of the new build.
//! unsafe { plugin.reload() }?;
//! add.call((1, 2))?; // runs the new build
//! opdock::plugins::uninstall(plugin.name())?;
//! # Ok::<(), opdock::Error>(())
//! ```

mod build;
mod contents;
mod files;
mod globals;
mod held;
mod installing;
mod isolation;
mod located;
mod options;
mod source;

pub use contents::Contents;
pub use files::BuildFiles;
pub use globals::register_globals;
pub use held::HeldBuild;
pub use located::read_manifest;
#[doc(hidden)]
pub use located::{Located, name_of_file};
#[cfg(all(feature = "isolation", target_os = "linux"))]
#[doc(hidden)]
pub use opdock_worker::on_wait;
#[cfg(all(feature = "isolation", target_os = "linux"))]
pub use opdock_worker::{share, share_all};
pub use options::InstallOptions;
#[doc(hidden)]
pub use source::is_manifest;

use crate::internal::listing;
use crate::ops::Op;
use crate::{Args, Function, Module, Registrations, Result, Value, ensure, error, registry};
use build::LoadedBuild;
use opdock_runtime::{Owner, log, transaction};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Each plugin's current build is a global function, so it changes with the plugin's transaction.
const GLOBAL_PREFIX: &str = "opdock.plugin.";

/// What stays the same through upgrades.
struct Installation {
    name: String,
    global: String,
    /// Each path that a build has come from. Callers borrow them, so none is ever removed.
    paths: boxcar::Vec<PathBuf>,
}

/// An installed plugin. It follows reloads and upgrades. Once it is uninstalled, each method that
/// returns a `Result` fails with a `LookupError`.
#[derive(Clone)]
pub struct Plugin(Arc<Installation>);

impl Plugin {
    /// The name under which it is installed.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The absolute path of the pack, library or manifest that its current build came from.
    pub fn path(&self) -> &Path {
        &self.0.paths[self.with_build(|build| build.path_at).unwrap_or(0)]
    }

    #[inline]
    fn with_build<R>(&self, read: impl FnOnce(&Arc<LoadedBuild>) -> R) -> Result<R> {
        let holder = registry::find(&self.0.global);
        let build = holder.as_ref().and_then(Function::callable::<HeldBuild>).map(|it| &it.0);
        build
            .filter(|build| Arc::ptr_eq(&build.plugin.0, &self.0))
            .map(read)
            .ok_or_else(|| error!(LookupError, "the plugin `{}` has been uninstalled", self.name()))
    }

    /// Its current build, for a request that must not change builds halfway. Fails if uninstalled.
    pub fn hold(&self) -> Result<HeldBuild> {
        self.with_build(|build| HeldBuild(build.clone()))
    }

    /// Its current build's libraries, and its manifest if that is a file. Fails if uninstalled.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        self.with_build(|build| build.files.paths().iter().map(|it| build.place_of(it)).collect())
    }

    /// The files of its current build and, if that very build has one, the op `op`.
    #[doc(hidden)]
    pub fn current_build(&self, op: &str) -> Result<(Arc<BuildFiles>, Option<Op>)> {
        self.with_build(|build| (build.files.clone(), build.find_op(op)))
    }

    /// The module and the path of its current build's main library.
    #[doc(hidden)]
    pub fn module_and_path(&self) -> Result<(Module, PathBuf)> {
        self.with_build(|it| Ok((it.module()?, it.place_of(&it.files.libraries[0].0))))?
    }

    /// Whether its code runs in worker processes.
    pub fn is_isolated(&self) -> bool {
        self.with_build(|build| build.pool.is_some()).unwrap_or(false)
    }

    /// The version in its manifest, if it has one. Fails if uninstalled.
    pub fn version(&self) -> Result<Option<String>> {
        self.with_build(|build| build.version.clone())
    }

    /// The module of its current build's main library. Fails if it is isolated or uninstalled.
    pub fn module(&self) -> Result<Module> {
        self.with_build(|build| build.module())?
    }

    /// The ops of its current build. Fails if uninstalled.
    pub fn ops(&self) -> Result<Vec<Op>> {
        self.with_build(|build| build.ops.clone())
    }

    /// One op of its current build. The name may leave out the plugin's. Fails with a `LookupError`
    /// if there is no such op, or the plugin is uninstalled.
    pub fn op(&self, name: &str) -> Result<Op> {
        self.with_build(|build| build.op(name))?
    }

    /// The globals, types and system-lib symbols its libraries registered. Fails if uninstalled.
    pub fn registrations(&self) -> Result<Registrations> {
        self.with_build(|build| build.registrations())
    }

    /// A handle to one of its module's functions, which follows reloads. Fails if there is no such
    /// function, or the plugin is uninstalled.
    pub fn function(&self, name: &str) -> Result<PluginFunction> {
        let function = PluginFunction { plugin: self.clone(), name: name.to_owned() };
        function.current().map(|_| function)
    }

    /// Uninstalls it, and returns the libraries that no other plugin uses.
    fn remove(&self) -> Result<Vec<opdock_runtime::Library>> {
        let libraries =
            transaction(&Owner::new("uninstalling"), || self.with_build(|it| it.withdraw())?)?;
        log!(INFO, "uninstalled the plugin `{}`", self.name());
        Ok(libraries)
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plugin").field("name", &self.name()).field("path", &self.path()).finish()
    }
}

/// A plugin's function by name. Each call goes to the build that is current then.
#[derive(Clone, Debug)]
pub struct PluginFunction {
    plugin: Plugin,
    name: String,
}

impl PluginFunction {
    /// The function in the current build. It keeps running that build after a reload. Fails if that
    /// build lacks it, or the plugin is uninstalled.
    pub fn current(&self) -> Result<Function> {
        self.plugin.with_build(|build| build.function(&self.name))?
    }

    /// Like [`Function::call`]. Fails if the function does, or [`current`](Self::current) does.
    pub fn call(&self, args: impl Args) -> Result<Value> {
        self.current()?.call(args)
    }
}

/// Installs with the default [`InstallOptions`]. Fails if it cannot be loaded or its name is taken.
///
/// # Safety
/// As for [`InstallOptions::install`].
pub unsafe fn install(path: impl AsRef<Path>) -> Result<Plugin> {
    // SAFETY: the caller trusts the plugin's libraries, and what its manifest says of them.
    unsafe { InstallOptions::new().install(path) }
}

/// The plugin of this name, if there is one.
pub fn find(name: &str) -> Option<Plugin> {
    plugin_behind(&registry::find(&format!("{GLOBAL_PREFIX}{name}"))?)
}

fn plugin_behind(holder: &Function) -> Option<Plugin> {
    Some(holder.callable::<HeldBuild>()?.0.plugin.clone())
}

/// The plugin of this name. Fails with a `LookupError` that lists the plugins if there is none.
pub fn get(name: &str) -> Result<Plugin> {
    find(name).ok_or_else(|| {
        let installed = list().unwrap_or_default();
        error!(
            LookupError,
            "no plugin `{name}` is installed; the plugins are: {}",
            listing(installed.iter().map(Plugin::name))
        )
    })
}

/// Every installed plugin, sorted by name. Fails only if `opdock.FindGlobals` has been removed.
pub fn list() -> Result<Vec<Plugin>> {
    Ok(registry::find_all(GLOBAL_PREFIX)?.iter().filter_map(plugin_behind).collect())
}

/// Reloads the plugin of this name. Fails if there is none, or if [`Plugin::reload`] fails.
///
/// # Safety
/// As for [`Plugin::reload`].
pub unsafe fn reload(name: &str) -> Result<()> {
    // SAFETY: the caller trusts the new build's libraries, and what its manifest says of them.
    unsafe { get(name)?.reload() }
}

/// Removes a plugin, its ops, and all that its libraries registered, unless another plugin uses
/// the same library. Its code stays mapped. Fails with a `LookupError` if it is not installed.
pub fn uninstall(name: &str) -> Result<()> {
    get(name)?.remove().map(drop)
}

/// Uninstalls a plugin, and asks the system to unmap those libraries of its current build that no
/// other plugin uses. Fails with a `LookupError` if it is not installed. Fails with a
/// `RuntimeError` if it registered a type, and it then stays installed.
///
/// # Safety
/// Nothing points into those libraries any more: no call to them is running, they have no thread
/// of their own, and no module, function, op, object, tensor, string or error that they made is
/// alive on any thread.
pub unsafe fn unmap(name: &str) -> Result<()> {
    let plugin = get(name)?;
    let types = plugin.registrations()?.types;
    ensure!(
        types.is_empty(),
        RuntimeError,
        "cannot unmap the plugin `{name}`: the type table points into it for good, for {}",
        listing(&types)
    );
    // SAFETY: the caller leaves nothing that points into these libraries, and no call running.
    plugin.remove()?.into_iter().try_for_each(|library| unsafe { library.unmap() })
}
