//! A function's arguments, as they are written on the command line.

use crate::literal;
use crate::tensor_outputs::TensorOutputs;
use crate::tensor_path::TensorPath;
use clap_lex::OsStrExt;
use opdock::internal::excerpt;
use opdock::{Arg, Context, DType, Result, Tensor, Value, error, fail};
use std::ffi::{OsStr, OsString};

pub enum Argument {
    Value(Value),
    Input(Tensor),
    /// Zeros that the function fills, and where to save them.
    Output(Tensor, Option<TensorPath>),
}

impl Argument {
    /// Parses them all, reads the inputs, and checks that the outputs can be saved.
    pub fn parse_all(texts: &[OsString]) -> Result<(Vec<Self>, TensorOutputs)> {
        let parse = |text: &OsString| {
            Self::parse(text).context(|| format!("argument `{}`", excerpt(text.display())))
        };
        let arguments = texts.iter().map(parse).collect::<Result<Vec<_>>>()?;
        let mut outputs = TensorOutputs::default();
        for argument in &arguments {
            if let Self::Output(tensor, Some(place)) = argument {
                outputs.add(place, tensor.dtype(), tensor.shape())?;
            }
        }
        Ok((arguments, outputs))
    }

    fn parse(text: &OsStr) -> Result<Self> {
        if let Some(source) = text.strip_prefix("@") {
            TensorPath::parse(source)?.read(None, &[]).map(Self::Input)
        } else if let Some(output) = text.strip_prefix("out:") {
            parse_output(output)
        } else {
            parse_value(text).map(Self::Value)
        }
    }

    /// The function may write to any tensor, as an input is only a copy of its file.
    pub fn as_arg(&mut self) -> Result<Arg<'_>> {
        match self {
            Self::Value(value) => Arg::new(&*value),
            Self::Input(tensor) | Self::Output(tensor, _) => Arg::new(tensor),
        }
    }
}

fn parse_value(typed: &OsStr) -> Result<Value> {
    let text = typed.to_string_lossy();
    if !text.trim_start().starts_with(['[', '{']) && !literal::is_json(&text) {
        return Ok(Value::string_from_bytes(typed.as_encoded_bytes()));
    }
    let text = typed.to_str().ok_or_else(|| error!(ValueError, "JSON must be UTF-8"))?;
    literal::json(text).map_err(|error| {
        // A negative number was given a space before it, to get it past clap.
        let text = text.strip_prefix(' ').filter(|it| it.starts_with('-')).unwrap_or(text);
        error.with_note(format_args!("if it is a string, give it as {}", literal::quoted(text)))
    })
}

fn parse_output(text: &OsStr) -> Result<Argument> {
    let Some((dtype, rest)) = text.split_once(":").filter(|(dtype, _)| !dtype.is_empty()) else {
        fail!(ValueError, "an output is out:DTYPE:SHAPE[:FILE], as in out:float32:128x128:y.npy");
    };
    let (shape, file) = rest.split_once(":").map_or((rest, None), |(it, file)| (it, Some(file)));
    let dtype: DType = dtype.to_string_lossy().parse()?;
    let tensor = Tensor::zeros_of(dtype, &parse_shape(&shape.to_string_lossy())?)?;
    Ok(Argument::Output(tensor, file.map(TensorPath::parse).transpose()?))
}

/// Sizes joined by `x`. A scalar has none.
pub fn parse_shape(text: &str) -> Result<Vec<usize>> {
    let sizes = text.split('x').filter(|_| !text.is_empty()).map(str::parse);
    sizes.collect::<Result<_, _>>().map_err(|_| {
        error!(ValueError, "`{text}` is not a shape, such as 128x128, or nothing for a scalar")
    })
}
