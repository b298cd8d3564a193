//! `opdock run`.

use crate::library::Installing;
use crate::op_inputs::{self, Input};
use crate::placement::{self, Placement};
use crate::tensor_files::Format;
use crate::tensor_outputs::TensorOutputs;
use crate::tensor_path::TensorPath;
use crate::{output, protected};
use opdock::ops::TensorMeta;
use opdock::ops::schema::Param;
use opdock::{Arg, Context, Map, Result, Tensor, Value, ensure, fail};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const HELP: &str = r#"Each input is NAME=VALUE:
  x=@x.npy                     a tensor
  w=@model.safetensors:KEY     a tensor; without KEY, the only one or the one called NAME
  w=@weights.npz:KEY           the same, as also from model.safetensors.index.json
  xs=@a.npy xs=@b.npy          a variadic input
  eps=1e-5  mode=fast          a parameter
  axes=0,1  axes=[0,1]         a list
  names='["a, b","c"]'         a list of any strings
  mode:=null                   a parameter as JSON

With --out, each output and each input that the op writes is saved as DIR/NAME.npy, or as NAME in
FILE.safetensors, whose other tensors are kept. Without it they are printed as one JSON object.

Example:
  opdock run libnn.so rms_norm x=@x.npy weight=@w.npy eps=1e-5 --out results"#;

/// Run an op of a plugin on tensors from files
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Run {
    /// A library or a manifest, or a source file or a folder to build
    plugin: PathBuf,
    /// The op, with or without its plugin's name
    op: String,
    /// The op's inputs
    #[arg(value_name = "NAME=VALUE")]
    inputs: Vec<OsString>,
    /// The folder or the .safetensors file for the results, which is made if it is missing
    #[arg(long, value_name = "DIR-or-FILE")]
    out: Option<PathBuf>,
    /// Run on the CPU if the backend has no kernel for the op
    #[arg(long)]
    cpu_fallback: bool,
    #[command(flatten)]
    placement: Placement,
    #[command(flatten)]
    installing: Installing,
}

impl Run {
    pub fn run(self) -> Result<()> {
        let folders = self.out.iter().flat_map(|out| out.ancestors());
        let missing: Vec<&Path> = folders.take_while(|folder| !folder.exists()).collect();
        // A run that fails takes away the folders that it made, which are empty.
        self.call().inspect_err(|_| missing.iter().for_each(|it| _ = std::fs::remove_dir(it)))
    }

    fn call(&self) -> Result<()> {
        let backend = self.placement.open()?.cpu_fallback(self.cpu_fallback);
        let op = self.installing.install(&self.plugin)?.op(&self.op)?;
        let inputs = op_inputs::read(&op, &self.inputs, &backend)?;
        let invocation = || {
            // SAFETY: each tensor is a private copy of its file, and nothing else uses it.
            let arg = |value| unsafe { Arg::writable(value) };
            let start = op_inputs::ask_for_optional_outputs(&op, op.invoke().on(&backend));
            inputs
                .iter()
                .fold(start, |call, input| call.named(&input.param.name, arg(&input.value)))
        };
        let plan = |out: &PathBuf, described: Vec<Option<TensorMeta>>| {
            let described = op.schema().outputs().iter().zip(described);
            let described =
                described.filter_map(|(param, it)| Some((param.name.clone(), param, it?)));
            let written = written(&inputs).map(|(name, param, it)| Ok((name, param, it.get()?)));
            plan_outputs(out, described.map(Ok).chain(written).collect::<Result<_>>()?, &inputs)
        };
        // Where that can be known, a result that cannot be saved is refused before the work.
        let early =
            self.out.as_ref().filter(|_| op.declaration().check_outputs_are_known().is_ok());
        let outputs = early.map(|out| plan(out, invocation().infer_each()?)).transpose()?;

        let results = invocation().outputs()?;
        let described = || results.iter().map(|it| it.as_tensor().map(TensorMeta::from)).collect();
        let outputs = match (outputs, &self.out) {
            (None, Some(out)) => Some(plan(out, described())?),
            (planned, _) => planned,
        };
        backend.synchronize()?;
        let made = op.schema().outputs().iter().zip(&results).filter(|(_, it)| !it.is_none());
        let made = made.map(|(param, it)| (param.name.clone(), param, it));
        let fetch = |(name, _, value): (String, _, &Value)| {
            let mut tensor: Tensor = value.get()?;
            placement::move_back(&backend, &mut tensor).map(|()| (name, tensor))
        };
        let tensors = made.chain(written(&inputs)).map(fetch).collect::<Result<Vec<_>>>()?;
        if let Some(outputs) = outputs {
            return outputs.save(&tensors.iter().map(|(_, tensor)| tensor).collect::<Vec<_>>());
        }
        let named = tensors.into_iter().map(|(name, it)| (name.into(), it.into()));
        let named = Map::from_entries(named.collect::<Vec<(Value, Value)>>())?;
        output::print_json(&[named.into()])
    }
}

/// The tensors that the op writes in place. Those of a variadic input are `NAME.0` and so on.
fn written<'a>(inputs: &'a [Input<'a>]) -> impl Iterator<Item = (String, &'a Param, &'a Value)> {
    inputs.iter().filter(|input| input.param.is_written()).flat_map(
        |Input { param, value, .. }| {
            value.tensors().enumerate().map(move |(at, (item, _))| match value.as_tensor() {
                Some(_) => (param.name.clone(), *param, item),
                None => (format!("{}.{at}", param.name), *param, item),
            })
        },
    )
}

/// Makes the folder, and checks that each result can be saved.
fn plan_outputs(
    out: &Path,
    results: Vec<(String, &Param, TensorMeta)>,
    inputs: &[Input<'_>],
) -> Result<TensorOutputs> {
    let is_folder = out.is_dir() || out.to_string_lossy().ends_with(std::path::is_separator);
    let is_file = Format::of(out) == Some(Format::Safetensors) && !is_folder;
    let is_other_file = out.extension().is_some_and(|it| it == "npy" || it == "npz") && !is_folder;
    ensure!(
        !is_other_file,
        ValueError,
        "--out takes a folder or a .safetensors file, and {} looks like neither: for a folder, end it with /",
        out.display()
    );
    let folder = out.parent().filter(|_| is_file).unwrap_or(out);
    std::fs::create_dir_all(folder)
        .context(|| format!("cannot make the folder {}", folder.display()))?;
    let mut outputs = TensorOutputs::default();
    for (name, result, meta) in results {
        let place = match is_file {
            true => TensorPath { file: out.to_owned(), key: Some(name) },
            false => TensorPath { file: out.join(format!("{name}.npy")), key: None },
        };
        check_spares_inputs(result, &place, inputs)?;
        outputs.add(&place, meta.dtype, &meta.shape)?;
    }
    Ok(outputs)
}

/// A result may replace only the input that it is: one that the op writes.
fn check_spares_inputs(result: &Param, place: &TensorPath, inputs: &[Input<'_>]) -> Result<()> {
    let is_there = |source: &TensorPath| {
        let is_other_key = place.key.is_some() && source.key.is_some() && source.key != place.key;
        !is_other_key && protected::is_same_file(&source.file, &place.file)
    };
    let replaced = inputs.iter().filter(|input| input.sources.iter().any(is_there));
    let replaced: Vec<&String> = replaced.map(|input| &input.param.name).collect();
    match replaced.first() {
        Some(input) if !replaced.contains(&&result.name) => fail!(
            FileExistsError,
            "saving `{}` in {} would overwrite the input `{input}`: choose another --out",
            result.name,
            place.file.display()
        ),
        _ => Ok(()),
    }
}
