//! What a library needs from its surroundings, and how much of that is there.

use super::demangle::demangle;
use super::plan::{Plan, unfillable_slots};
use super::torch;
use crate::modules::context::{exported_symbols, kernel_functions};
use crate::os::{self, Dependency, LibraryFile, Place, Symbol};
use opdock_core::{Error, Result, error};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

/// What a library needs, as read from files alone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Requirements {
    /// The libraries that it needs, directly or not.
    pub libraries: Vec<Need>,
    /// The symbols that it needs, demangled.
    pub symbols: Vec<Need>,
    /// Versions of libraries that it needs, and that are newer than those here.
    pub missing_versions: Vec<MissingVersion>,
    /// Context slots that nothing provides.
    pub missing_slots: Vec<String>,
    /// Why opdock would refuse it, even if all that it needs were there.
    pub refusals: Vec<String>,
    /// What it asks of PyTorch, if it is an extension on the stable ABI. Needs the feature `torch`.
    pub pytorch: Option<PyTorchNeeds>,
}

/// What an extension asks of PyTorch, and how much of that opdock's stand-in has. It loads without
/// the rest, and a call that needs some of that fails.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PyTorchNeeds {
    /// The C functions that it imports.
    pub functions: Vec<Need>,
    /// The ATen operators that it names.
    pub operators: Vec<Need>,
}

/// A library or a symbol that is needed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Need {
    /// Its name.
    pub name: String,
    /// Whether a load would find it.
    pub is_available: bool,
}

/// A version that a library on this system lacks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct MissingVersion {
    /// Its name, such as `GLIBC_2.38`.
    pub version: String,
    /// The library that lacks it.
    pub library: PathBuf,
}

fn missing(needs: &[Need]) -> Vec<&str> {
    needs.iter().filter(|need| !need.is_available).map(|need| need.name.as_str()).collect()
}

impl Requirements {
    /// Looks for all that `file` needs, and runs none of it. What is missing is only listed. Fails
    /// if it or a dependency is damaged, or a dependency would come from the working folder.
    pub fn of(file: &LibraryFile) -> Result<Self> {
        let Plan { dependencies, refusals, .. } = Plan::of(file)?;
        let read = |needed: &Dependency| LibraryFile::open(needed.path()?).ok();
        let files: Vec<_> =
            dependencies.iter().filter_map(|needed| Some((needed, read(needed)?))).collect();
        let symbols = files.iter().flat_map(|(_, file)| file.symbols()).chain(file.symbols());
        let ours = exported_symbols().chain(kernel_functions()).map(|(name, _)| name.as_bytes());
        let defined: HashSet<&[u8]> = symbols
            .filter(|symbol| symbol.is_defined())
            .map(|symbol| symbol.name)
            .chain(ours)
            .collect();
        let pytorch = torch::needs(file)?;
        let is_available = |symbol: Symbol<'_>| {
            let is_hosted =
                pytorch.is_some() && str::from_utf8(symbol.name).is_ok_and(torch::may_lack);
            is_hosted
                || defined.contains(symbol.name)
                || os::host_provides(symbol)
                || dependencies.iter().any(|needed| needed.is_loaded_with(symbol))
        };

        let providers: Vec<_> = files
            .iter()
            .map(|(needed, file)| {
                (needed.name.as_bytes(), file, file.defined_versions().unwrap_or_default())
            })
            .collect();

