//! From a config string to a backend.

use super::cpu::Cpu;
use super::internal::{constructor, lock, serve_devices};
use super::{Backend, Handle, Instance, search};
use crate::internal::{did_you_mean, listing};
use crate::{Context, Device, Error, Function, Module, Result, ensure, error};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

static REGISTERED: LazyLock<Mutex<BTreeMap<String, Function>>> =
    LazyLock::new(|| Mutex::new([("cpu".to_owned(), constructor(Cpu::new))].into()));

/// A file that has changed is not loaded again: a second copy would not share the first's devices.
static LOADED: Mutex<BTreeMap<PathBuf, Function>> = Mutex::new(BTreeMap::new());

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
    match lock(&REGISTERED).entry(name.clone()) {
        Entry::Vacant(entry) if name != "auto" => _ = entry.insert(constructor.clone()),
        _ => return Err(error!(ValueError, "the backend name `{name}` is taken")),
    }
    // SAFETY: the contract of `Backend`.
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
        let mut all: BTreeMap<String, Origin> =
            lock(&REGISTERED).keys().map(|name| (name.clone(), Origin::Registered)).collect();
        for (name, path) in self.folders().iter().flat_map(|folder| search::backends_in(folder)) {
            all.entry(name).or_insert(Origin::File(path));
        }
        all.into_iter().map(|(name, origin)| Listed { name, origin }).collect()
    }

    /// Creates a backend from `name[:options]`, or the best that works from `auto`.
    ///
    /// # Safety
    /// This may load a backend's file from the folders searched, as [`Module::load`] does.
    pub unsafe fn create(&self, config: &str) -> Result<Instance> {
        // SAFETY: the caller's promise.
        unsafe { self.open(config) }.context(|| format!("cannot create the backend `{config}`"))
    }

    /// Like [`Manager::create`], but the error gives only the reason.
    ///
    /// # Safety
    /// As for [`Manager::create`].
    #[doc(hidden)]
    pub unsafe fn open(&self, config: &str) -> Result<Instance> {
        let (name, options) = config.split_once(':').unwrap_or((config, ""));
        let name = checked_name(name)?;
        if name == "auto" {
            ensure!(options.is_empty(), ValueError, "`auto` takes no options");
            // SAFETY: the caller's promise.
            return unsafe { self.auto() }.map(|choice| choice.backend);
        }
        let registered = lock(&REGISTERED).get(&name).cloned();
        let (constructor, origin) = match registered {
            Some(constructor) => (constructor, Origin::Registered),
            None => {
                let path = self.find(&name)?;
                // SAFETY: the caller's promise.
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
        // SAFETY: as above.
        unsafe { serve_devices(handle.device(), &constructor) }?;
        Instance::new(Listed { name, origin }, handle)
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

/// # Safety
/// As for [`Module::load`].
unsafe fn load(name: &str, path: &Path) -> Result<Function> {
    if let Some(constructor) = lock(&LOADED).get(path) {
        return Ok(constructor.clone());
    }
    // No lock is held here. Threads that race get the same library from the loader.
    // SAFETY: the caller's promise.
    let constructor = unsafe { Module::load(path) }?.function(&format!("opdock_backend_{name}"))?;
    Ok(lock(&LOADED).entry(path.to_owned()).or_insert(constructor).clone())
}
