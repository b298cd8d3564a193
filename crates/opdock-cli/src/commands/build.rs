//! `opdock build`.

use crate::building::Building;
use crate::{library, output, protected, save};
use opdock::{Context, Result};
use std::fs::File;
use std::path::PathBuf;

/// Build a plugin from Rust, C, C++ or CUDA, and print the library's path
#[derive(clap::Args)]
#[command(after_help = "Examples:
  opdock build my_plugin
  opdock build a.cc b.c -I vendor -D TILE=32 -l blas -- -O3 -march=native")]
pub struct BuildCommand {
    /// A Cargo package or one .rs file; or C, C++ and CUDA files and folders of them
    #[arg(value_name = "DIR-or-SOURCES", required = true)]
    inputs: Vec<PathBuf>,
    /// Make an object file to link into a program, whose exports join the system lib
    #[arg(long, value_name = "PREFIX")]
    system_lib: Option<String>,
    /// Copy the result to this file, and print that path
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    building: Building,
}

impl BuildCommand {
    pub fn run(self) -> Result<()> {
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
        let build = self.building.of(&self.inputs);
        let build = self.system_lib.into_iter().fold(build, opdock_build::Build::system_lib);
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
