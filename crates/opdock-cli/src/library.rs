//! Loads what a command was given: a library, a pack, or sources that are built first.

use crate::{output, progress, protected};
use opdock::plugins::{InstallOptions, Located, Plugin};
use opdock::{Context, Error, Function, LoadOptions, Module, Registrations, Result, registry};
use opdock_build::{Build, Progress};
use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The options of every command that loads a library.
#[derive(clap::Args)]
pub struct Loading {
    /// Load another library first, and let later ones use its symbols (may be repeated)
    #[arg(long, value_name = "LIB")]
    with: Vec<PathBuf>,
}

impl Loading {
    pub fn libraries(&self) -> Result<Vec<PathBuf>> {
        self.with.iter().map(|path| built(path)).collect()
    }

    /// Loads the libraries that come first.
    pub fn prepare(&self) -> Result<()> {
        for path in self.libraries()? {
            // SAFETY: naming a library is how the user says that it is trusted.
            unsafe { LoadOptions::new().global(true).load(path) }?;
        }
        Ok(())
    }
}

pub fn seconds(text: &str) -> Result<Duration> {
    InstallOptions::seconds(text.parse().map_err(|_| "it is not a number of seconds")?)
}

/// The options of every command that calls a plugin.
#[derive(clap::Args)]
pub struct Installing {
    #[command(flatten)]
    pub loading: Loading,
    /// Run the plugin in a worker process, so that a crash or a hang is an error with its cause
    #[arg(long)]
    pub isolated: bool,
    /// The seconds after which an isolated call counts as hung [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, requires = "isolated")]
    timeout: Option<Duration>,
    /// The most that the worker may allocate
    #[arg(long, value_name = "BYTES", requires = "isolated")]
    memory_limit: Option<u64>,
}

impl Installing {
    /// Installs a library or a manifest, or what is built from sources.
    pub fn install(&self, path: &Path) -> Result<Plugin> {
        let mut options = InstallOptions::new().isolated(self.isolated);
        options = self.loading.libraries()?.iter().fold(options, InstallOptions::with_library);
        options = self.timeout.into_iter().fold(options, InstallOptions::timeout);
        options = self.memory_limit.into_iter().fold(options, InstallOptions::memory_limit);
        // SAFETY: naming a plugin is how the user says that it is trusted.
        let plugin = unsafe { options.install(built(path)?) }?;
        protected::add(plugin.files()?);
        Ok(plugin)
    }
}

pub fn build_error(failure: opdock_build::Error) -> Error {
    // A compiler's messages arrive whole.
    Error::new("BuildError", &failure.to_string())
}

/// Runs a build, and shows its steps.
pub fn build(build: &Build) -> Result<PathBuf> {
    let shown = Cell::new(None);
    let built = build.run_with_inputs(|news| {
        drop(shown.take());
        match news {
            Progress::Step(task) => shown.set(Some(progress::show(task))),
            Progress::Warnings(text) => output::note(text.trim_end()),
            _ => {}
        }
    });
    let built = built.map_err(build_error)?;
    protected::add(built.inputs);
    Ok(built.path)
}

/// The library or the pack that `path` is, or the library that is built from it.
pub fn built(path: &Path) -> Result<PathBuf> {
    let library =
        if opdock_pack::is_source(path) { build(&Build::new([path]))? } else { path.to_owned() };
    protected::add([&library]);
    Ok(library)
}

/// Loads a library or that of a pack, and tells what it has registered.
pub fn load(path: &Path) -> Result<(Module, Registrations)> {
    if !path.is_dir() {
        return load_file(path, LoadOptions::new());
    }
    let located = Located::open(path, &InstallOptions::new());
    load_main(&located.context(|| format!("cannot load {}", path.display()))?)
}

/// Loads the main library of a pack, which must still be what was packed.
pub fn load_main(located: &Located) -> Result<(Module, Registrations)> {
    let library = located.library();
    let pinned = located.variant.as_ref().map(|it| it.sha256_of(&library)).transpose()?;
    load_file(&library, pinned.into_iter().fold(LoadOptions::new(), LoadOptions::sha256))
}

fn load_file(path: &Path, options: LoadOptions) -> Result<(Module, Registrations)> {
    // SAFETY: naming a library is how the user says that it is trusted.
    let (library, module) = unsafe { options.load_library(path) }?;
    Ok((module, library.owner().registrations()))
}

/// A function of the module, or else a global one.
pub fn function(module: &Module, name: &str) -> Result<Function> {
    module.function(name).or_else(|missing| {
        // Only a global's name has dots, so its error has the better suggestions.
        registry::get(name).map_err(|global| if name.contains('.') { global } else { missing })
    })
}
