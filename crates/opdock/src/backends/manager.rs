//! From a config string to a backend.

use super::cpu::Cpu;
use super::internal::{constructor, serve_devices};
use super::{Backend, Handle, OpenBackend, search};
use crate::internal::{did_you_mean, listing};
use crate::registry::{self, Global};
use crate::runtime::{Owner, transaction};
use crate::{Context, Device, Error, Function, Module, Result, ensure, error};
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

/// Each backend's constructor is a global function: under this and its name, if it is registered.
const BY_NAME: &str = "opdock.backend.name.";
/// Under this and its path, if it has been loaded.
const BY_FILE: &str = "opdock.backend.file.";

fn constructor_as(name: &str, constructor: Function) -> Global<'_> {
    // SAFETY: each caller passes the constructor of a `Backend`, or of a file that is trusted.
    unsafe { Global::from_function(name, constructor).allow_reserved() }
}

fn registered(name: &str) -> Option<Function> {
    match name {
        "cpu" => Some(constructor(Cpu::new)),
        _ => registry::find(&format!("{BY_NAME}{name}")),
    }
}

fn checked_name(name: &str) -> Result<String> {
    let lower = name.trim().to_ascii_lowercase();
    let rule = "which has only letters, digits and `_`";
    ensure!(search::is_name(&lower), ValueError, "`{name}` is not a backend's name, {rule}");
    Ok(lower)
}

/// Registers a constructor, which gets all that follows the colon. Fails if the name is taken.
///
/// A backend that is named after a kind of device, such as `cuda`, serves that kind from now on.
/// It is not created until something needs it.
pub fn register<B: Backend>(
    name: &str,
    create: impl Fn(&str) -> Result<B> + Send + Sync + 'static,
) -> Result<()> {
    let (name, constructor) = (checked_name(name)?, constructor(create));
    let is_free = name != "auto" && registered(&name).is_none();
    ensure!(is_free, ValueError, "the backend name `{name}` is taken");
    constructor_as(&format!("{BY_NAME}{name}"), constructor.clone()).register()?;
    // SAFETY: `B`'s `unsafe impl` guarantees that its methods keep the interface's rules.
    name.parse::<Device>().map_or(Ok(()), |kind| unsafe { serve_devices(kind, &constructor) })
}

/// Where a backend comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// It is part of the program.
    Registered,
    /// It is this shared library.
    File(PathBuf),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registered => f.write_str("built in"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// A backend that could be created.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listed {
    /// In lower case.
    pub name: String,
    /// The first place that has it.
    pub origin: Origin,
}

/// Finds backends. What is registered, and what has been loaded, is shared by the whole process.
#[derive(Clone, Debug, Default)]
pub struct Manager {
    folders: Vec<PathBuf>,
}

impl Manager {
    /// Looks in `OPDOCK_BACKEND_PATH`, beside the program, and in the program's `../lib`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also looks in `folder`, before those.
    pub fn folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folders.push(folder.into());
        self
    }

    /// Every folder that is searched, in order.
    pub fn folders(&self) -> Vec<PathBuf> {
        search::folders(&self.folders)
    }

    /// The backends that are registered or on disk, by name. None is loaded.
    pub fn list(&self) -> Vec<Listed> {
        let globals = registry::names().unwrap_or_default();
        let names = globals.iter().filter_map(|it| it.strip_prefix(BY_NAME)).chain(["cpu"]);
        let mut all: BTreeMap<_, _> = names.map(|it| (it.to_owned(), Origin::Registered)).collect();
        for (name, path) in self.folders().iter().flat_map(|folder| search::backends_in(folder)) {
            all.entry(name).or_insert(Origin::File(path));
        }
        all.into_iter().map(|(name, origin)| Listed { name, origin }).collect()
    }

    /// Creates a backend from `name[:options]`, or the best that works from `auto`. Fails if there
    /// is no such backend, its file does not load, or it refuses the options or finds no device.
    ///
    /// # Safety
    /// This may load a backend's file from the folders searched, as [`Module::load`] does.
    pub unsafe fn create(&self, config: &str) -> Result<OpenBackend> {
        // SAFETY: the caller trusts the backends' files in the folders searched.
        unsafe { self.open(config) }.context(|| format!("cannot create the backend `{config}`"))
    }

    /// Like [`Manager::create`], but the error gives only the reason.
    ///
    /// # Safety
    /// The backends' files in the folders searched are trusted.
    #[doc(hidden)]
    pub unsafe fn open(&self, config: &str) -> Result<OpenBackend> {
        let (name, options) = config.split_once(':').unwrap_or((config, ""));
        let name = checked_name(name)?;
        if name == "auto" {
            ensure!(options.is_empty(), ValueError, "`auto` takes no options");
            // SAFETY: the caller trusts the backends' files in the folders searched.
            return unsafe { self.auto() }.map(|choice| choice.backend);
        }
        let (constructor, origin) = match registered(&name) {
            Some(constructor) => (constructor, Origin::Registered),
            None => {
                let path = self.find(&name)?;
                // SAFETY: the caller trusts the backends' files in the folders searched.
                let constructor = unsafe { load(&name, &path) };
                (constructor.map_err(|error| self.explain(error))?, Origin::File(path))
            }
        };
        // SAFETY: it is a `Backend`, or comes from a file that the caller vouches for.
        let handle = unsafe { Handle::create(&constructor, options) };
        let handle = match &origin {
            Origin::Registered => handle?,
            Origin::File(path) => handle.context(|| path.display())?,
        };
        // SAFETY: `constructor` has just made a backend, and is trusted for the same reason.
        unsafe { serve_devices(handle.device(), &constructor) }?;
        OpenBackend::new(Listed { name, origin }, handle)
    }

    fn find(&self, name: &str) -> Result<PathBuf> {
        let file = search::file_name(name);
        let mut paths = self.folders().into_iter().map(|folder| folder.join(&file));
        paths.find(|path| path.is_file()).ok_or_else(|| {
            let hint = did_you_mean(name, self.list().into_iter().map(|listed| listed.name));
            self.explain(error!(LookupError, "it is not registered, and there is no {file}{hint}"))
        })
    }

    fn explain(&self, error: Error) -> Error {
        let folders: Vec<_> = self.folders().iter().map(|it| it.display().to_string()).collect();
        let names = listing(self.list().into_iter().map(|listed| listed.name));
        error
            .with_note(format_args!("searched: {}", folders.join(", ")))
            .with_note(format_args!("available: {names}"))
    }
}

/// A file that has changed is not loaded again: a second copy would not share the first's devices.
///
/// # Safety
/// The file is trusted, as for [`Module::load`].
unsafe fn load(name: &str, path: &Path) -> Result<Function> {
    let global = format!("{BY_FILE}{}", path.as_os_str().as_encoded_bytes().escape_ascii());
    if let Some(known) = registry::find(&global) {
        return Ok(known);
    }
    // With an owner of its own, it stays when a plugin that asked for it is uninstalled.
    transaction(&Owner::new(format!("the backend `{name}`")), || {
        // Another thread may have loaded it while this one waited for its turn.
        if let Some(known) = registry::find(&global) {
            return Ok(known);
        }
        // SAFETY: the caller trusts the file.
        let found = unsafe { Module::load(path) }?.function(&format!("opdock_backend_{name}"))?;
        constructor_as(&global, found.clone()).register().map(|()| found)
    })
}
