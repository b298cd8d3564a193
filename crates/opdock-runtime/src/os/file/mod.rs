//! Reads what the system's loader will read of a library, and runs none of it.
//!
//! A program has only its own system's reader. The tests and the fuzzers have all three.

#[cfg(any(test, target_os = "linux"))]
pub(super) mod elf;
#[cfg(fuzzing)]
mod fuzzing;
mod kind;
#[cfg(any(test, fuzzing, not(target_os = "linux")))]
mod listing;
#[cfg(any(test, fuzzing, target_os = "macos"))]
mod mach_o;
#[cfg(any(test, fuzzing, windows))]
pub(super) mod pe;
#[cfg(any(test, windows))]
pub(super) mod pe_stub;
mod source;
#[cfg(test)]
mod tests;

pub(crate) use kind::unfinished;
pub(crate) use source::Source;

use opdock_abi::symbol;
use opdock_core::{Context, Error, Result, error};
use std::collections::HashSet;
use std::ops::Deref;
use std::path::{Path, PathBuf};

#[cfg(target_os = "linux")]
type Native = elf::Elf;
#[cfg(target_os = "macos")]
type Native = mach_o::MachO;
#[cfg(windows)]
type Native = pe::Pe;

/// The tables of a library in one system's format.
trait Format: Sized {
    /// Checks that the file is a whole library for a processor, named as in `consts::ARCH`.
    fn read(source: &Source, architecture: &str) -> Result<Self>;

    /// The names of the libraries that it needs.
    fn needed(&self) -> impl Iterator<Item = &[u8]>;

    /// What it imports and exports.
    fn symbols(&self) -> impl Iterator<Item = Symbol<'_>>;

    /// The symbols without which it does not load. `lazy` omits those bound at their first call.
    fn required(&self, _: &Source, _lazy: bool) -> Result<Vec<Symbol<'_>>> {
        Ok(self.symbols().filter(|symbol| symbol.is_required()).collect())
    }

    /// Whether loading it would let code run on every thread's stack.
    fn needs_executable_stack(&self) -> bool {
        false
    }

    /// The versions, such as `GLIBC_2.34`, that it needs, each after the library that has it.
    fn needed_versions(&self, _: &Source) -> Result<Vec<(&[u8], &[u8])>> {
        Ok(Vec::new())
    }

    /// The versions that it defines.
    fn defined_versions(&self, _: &Source) -> Result<HashSet<&[u8]>> {
        Ok(HashSet::new())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    /// Loading fails unless something else defines it.
    Required,
    /// It is used if something else defines it.
    #[cfg_attr(windows, allow(dead_code, reason = "PE has no such import"))]
    Optional,
    /// A variable that may be a pointer for the loader to fill.
    Pointer,
    /// Any other definition.
    Defined,
}

/// A symbol that a library imports or exports.
#[derive(Clone, Copy)]
pub(crate) struct Symbol<'a> {
    /// Its name in C, or the mangled one in C++.
    pub(crate) name: &'a [u8],
    /// How many bytes may be read there. Only ELF says exactly; elsewhere others may follow it.
    pub(crate) size: usize,
    /// The library that it must come from, where the format says.
    #[cfg_attr(target_os = "linux", allow(dead_code, reason = "ELF does not say"))]
    pub(super) library: Option<&'a [u8]>,
    /// Where its bytes are in the file.
    offset: Option<u64>,
    role: Role,
}

impl Symbol<'_> {
    pub(crate) fn is_defined(self) -> bool {
        matches!(self.role, Role::Pointer | Role::Defined)
    }

    pub(crate) fn is_required(self) -> bool {
        self.role == Role::Required
    }

    pub(crate) fn may_be_slot(self) -> bool {
        self.role == Role::Pointer
    }
}

fn damaged(part: &str) -> Error {
    error!(OSError, "the file is damaged or incomplete: its {part} cannot be read")
}

/// A shared library's file that has passed the checks before loading.
pub struct LibraryFile {
    path: PathBuf,
    pub(crate) source: Source,
    pub(super) tables: Native,
}

