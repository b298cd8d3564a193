//! An op's inputs, as `NAME=VALUE` on the command line.

use crate::tensor_path::TensorPath;
use crate::{literal, parameter, placement};
use clap_lex::OsStrExt;
use opdock::backends::OpenBackend;
use opdock::internal::did_you_mean;
use opdock::ops::schema::{Arity, Kind, Param, Schema, TensorType};
use opdock::ops::{Invocation, Op};
use opdock::{Context, DType, Result, Value, ensure, error, fail};
use std::ffi::{OsStr, OsString};

pub struct Input<'a> {
    pub param: &'a Param,
    pub value: Value,
    /// Where its tensors were read from.
    pub sources: Vec<TensorPath>,
}

struct Assignment<'a> {
    name: &'a OsStr,
    /// Whether it was written with `:=`.
    is_json: bool,
    text: &'a OsStr,
}

impl<'a> Assignment<'a> {
    fn parse(op: &Op, argument: &'a OsStr) -> Result<Self> {
        let (name, text) = argument.split_once("=").ok_or_else(|| {
            error!(ValueError, "`{}` is not NAME=VALUE\n  {}", argument.display(), op.schema())
        })?;
        let before_colon = name.split_once(":").filter(|(_, rest)| rest.is_empty());
        let name = before_colon.map_or(name, |(name, _)| name);
        let names = || op.schema().inputs().iter().map(|input| &input.name);
        ensure!(
            names().any(|known| name == &**known),
            TypeError,
            "{} has no input `{}`{}\n  {}",
            op.name(),
            name.display(),
            did_you_mean(&name.to_string_lossy(), names()),
            op.schema()
        );
        Ok(Self { name, is_json: before_colon.is_some(), text })
    }
}

/// The inputs that were given, in the schema's order, with their tensors on the backend's device.
pub fn read<'a>(
    op: &'a Op,
    arguments: &[OsString],
    backend: &OpenBackend,
) -> Result<Vec<Input<'a>>> {
    let all = arguments.iter().map(|it| Assignment::parse(op, it)).collect::<Result<Vec<_>>>()?;
    let mut inputs = Vec::new();
    for param in op.schema().inputs() {
        let given: Vec<_> = all.iter().filter(|it| it.name == &*param.name).collect();
        if !given.is_empty() {
            let input = read_one(op.schema(), param, &given, backend);
            inputs.push(input.context(|| format!("`{}`", param.name))?);
        }
    }
    Ok(inputs)
}

/// Has an op give the outputs that are optional and have no condition.
pub fn ask_for_optional_outputs<'a>(op: &'a Op, invocation: Invocation<'a>) -> Invocation<'a> {
    let outputs = op.schema().outputs().iter().filter(|it| it.is_by_request());
    outputs.fold(invocation, |invocation, output| invocation.named(&output.name, true))
}

fn read_one<'a>(
    schema: &Schema,
    param: &'a Param,
    given: &[&Assignment<'_>],
    backend: &OpenBackend,
) -> Result<Input<'a>> {
    let (name, mut sources) = (&param.name, Vec::new());
    let mut tensor = |declared: &TensorType, given: &Assignment<'_>| {
        let Some(source) = given.text.strip_prefix("@").filter(|_| !given.is_json) else {
            fail!(ValueError, "a tensor comes from a file, as in {name}=@{name}.npy");
        };
        let mut source = TensorPath::parse(source)?;
        let allowed: Vec<DType> =
            schema.allowed_dtypes(declared).iter().map(|it| (*it).into()).collect();
        let mut tensor = source.read(Some(name), &allowed)?;
        sources.push(source);
        if !declared.on_cpu {
            placement::move_there(backend, &mut tensor)?;
        }
        Ok(Value::from(tensor))
    };
    let value = match (&param.kind, given) {
        (Kind::Tensor(declared), _) if declared.arity == Arity::Variadic => {
            given.iter().map(|given| tensor(declared, given)).collect::<Result<Vec<_>>>()?.into()
        }
        (Kind::Tensor(declared), [given]) => tensor(declared, given)?,
        (Kind::Scalar(scalar), [given]) => {
            let text = given.text.to_str().ok_or_else(|| error!(ValueError, "it is not UTF-8"))?;
            if given.is_json { literal::json(text) } else { parameter::parse(name, scalar, text) }?
        }
        _ => fail!(ValueError, "it is given {} times", given.len()),
    };
    Ok(Input { param, value, sources })
}