        let mut symbols = BTreeSet::new();
        let mut missing_versions = BTreeSet::new();
        let unloaded = files
            .iter()
            .filter(|(needed, _)| matches!(needed.place, Place::File(_)))
            .map(|(_, file)| file);
        for (at, user) in [file].into_iter().chain(unloaded).enumerate() {
            let required = user.required(super::options::is_always_lazy())?.into_iter();
            let required = required.map(|symbol| (symbol.name, symbol)).collect::<BTreeMap<_, _>>();
            let required = required.into_iter().map(|(name, symbol)| (name, is_available(symbol)));
            symbols.extend(
                required
                    .filter(|(_, available)| at == 0 || !available)
                    .map(|(name, is_available)| Need { name: demangle(name), is_available }),
            );
            for (library, version) in user.needed_versions()? {
                let provider = providers.iter().find(|(name, ..)| *name == library);
                // The system's loader accepts a library that has no versions at all.
                if let Some((_, provider, versions)) = provider
                    && !versions.is_empty()
                    && !versions.contains(version)
                {
                    missing_versions.insert(MissingVersion {
                        version: String::from_utf8_lossy(version).into_owned(),
                        library: provider.path().to_owned(),
                    });
                }
            }
        }
        Ok(Self {
            libraries: dependencies
                .iter()
                .map(|needed| Need {
                    name: needed.name.clone(),
                    is_available: !matches!(needed.place, Place::Missing),
                })
                .collect(),
            symbols: symbols.into_iter().collect(),
            missing_versions: missing_versions.into_iter().collect(),
            missing_slots: unfillable_slots(file),
            refusals: refusals.iter().map(|error| error.message().into_owned()).collect(),
            pytorch,
        })
    }

    /// Whether loading `file` may register the global function `name`: it or a dependency that is
    /// not loaded yet registers functions, and has that name in it. Fails if a dependency is
    /// damaged, or would come from the working folder.
    pub fn may_register(file: &LibraryFile, name: &str) -> Result<bool> {
        let dependencies = super::dependencies::find(file)?;
        let mut files = dependencies.iter().filter_map(Dependency::new_file).chain([file]);
        Ok(files.any(|file| {
            file.symbols().any(|symbol| symbol.name.starts_with(b"TVMFFIFunctionSetGlobal"))
                && file.source.contains(name.as_bytes()).unwrap_or(false)
        }))
    }

    /// One line for each thing that would stop the library from loading, and what to do about it.
    pub fn problems(&self) -> Vec<String> {
        let (libraries, symbols) = (missing(&self.libraries), missing(&self.symbols));
        let mut lines: Vec<String> =
            libraries.iter().map(|name| format!("missing library: {name}")).collect();
        for MissingVersion { version, library } in &self.missing_versions {
            let what = match version.split('_').next() {
                Some("GLIBC") => "this system's C library (glibc)",
                Some("GLIBCXX" | "CXXABI") => "this system's C++ library (libstdc++)",
                _ => "a library on this system",
            };
            lines.push(format!(
                "{what} is too old: {} lacks {version}; rebuild the library here, or use a newer system",
                library.display()
            ));
        }
        lines.extend(symbols.iter().map(|name| format!("missing symbol: {name}")));
        lines.extend(self.missing_slots.iter().map(|name| format!("missing context slot: {name}")));
        lines.extend(self.refusals.iter().cloned());
        if self.refusals.is_empty() && libraries.iter().any(|name| name.starts_with("libtorch")) {
            lines.push(torch::ADVICE.to_owned());
        } else if self.pytorch.is_some()
            && libraries.iter().any(|name| name.starts_with("libcudart"))
        {
            lines.push("install NVIDIA's package `nvidia-cuda-runtime` beside the extension's; it needs no GPU".to_owned());
        } else if !libraries.is_empty() {
            lines.push(os::SEARCH_ADVICE.to_owned());
        } else if symbols
            .iter()
            .any(|name| name.contains("tvm::ffi::") || name.contains("3tvm3ffi"))
        {
            lines.push(match cfg!(feature = "cxx") {
                true => "of the reference's C++ symbols, opdock has only those for modules and JSON",
                false => "it needs C++ symbols of the reference's library: turn on opdock's `cxx` feature",
            }.to_owned());
        } else if os::HAS_LAZY_BINDING && !symbols.is_empty() && self.missing_versions.is_empty() {
            lines.push("if those functions are never called, lazy binding (`LoadOptions::lazy`, OPDOCK_LAZY=1) loads it anyway".to_owned());
        }
        lines
    }

    /// Adds every problem to `error`, since the system's loader reports only the first.
    pub(super) fn explain(file: &LibraryFile, error: Error) -> Error {
        let problems = Self::of(file).map(|needs| needs.problems()).unwrap_or_default();
        if problems.is_empty() {
            return error;
        }
        problems.into_iter().fold(error!(OSError, "{error}"), Error::with_note)
    }
}
