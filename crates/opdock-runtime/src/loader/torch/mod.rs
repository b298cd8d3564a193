//! What a load does for an extension on PyTorch's stable ABI. `opdock-extensions` does the rest.

mod choice;
mod recognition;

pub use choice::{is_standing_in, set_python};
pub(super) use choice::{must_copy, place_of};
pub(super) use opdock_extensions::may_lack;
pub use opdock_extensions::set_filler;
pub(super) use recognition::{is_extension, needs, refusal};

use crate::os::{self, Dependency, LibraryFile, Symbol};
use crate::registry::pending;
use opdock_core::{ModuleKind, Result};
use opdock_extensions::{Provider, failing_function, intercepted};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::Arc;

pub(super) const ADVICE: &str = "without PyTorch, opdock runs only extensions on its stable ABI";

/// The operators that a library has registered.
pub(super) struct Extension(Arc<opdock_extensions::Extension>);

impl Extension {
    pub(super) fn functions(&self) -> &dyn ModuleKind {
        &*self.0
    }

    pub(super) fn manifest(&self) -> Option<String> {
        self.0.manifest()
    }
}

/// The libraries and imports that an extension's load needs. It is empty for any other library.
#[derive(Default)]
pub(super) struct Hosting {
    provider: Option<&'static Provider>,
    /// Libraries to load along with it, which the system's loader would not find.
    pub(super) libraries: Vec<PathBuf>,
    imports: BTreeMap<String, *mut c_void>,
}

impl Hosting {
    /// The caller holds the loader's lock.
    pub(super) fn prepare(file: &LibraryFile, dependencies: &[Dependency]) -> Result<Self> {
        if !is_extension(file) {
            return Ok(Self::default());
        }
        let provider = choice::provide(dependencies)?;
        let new = || dependencies.iter().filter_map(Dependency::new_file);
        let symbols = || new().chain([file]).flat_map(LibraryFile::symbols);
        let is_elsewhere = |symbol: Symbol<'_>| {
            os::host_provides(symbol)
                || dependencies.iter().any(|it| it.is_loaded_with(symbol))
                || symbols().any(|it| it.is_defined() && it.name == symbol.name)
        };
        let mut imports = BTreeMap::new();
        for symbol in symbols().filter(|it| !it.is_defined()) {
            let Some(name) = str::from_utf8(symbol.name).ok().filter(|it| may_lack(it)) else {
                continue;
            };
            let ours = intercepted().find(|(known, _)| *known == name).map(|(_, address)| address);
            match ours.or_else(|| provider.address_of(name)) {
                Some(address) => imports.insert(name.to_owned(), address),
                None if !symbol.is_required() || is_elsewhere(symbol) => None,
                None => imports.insert(name.to_owned(), failing_function(name)?),
            };
        }
        let mut hosting = Self { provider: Some(provider), libraries: Vec::new(), imports };
        let is_from_pip = |it: &&LibraryFile| choice::is_where_pip_puts_it(it.path());
        hosting.libraries.extend(new().filter(is_from_pip).map(|it| it.path().to_owned()));
        // SAFETY: each address implements the function of its name, or ignores its arguments.
        hosting.libraries.push(unsafe { os::offer(None, hosting.redirects()) }?);
        Ok(hosting)
    }

    /// These win over any other definition in the process.
    pub(super) fn redirects(&self) -> Vec<(&str, *mut c_void)> {
        self.imports.iter().map(|(name, address)| (&**name, *address)).collect()
    }

    /// Runs `load` inside the load's transaction, and collects the operators that it registers.
    pub(super) fn record<T>(&self, load: impl FnOnce() -> T) -> (T, Option<Extension>) {
        let Some(provider) = self.provider else { return (load(), None) };
        let (outcome, extension) = opdock_extensions::record(provider, load);
        (outcome, extension.map(Extension).map_err(pending::fail_for_good).ok())
    }
}
