//! `opdock call`.

use crate::argument::Argument;
use crate::callee::{Callee, Lookup};
use crate::library::{self, Installing};
use crate::placement::{self, Placement};
use crate::{output, watch};
use opdock::backends::OpenBackend;
use opdock::plugins::{is_manifest, read_manifest};
use opdock::{Result, Value};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const HELP: &str = r#"Each ARG is one of:
  3  2.5  true  null  '[1,2]'  '{"k":1}'  '"3"'   a JSON value
  hello                                           a string, as it is not JSON
  @x.npy  @x.npz:KEY  @model.safetensors:KEY      a tensor from a file
  @model.safetensors.index.json:KEY               a tensor from a sharded model
  out:float32:128x128:y.npy                       zeros, saved after the call
  out:bfloat16:128:y.safetensors:KEY              zeros, saved beside the file's other tensors
  out:float32:128x128                             zeros, printed after the call

The result is printed as a line of JSON, and then each output that has no file. A result of null is
left out when there are such outputs. The arguments of an op's kernel must fit the op's schema.

Examples:
  opdock call kernels.so add_one @x.npy out:float32:3
  opdock call --backend opencl opencl.so add_one @x.npy out:float32:1000:y.npy
  opdock call kernels.c matmul @x.npy @w.npy out:float32:128x128:y.npy --watch"#;

/// Call a function of a library, and print the result as JSON
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Call {
    /// A library, a manifest or a pack, or a source file or a folder to build
    #[arg(value_name = "LIB")]
    library: PathBuf,
    /// A function that it exports, or a global function
    function: String,
    /// The arguments; put `--` before any that looks like an option
    #[arg(value_name = "ARG", allow_negative_numbers = true)]
    arguments: Vec<OsString>,
    #[command(flatten)]
    installing: Installing,
    #[command(flatten)]
    placement: Placement,
    /// Keep running, and call again whenever LIB changes
    #[arg(long)]
    watch: bool,
}

impl Call {
    pub fn run(self) -> Result<()> {
        if self.watch {
            return watch::rerun_on_change(&self.library);
        }
        let backend = self.placement.open()?;
        let path = library::built(&self.library)?;
        if self.installing.isolated || is_manifest(&path) {
            let plugin = self.installing.install(&path)?;
            return self.call(&path, &|name| plugin.function(name)?.current(), &backend);
        }
        self.installing.loading.prepare()?;
        let (module, _) = library::load(&path)?;
        self.call(&path, &|name| library::function(&module, name), &backend)
    }

    fn call(&self, library: &Path, find: Lookup<'_>, backend: &OpenBackend) -> Result<()> {
        let callee = Callee::new(&self.function, read_manifest(library)?, find)?;
        let (mut arguments, outputs) = Argument::parse_all(&self.arguments)?;
        for argument in &mut arguments {
            if let Argument::Input(tensor) | Argument::Output(tensor, _) = argument {
                placement::move_there(backend, tensor)?;
            }
        }
        let result = callee.call(&mut arguments, backend)?;
        backend.synchronize()?;
        let result = placement::fetched(backend, &result)?;
        for argument in &mut arguments {
            if let Argument::Output(tensor, _) = argument {
                placement::move_back(backend, tensor)?;
            }
        }

        let (mut saved, mut lines) = (Vec::new(), Vec::<Value>::new());
        for argument in &arguments {
            match argument {
                Argument::Output(tensor, Some(_)) => saved.push(tensor),
                Argument::Output(tensor, None) => lines.push(tensor.clone().into()),
                Argument::Value(_) | Argument::Input(_) => {}
            }
        }
        outputs.save(&saved)?;
        if !result.is_none() || lines.is_empty() {
            lines.insert(0, result);
        }
        output::print_json(&lines)
    }
}
