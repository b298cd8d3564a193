//! The options of every command that builds from several sources.

use opdock_build::Build;
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(clap::Args, Default, PartialEq)]
pub struct Building {
    /// Search a folder for headers
    #[arg(short = 'I', long = "include", value_name = "DIR")]
    includes: Vec<PathBuf>,
    /// Define a macro
    #[arg(short = 'D', long = "define", value_name = "NAME[=VALUE]")]
    defines: Vec<String>,
    /// Link a library
    #[arg(short = 'l', long = "library", value_name = "NAME")]
    libraries: Vec<String>,
    /// Pass any other argument when linking
    #[arg(long = "link-flag", value_name = "FLAG", allow_hyphen_values = true)]
    link_flags: Vec<OsString>,
    /// TVM FFI's package or headers [default: OPDOCK_TVM_FFI, or the package that Python has]
    #[arg(long, value_name = "DIR")]
    tvm_ffi: Option<PathBuf>,
    /// Arguments for the compiler, or for Cargo
    #[arg(last = true, value_name = "FLAG")]
    flags: Vec<OsString>,
}

impl Building {
    pub fn of(&self, inputs: &[PathBuf]) -> Build {
        let defines = self.defines.iter().map(|name| format!("-D{name}").into());
        let libraries = self.libraries.iter().map(|name| format!("-l{name}").into());
        let mut build = defines.chain(self.flags.clone()).fold(Build::new(inputs), Build::flag);
        build = self.link_flags.iter().cloned().chain(libraries).fold(build, Build::link_flag);
        build = self.includes.iter().fold(build, Build::include);
        self.tvm_ffi.iter().fold(build, Build::tvm_ffi)
    }

    /// A flag such as `-march=native`, here or in the variables that builds follow.
    pub fn flag_for_this_machine(&self) -> Option<String> {
        let variables = ["CFLAGS", "CXXFLAGS", "NVCCFLAGS", "LDFLAGS", "RUSTFLAGS"];
        let set = variables.into_iter().filter_map(std::env::var_os);
        let is_native = |flag: &&str| flag.contains("arch=native") || flag.contains("cpu=native");
        (self.flags.iter().chain(&self.link_flags).cloned().chain(set)).find_map(|it| {
            it.to_string_lossy().split_whitespace().find(is_native).map(str::to_owned)
        })
    }
}
