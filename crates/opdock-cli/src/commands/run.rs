//! `opdock run`.

use crate::library::{self, Loading};
use crate::placement::{self, Placement};
use crate::{npy, output, tensor_file, to_json};
use opdock::backends::Instance;
use opdock::internal::did_you_mean;
use opdock::ops::Op;
use opdock::ops::schema::{Arity, Kind, Param, Scalar, ScalarType};
use opdock::{Arg, Context, Result, Tensor, Value, ensure, error, fail, json};
use std::path::{Path, PathBuf};

const HELP: &str = "Each input is NAME=VALUE:
  x=@x.npy                     a tensor
  w=@model.safetensors:KEY     a tensor; without KEY, the only one or the one called NAME
  xs=@a.npy xs=@b.npy          a variadic input
  eps=1e-5  mode=fast          a parameter
  axes=0,1  axes=[0,1]         a list

With --out, each output and each input that the op writes is saved as DIR/NAME.npy. Without it they
are printed as one JSON object.

Example:
  opdock run libnn.so rms_norm x=@x.npy weight=@w.npy eps=1e-5 --out results";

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
    inputs: Vec<String>,
    /// The folder for the results, which is made if it is missing
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Run on the CPU if the backend has no kernel for the op
    #[arg(long)]
    cpu_fallback: bool,
    #[command(flatten)]
    placement: Placement,
    #[command(flatten)]
    loading: Loading,
}

fn parse_scalar(scalar: &Scalar, text: &str) -> Value {
    let item = |text: &str| match scalar.item {
        ScalarType::Str => text.into(),
        ScalarType::Float => text.parse::<f64>().map_or_else(|_| text.into(), Value::from),
        _ => json::parse(&text.to_lowercase()).unwrap_or_else(|_| text.into()),
    };
    if scalar.is_optional && ["none", "None", "null"].contains(&text) {
        return Value::NONE;
    } else if !scalar.is_list {
        return item(text);
    }
    json::parse(text).ok().filter(|list| list.items().is_some()).unwrap_or_else(|| {
        let items = text.trim_start_matches('[').trim_end_matches(']').split_terminator(',');
        items.map(|text| item(text.trim())).collect::<Vec<_>>().into()
    })
}

fn parse_input(input: &Param, texts: &[&str], backend: &Instance) -> Result<Value> {
    let tensor = |text: &&str| {
        let Some(source) = text.strip_prefix('@') else {
            fail!(
                ValueError,
                "a tensor comes from a file, as in {}=@{}.npy",
                input.name,
                input.name
            );
        };
        let mut tensor = tensor_file::read(source, Some(&input.name))?;
        placement::move_there(backend, &mut tensor).map(|()| tensor)
    };
    match (&input.kind, texts) {
        (Kind::Tensor(declared), _) if declared.arity == Arity::Variadic => {
            texts.iter().map(tensor).collect::<Result<Vec<_>>>().map(Value::from)
        }
        (Kind::Tensor(_), [text]) => tensor(text).map(Value::from),
        (Kind::Scalar(scalar), [text]) => Ok(parse_scalar(scalar, text)),
        _ => fail!(ValueError, "it is given {} times", texts.len()),
    }
}

impl Run {
    pub fn run(self) -> Result<()> {
        let backend = self.placement.open()?.cpu_fallback(self.cpu_fallback);
        self.loading.prepare()?;
        let op = library::install(&self.plugin)?.op(&self.op)?;
        let inputs = self.read_inputs(&op, &backend)?;
        let invocation = || {
            // SAFETY: each tensor is a private copy of its file, and nothing else uses it.
            let arg = |value| unsafe { Arg::writable(value) };
            inputs.iter().fold(op.invoke().on(&backend), |call, (input, value)| {
                call.named(&input.name, arg(value))
            })
        };
        let written: Vec<_> = inputs.iter().filter(|(input, _)| input.is_written()).collect();
        if let Some(folder) = &self.out {
            let outputs = op
                .schema()
                .outputs()
                .iter()
                .zip(invocation().infer()?)
                .map(|(output, meta)| (output, meta.dtype));
            std::fs::create_dir_all(folder)
                .context(|| format!("cannot make the folder {}", folder.display()))?;
            let inputs = written
                .iter()
                .filter_map(|(input, value)| Some((*input, value.as_tensor()?.dtype())));
            outputs.chain(inputs).try_for_each(|(param, dtype)| {
                npy::check_writable(file_for(folder, param), dtype)
            })?;
        }

        let outputs = op.schema().outputs().iter().zip(invocation().outputs()?);
        let mut lines = Vec::new();
        for (param, value) in outputs.chain(written.into_iter().cloned()) {
            let mut tensor: Tensor = value.get()?;
            placement::move_back(&backend, &mut tensor)?;
            match &self.out {
                Some(folder) => npy::write(file_for(folder, param), &tensor)?,
                None => lines.push(format!("\"{}\":{}", param.name, to_json::tensor(&tensor)?)),
            }
        }
        if self.out.is_some() { Ok(()) } else { output::print(format!("{{{}}}", lines.join(","))) }
    }

    fn read_inputs<'a>(&self, op: &'a Op, backend: &Instance) -> Result<Vec<(&'a Param, Value)>> {
        let declared = op.schema().inputs();
        let mut pairs = Vec::new();
        for text in &self.inputs {
            let (name, value) = text.split_once('=').ok_or_else(|| {
                error!(ValueError, "`{text}` is not NAME=VALUE\n  {}", op.schema())
            })?;
            let names = || declared.iter().map(|input| &input.name);
            ensure!(
                names().any(|known| known == name),
                TypeError,
                "{} has no input `{name}`{}\n  {}",
                op.name(),
                did_you_mean(name, names()),
                op.schema()
            );
            pairs.push((name, value));
        }
        let mut inputs = Vec::new();
        for input in declared {
            let texts: Vec<&str> = pairs
                .iter()
                .filter(|(name, _)| *name == input.name)
                .map(|(_, text)| *text)
                .collect();
            if !texts.is_empty() {
                inputs.push((
                    input,
                    parse_input(input, &texts, backend).context(|| format!("`{}`", input.name))?,
                ));
            }
        }
        Ok(inputs)
    }
}

fn file_for(folder: &Path, param: &Param) -> PathBuf {
    folder.join(format!("{}.npy", param.name))
}
