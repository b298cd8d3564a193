//! Loads what a command was given: a library, or sources that are built first.

use opdock::{Function, LoadOptions, Module, Registrations, Result, error, registry};
use std::path::{Path, PathBuf};

/// The options of every command that loads a library.
#[derive(clap::Args)]
pub struct Loading {
    /// Load another library first, and let later ones use its symbols (may be repeated)
    #[arg(long, value_name = "LIB")]
    with: Vec<PathBuf>,
}

impl Loading {
    /// Loads the libraries that come first.
    pub fn prepare(&self) -> Result<()> {
        for path in &self.with {
            // SAFETY: naming a library is how the user says that it is trusted.
            unsafe { LoadOptions::new().global(true).load(built(path)?) }?;
        }
        Ok(())
    }
}

/// Runs a build.
pub fn build(build: &opdock_build::Build) -> Result<PathBuf> {
    build.run().map_err(|failure| error!(BuildError, "{failure}"))
}

/// The library that `path` is, or that is built from it.
pub fn built(path: &Path) -> Result<PathBuf> {
    match opdock_build::is_source(path) {
        true => build(&opdock_build::Build::new([path])),
        false => Ok(path.to_owned()),
    }
}

/// Loads a library, and tells what it has registered.
pub fn load(path: &Path) -> Result<(Module, Registrations)> {
    // SAFETY: naming a library is how the user says that it is trusted.
    let (library, module) = unsafe { LoadOptions::new().load_library(path) }?;
    Ok((module, library.owner().registrations()))
}

/// A function of the module, or else a global one.
pub fn function(module: &Module, name: &str) -> Result<Function> {
    module.function(name).or_else(|missing| {
        // Only a global's name has dots, so its error has the better suggestions.
        registry::get(name).map_err(|global| if name.contains('.') { global } else { missing })
    })
}

/// Installs a library or a manifest, or what is built from sources.
pub fn install(path: &Path) -> Result<opdock::plugins::Plugin> {
    // SAFETY: naming a plugin is how the user says that it is trusted.
    unsafe { opdock::plugins::install(built(path)?) }
}
