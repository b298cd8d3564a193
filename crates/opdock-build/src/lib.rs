//! Builds plugins from C, C++, CUDA or Rust, and links compiled code into programs.
//!
//! ```no_run
//! let library = opdock_build::Build::new(["kernels.c"]).flag("-march=native").run()?;
//! # Ok::<(), opdock_build::Error>(())
//! ```
//!
//! This crate holds no runtime, so it is a light dependency for a `build.rs`: see [`link`].

#![deny(unsafe_code)]

#[macro_use]
mod error;

mod cache;
mod cargo;
mod entry;
mod files;
mod link;
mod lock;
mod native;
mod os;
mod progress;
mod sources;
mod tool;

pub use cache::Cache;
pub use cargo::crate_dependency;
pub use error::{Error, Result};
pub use link::link;
pub use progress::Progress;
pub use sources::is_source;

use lock::{Lock, ShouldStop};
use sources::Sources;
use std::ffi::OsString;
use std::path::PathBuf;

/// What to build, and how.
///
/// C, C++ and CUDA builds follow `CC`, `CXX` and `NVCC`, and `CFLAGS`, `CXXFLAGS`, `NVCCFLAGS` and
/// `LDFLAGS`. A cached result is used only if a fresh build would give the same. Any number
/// of threads and processes may build at once. Rust is built by Cargo, in release mode.
#[derive(Clone, Debug, Default)]
#[must_use = "call `run`"]
pub struct Build {
    inputs: Vec<PathBuf>,
    /// A file name, and the text for it.
    source: Option<(String, String)>,
    flags: Vec<OsString>,
    link_flags: Vec<OsString>,
    includes: Vec<PathBuf>,
    tvm_ffi: Option<PathBuf>,
    cache_dir: Option<PathBuf>,
    system_lib: Option<String>,
    should_stop: ShouldStop,
}

/// A finished build.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Built {
    /// The library or the object file.
    pub path: PathBuf,
    /// The absolute paths of the files that it is made from: sources, headers and linked files.
    pub inputs: Vec<PathBuf>,
}

impl Build {
    /// Takes a Cargo package's folder, one `.rs` file, or any number of C, C++ and CUDA files,
    /// object files, archives and folders. A folder stands for the sources directly in it and
    /// anywhere under its `src`, with its `include` searched for headers.
    pub fn new(inputs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { inputs: inputs.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Takes source code in a string. `extension` gives the language: `c`, `cc`, `cu` or `rs`.
    pub fn from_source(text: impl Into<String>, extension: &str) -> Self {
        let name = format!("inline.{}", sources::name_of(extension.as_ref()));
        Self { source: Some((name, text.into())), ..Self::default() }
    }

    /// Adds an argument for the compiler, or for Cargo.
    pub fn flag(mut self, flag: impl Into<OsString>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Adds an argument for linking, such as `-lblas`.
    pub fn link_flag(mut self, flag: impl Into<OsString>) -> Self {
        self.link_flags.push(flag.into());
        self
    }

    /// Adds a folder of headers.
    pub fn include(mut self, folder: impl Into<PathBuf>) -> Self {
        self.includes.push(folder.into());
        self
    }

    /// Says where TVM FFI's headers are: its package, its source tree, or an `include` folder.
    /// The default is `OPDOCK_TVM_FFI`, or else the package that Python has installed.
    pub fn tvm_ffi(self, folder: impl Into<PathBuf>) -> Self {
        Self { tvm_ffi: Some(folder.into()), ..self }
    }

    /// Uses the [`Cache`] in this folder, in place of the user's.
    pub fn cache_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache_dir: Some(folder.into()), ..self }
    }

    /// Makes an object file for [`link`] in place of a shared library. Its exports join the system
    /// lib under `prefix`.
    pub fn system_lib(self, prefix: impl Into<String>) -> Self {
        Self { system_lib: Some(prefix.into()), ..self }
    }

    /// Asks `should_stop` whenever a signal interrupts the wait for another build. Without it, the
    /// wait goes on.
    pub fn on_signal(self, should_stop: fn() -> bool) -> Self {
        Self { should_stop: Some(should_stop), ..self }
    }

    /// Builds what is not up to date, and returns the result's absolute path.
    ///
    /// Fails if an input or a compiler is missing, the cache cannot be used, or the compiler or the
    /// linker fails. The error has all that they said. Warnings go to stderr.
    pub fn run(&self) -> Result<PathBuf> {
        self.run_with(progress::print_warnings)
    }

    /// Like [`run`](Self::run), but tells `observer` of each step and warning, and prints nothing.
    /// Fails as that does.
    pub fn run_with(&self, observer: impl Fn(Progress<'_>)) -> Result<PathBuf> {
        self.run_with_inputs(observer).map(|built| built.path)
    }

    /// Like [`run_with`](Self::run_with), and also says which files the result is made from. Fails
    /// as that does.
    pub fn run_with_inputs(&self, observer: impl Fn(Progress<'_>)) -> Result<Built> {
        if let Some((name, text)) = &self.source {
            let (cache, _held) = self.hold_cache()?;
            return self.build(&[cache.keep(name, text)?], &observer);
        }
        self.build(&self.inputs, &observer)
    }

    fn build(&self, inputs: &[PathBuf], observer: progress::Observer<'_>) -> Result<Built> {
        match sources::find(inputs)? {
            Sources::Package(manifest) => cargo::build_package(self, &manifest, observer),
            Sources::RustFile(file) => {
                let (cache, _held) = self.hold_cache()?;
                cargo::build_file(self, &file, &cache, observer)
            }
            Sources::Native(sources) => {
                let (cache, _held) = self.hold_cache()?;
                native::build(self, &sources, &cache, observer)
            }
        }
    }

    /// The cache, and a lock that keeps [`Cache::prune`] away.
    fn hold_cache(&self) -> Result<(Cache, Lock)> {
        let cache = self.cache_dir.as_ref().map_or_else(Cache::open, Cache::open_in)?;
        Lock::shared(&cache.builds(), self.should_stop).map(|lock| (cache, lock))
    }
}