impl LibraryFile {
    /// Checks that `path` is a whole shared library for this machine, and reads its tables. Fails
    /// if it cannot be read or is anything else, with an error that says what it is.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || Self::read(Source::open(path)?, std::path::absolute(path)?);
        open().context(|| format!("cannot read {}", path.display()))
    }

    /// Whether the file is only a part of a library, as during a build or a download.
    pub fn is_unfinished(path: impl AsRef<Path>) -> bool {
        Self::open(path).is_err_and(|error| error.extra_context() == Some(&kind::UNFINISHED))
    }

    /// `path` is the library's original path, even if `source` is a copy.
    pub(crate) fn read(mut source: Source, path: PathBuf) -> Result<Self> {
        let tables = Native::read(&source, std::env::consts::ARCH)?;
        // Freed now, so that the system's loader reuses these pages instead of faulting new ones.
        source.start = Vec::new();
        Ok(Self { path, source, tables })
    }

    /// The library's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether `path` leads to the very file that was read.
    #[cfg(target_os = "linux")]
    pub(crate) fn is_at(&self, path: &Path) -> bool {
        Source::open(path).is_ok_and(|other| other.identity == self.source.identity)
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(crate) fn needed(&self) -> impl Iterator<Item = &[u8]> {
        self.tables.needed()
    }

    pub(crate) fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.tables.symbols()
    }

    pub(crate) fn imports(&self, name: &str) -> bool {
        self.symbols().any(|symbol| !symbol.is_defined() && symbol.name == name.as_bytes())
    }

    pub(crate) fn required(&self, lazy: bool) -> Result<Vec<Symbol<'_>>> {
        self.tables.required(&self.source, lazy)
    }

    pub(crate) fn needs_executable_stack(&self) -> bool {
        self.tables.needs_executable_stack()
    }

    pub(crate) fn needed_versions(&self) -> Result<Vec<(&[u8], &[u8])>> {
        self.tables.needed_versions(&self.source)
    }

    pub(crate) fn defined_versions(&self) -> Result<HashSet<&[u8]>> {
        self.tables.defined_versions(&self.source)
    }

    /// The libraries that it needs.
    pub fn needed_libraries(&self) -> Vec<String> {
        self.needed().map(|name| String::from_utf8_lossy(name).into_owned()).collect()
    }

    /// What follows `prefix` in the names of the symbols that it defines, sorted.
    pub fn names_after(&self, prefix: &str) -> Vec<String> {
        let names = self
            .symbols()
            .filter(|symbol| symbol.is_defined())
            .filter_map(|symbol| symbol.name.strip_prefix(prefix.as_bytes()));
        let mut names: Vec<String> =
            names.map(|name| String::from_utf8_lossy(name).into_owned()).collect();
        names.sort_unstable();
        names
    }

    /// The functions that it exports, sorted.
    pub fn functions(&self) -> Vec<String> {
        let mut names = self.names_after(symbol::FUNCTION);
        names.retain(|name| crate::modules::symbols::is_function_name(name));
        names
    }

    /// Where an exported variable is in the file, and its size.
    fn find_variable(&self, name: &str) -> Result<Option<(u64, usize)>> {
        let symbol =
            self.symbols().find(|symbol| symbol.is_defined() && symbol.name == name.as_bytes());
        symbol
            .map(|symbol| Ok((symbol.offset.ok_or_else(|| damaged(name))?, symbol.size)))
            .transpose()
    }

    /// The initial bytes of an exported variable, which other bytes may follow on macOS and
    /// Windows, where a symbol has no size. Fails if the file does not store them, as for `.bss`.
    pub fn variable(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.find_variable(name)?.map(|(at, size)| self.source.read(at, size as u64)).transpose()
    }

    /// Like [`LibraryFile::variable`], failures included, but reads only the bytes that are used.
    ///
    /// # Safety
    /// Nothing writes or truncates the file while the result lives.
    pub unsafe fn map_variable(
        &self,
        name: &str,
    ) -> Result<Option<impl Deref<Target = [u8]> + use<>>> {
        // SAFETY: the caller lets nothing write or truncate the file while the mapping lives.
        self.find_variable(name)?.map(|(at, size)| unsafe { self.source.map(at, size) }).transpose()
    }
}

impl std::fmt::Debug for LibraryFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LibraryFile").field("path", &self.path).finish_non_exhaustive()
    }
}
