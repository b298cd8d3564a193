//! The choices that a load has.

use super::Library;
use opdock_core::{Context, Module, Result, Value};
use std::path::Path;

/// How to load a library. `Module::load` uses the defaults.
#[derive(Clone, Debug, Default)]
#[must_use = "options do nothing until `load` is called"]
pub struct LoadOptions {
    pub(super) lazy: bool,
    pub(super) global: bool,
    pub(super) private_copy: bool,
    pub(super) sha256: Option<String>,
    is_plugin: bool,
    pub(super) is_reload: bool,
}

pub(super) fn is_always_lazy() -> bool {
    is_set("OPDOCK_LAZY")
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
}

impl LoadOptions {
    /// The defaults: immediate binding, private symbols, and the file itself.
    pub fn new() -> Self {
        Self::default()
    }

    /// Binds each function at its first call. A library with a missing function then loads, but
    /// calling that function ends the process. `OPDOCK_LAZY=1` does this for every load.
    /// Windows always binds at once.
    pub fn lazy(self, lazy: bool) -> Self {
        Self { lazy, ..self }
    }

    /// Lets libraries that are loaded later use this one's symbols.
    pub fn global(self, global: bool) -> Self {
        Self { global, ..self }
    }

    /// Runs the library from a private copy, so that its file may be overwritten.
    /// `OPDOCK_SNAPSHOT=1` does this for every load.
    pub fn private_copy(self, private_copy: bool) -> Self {
        Self { private_copy, ..self }
    }

    /// Refuses a file with another SHA-256, given in hex. The hash is of a private copy, which is
    /// what then runs. The library's dependencies are not covered.
    pub fn sha256(self, hex: impl AsRef<str>) -> Self {
        Self { sha256: Some(hex.as_ref().trim().to_ascii_lowercase()), ..self }
    }

    /// The hash that was given to [`LoadOptions::sha256`].
    #[doc(hidden)]
    pub fn pinned(&self) -> Option<&str> {
        self.sha256.as_deref()
    }

    /// For the plugin manager. A reload wants new statics, even from a file that has not changed.
    #[doc(hidden)]
    pub fn for_plugin(self, is_reload: bool) -> Self {
        Self { is_plugin: true, is_reload, ..self }
    }

    /// The choices that a user has made, for a worker.
    #[doc(hidden)]
    pub fn to_value(&self) -> Value {
        (self.lazy, self.global, self.private_copy, self.sha256.clone()).into()
    }

    #[doc(hidden)]
    pub fn from_value(value: &Value) -> Result<Self> {
        let (lazy, global, private_copy, sha256) = value.get()?;
        Ok(Self { lazy, global, private_copy, sha256, ..Self::new() })
    }

    /// Whether the library must be safe from what happens to its file.
    pub(super) fn is_protected(&self) -> bool {
        self.is_plugin || self.private_copy
    }

    /// Loads a shared library. The same file, by any path, is the same library.
    ///
    /// Fails with an `OSError` if the file is not a whole library for this machine, or a library or
    /// symbol that it needs is missing. Fails with a `ValueError` if it does not have the
    /// [pinned](Self::sha256) hash, and with a `RuntimeError` if it registers a name that is taken.
    ///
    /// # Safety
    /// As for `Module::load`.
    pub unsafe fn load(&self, path: impl AsRef<Path>) -> Result<Module> {
        // SAFETY: the caller trusts the library's code, and calls it as the ABI requires.
        unsafe { self.load_library(path) }.map(|(_, module)| module)
    }

    /// Like [`LoadOptions::load`], and also gives the library that is behind the module.
    ///
    /// # Safety
    /// As for `Module::load`.
    #[doc(hidden)]
    pub unsafe fn load_library(&self, path: impl AsRef<Path>) -> Result<(Library, Module)> {
        let path = path.as_ref();
        let options = Self {
            lazy: self.lazy || is_always_lazy(),
            private_copy: self.private_copy || self.sha256.is_some() || is_set("OPDOCK_SNAPSHOT"),
            ..self.clone()
        };
        // SAFETY: the caller trusts the library's code, and calls it as the ABI requires.
        let loaded = unsafe { options.find_or_load(path) }
            .context(|| format!("cannot load {}", path.display()));
        loaded.inspect_err(|error| log!(INFO, "{error}"))
    }
}
