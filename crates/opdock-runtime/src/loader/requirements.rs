//! What a library needs from its surroundings, and how much of that is there.

use super::library::unfillable_slots;
use crate::modules::context::{exported_symbols, kernel_functions};
use crate::os::{self, LibraryFile};
use opdock_core::{Error, Result, error};
use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

/// What a library needs, as read from files alone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Requirements {
    /// The libraries that it needs, directly or not, each with whether it is available.
    pub libraries: Vec<(String, bool)>,
    /// The symbols that it needs, demangled, each with whether something defines it.
    pub symbols: Vec<(String, bool)>,
    /// Versions such as `GLIBC_2.38` that it needs, each with the library here that lacks it.
    pub missing_versions: Vec<(String, PathBuf)>,
    /// Context slots that nothing provides.
    pub missing_slots: Vec<String>,
}

/// Text that refuses to grow long. A mangled name can double in length with every few bytes.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0 += text;
        if self.0.len() <= 4096 { Ok(()) } else { Err(std::fmt::Error) }
    }
}

fn demangle(name: &[u8]) -> String {
    let mut text = Bounded(String::new());
    let is_demangled = name.starts_with(b"_Z")
        && cpp_demangle::Symbol::new(name)
            .is_ok_and(|symbol| symbol.structured_demangle(&mut text, &Default::default()).is_ok());
    if is_demangled { text.0 } else { String::from_utf8_lossy(name).into_owned() }
}

fn missing(items: &[(String, bool)]) -> Vec<&str> {
    items.iter().filter(|(_, available)| !available).map(|(name, _)| name.as_str()).collect()
}

impl Requirements {
    /// Looks for all that `file` needs, and runs none of it.
    pub fn of(file: &LibraryFile) -> Result<Self> {
        let dependencies = os::dependencies(file)?;
        let files: Vec<_> = dependencies
            .iter()
            .filter_map(|needed| Some((needed, LibraryFile::open(needed.path.as_ref()?).ok()?)))
            .collect();
        let symbols = files.iter().flat_map(|(_, file)| file.symbols()).chain(file.symbols());
        let ours = exported_symbols().chain(kernel_functions()).map(|(name, _)| name.as_bytes());
        let defined: HashSet<&[u8]> = symbols
            .filter(|symbol| symbol.is_defined())
            .map(|symbol| symbol.name)
            .chain(ours)
            .collect();
        let is_available = |name: &[u8]| defined.contains(name) || os::host_defines(name);

        let providers: Vec<_> = files
            .iter()
            .map(|(needed, file)| {
                (needed.name.as_bytes(), file, file.defined_versions().unwrap_or_default())
            })
            .collect();

        let mut symbols = BTreeSet::new();
        let mut missing_versions = BTreeSet::new();
        let unloaded = files.iter().filter(|(needed, _)| !needed.is_loaded).map(|(_, file)| file);
        for (at, user) in [file].into_iter().chain(unloaded).enumerate() {
            let required = user
                .symbols()
                .filter(|symbol| symbol.is_required())
                .map(|symbol| (symbol.name, is_available(symbol.name)));
            symbols.extend(
                required
                    .filter(|(_, available)| at == 0 || !available)
                    .map(|(name, available)| (demangle(name), available)),
            );
            for (library, version) in user.needed_versions()? {
                let provider = providers.iter().find(|(name, ..)| *name == library);
                // The system's loader accepts a library that has no versions at all.
                if let Some((_, provider, versions)) = provider
                    && !versions.is_empty()
                    && !versions.contains(version)
                {
                    missing_versions.insert((
                        String::from_utf8_lossy(version).into_owned(),
                        provider.path().to_owned(),
                    ));
                }
            }
        }
        Ok(Self {
            libraries: dependencies
                .iter()
                .map(|needed| (needed.name.clone(), needed.is_loaded || needed.path.is_some()))
                .collect(),
            symbols: symbols.into_iter().collect(),
            missing_versions: missing_versions.into_iter().collect(),
            missing_slots: unfillable_slots(file),
        })
    }

    /// One line for each thing that would stop the library from loading, and what to do about it.
    pub fn problems(&self) -> Vec<String> {
        let (libraries, symbols) = (missing(&self.libraries), missing(&self.symbols));
        let mut lines: Vec<String> =
            libraries.iter().map(|name| format!("missing library: {name}")).collect();
        for (version, library) in &self.missing_versions {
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
        if !libraries.is_empty() {
            lines.push("put each missing library in a folder of the run path or of LD_LIBRARY_PATH, or load it first".to_owned());
        } else if symbols.iter().any(|name| name.contains("tvm::ffi::")) {
            lines.push(match cfg!(feature = "cxx") {
                true => "of the reference's C++ symbols, opdock has only those for modules and JSON",
                false => "it needs C++ symbols of the reference's library: turn on opdock's `cxx` feature",
            }.to_owned());
        } else if !symbols.is_empty() && self.missing_versions.is_empty() {
            lines.push("if those functions are never called, lazy binding (`LoadOptions::lazy`, OPDOCK_LAZY=1) loads it anyway".to_owned());
        }
        lines
    }

    /// The system's loader stops at the first thing that is missing. This lists them all.
    pub(super) fn explain(&self, error: Error) -> Error {
        let problems = self.problems();
        if problems.is_empty() {
            return error;
        }
        problems.into_iter().fold(error!(OSError, "{error}"), Error::with_note)
    }
}
