//! `opdock bindgen`.

use crate::catalog::Catalog;
use crate::library::{self, Loading};
use crate::{bindings, output};
use opdock::{Result, ensure};
use std::path::PathBuf;

/// Write typed Rust wrappers for a library's functions and object types
#[derive(clap::Args)]
#[command(after_help = "This loads the library, and so runs its code.

Example:
  opdock bindgen kernels.so -o src/kernels.rs")]
pub struct Bindgen {
    /// A shared library, or a source file or a folder to build
    #[arg(value_name = "LIB")]
    library: PathBuf,
    /// Write to this file in place of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Wrap only these functions and types, each by its whole name or its last part
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<String>,
    #[command(flatten)]
    loading: Loading,
}

impl Bindgen {
    pub fn run(self) -> Result<()> {
        self.loading.prepare()?;
        let (module, registered) = library::load(&library::built(&self.library)?)?;
        let mut catalog = Catalog::new(&module, &registered)?;
        if !self.only.is_empty() {
            self.narrow(&mut catalog)?;
        }
        let code = bindings::generate(&catalog);
        match &self.output {
            Some(path) => output::save(path, &[code.as_bytes(), b"\n"]),
            None => output::print(code),
        }
    }

    fn narrow(&self, catalog: &mut Catalog) -> Result<()> {
        let mut unused = self.only.clone();
        let mut is_wanted = |name: &str| {
            let matches = |wanted: &String| name == wanted || name.ends_with(&format!(".{wanted}"));
            unused.retain(|wanted| !matches(wanted));
            self.only.iter().any(matches)
        };
        catalog.functions.retain(|function| is_wanted(&function.name));
        catalog.globals.retain(|function| is_wanted(&function.name));
        catalog.types.retain(|object| is_wanted(&object.key));
        ensure!(
            unused.is_empty(),
            LookupError,
            "{} has no function or type `{}`: `opdock inspect --load` lists them",
            self.library.display(),
            unused.join("`, `")
        );
        Ok(())
    }
}
