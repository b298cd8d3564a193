//! `opdock build`.

use crate::{library, output, protected, save};
use opdock::{Context, Result};
use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;

/// Build a plugin from Rust, C, C++ or CUDA, and print the library's path
#[derive(clap::Args)]
#[command(after_help = "Examples:
  opdock build my_plugin
  opdock build a.cc b.c -I vendor -D TILE=32 -l blas -- -O3 -march=native")]
pub struct Build {
    /// A Cargo package or one .rs file; or C, C++ and CUDA files and folders of them
    #[arg(value_name = "DIR-or-SOURCES", required = true)]
    inputs: Vec<PathBuf>,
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
    /// Make an object file to link into a program, whose exports join the system lib
    #[arg(long, value_name = "PREFIX")]
    system_lib: Option<String>,
    /// Copy the result to this file, and print that path
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Arguments for the compiler, or for Cargo
    #[arg(last = true, value_name = "FLAG")]
    flags: Vec<OsString>,
}

impl Build {
    pub fn run(self) -> Result<()> {
        use opdock_build::Build;
        if let Some(copy) = &self.output {
            let is_source = copy.is_file() && opdock_build::is_source(copy);
            opdock::ensure!(
                !is_source,
                ValueError,
                "the result would overwrite the source file {}",
                copy.display()
            );
            save::check(copy).context(|| save::cannot_save(copy))?;
        }
        let defines = self.defines.iter().map(|name| format!("-D{name}").into());
        let libraries = self.libraries.iter().map(|name| format!("-l{name}").into());
        let mut build = defines.chain(self.flags).fold(Build::new(self.inputs), Build::flag);
        build = self.link_flags.into_iter().chain(libraries).fold(build, Build::link_flag);
        build = self.includes.into_iter().fold(build, Build::include);
        build = self.tvm_ffi.into_iter().fold(build, Build::tvm_ffi);
        build = self.system_lib.into_iter().fold(build, Build::system_lib);
        let mut path = library::build(&build)?;
        if let Some(copy) = self.output {
            protected::check(&copy).context(|| save::cannot_save(&copy))?;
            let mut built =
                File::open(&path).context(|| format!("cannot read {}", path.display()))?;
            save::file(&copy, |file| Ok(std::io::copy(&mut built, file).map(drop)?))?;
            path = std::path::absolute(copy)?;
        }
        output::print(path.as_os_str().as_encoded_bytes())
    }
}
