//! A function's arguments, as they are written on the command line.

use crate::{npy, tensor_file};
use opdock::{Arg, Context, DType, Result, Tensor, Value, ensure, error, fail, json};
use std::path::PathBuf;

pub enum Argument {
    Value(Value),
    Input(Tensor),
    /// Zeros that the function fills, and the file to save them in.
    Output(Tensor, Option<PathBuf>),
}

impl Argument {
    /// Parses them all, reads the inputs, and checks that the outputs can be saved.
    pub fn parse_all(texts: &[String]) -> Result<Vec<Self>> {
        let parse = |text: &String| Self::parse(text).context(|| format!("argument `{text}`"));
        let arguments = texts.iter().map(parse).collect::<Result<Vec<_>>>()?;
        let mut files = Vec::new();
        for argument in &arguments {
            if let Self::Output(_, Some(path)) = argument {
                let file = path.canonicalize().or_else(|_| std::path::absolute(path))?;
                let is_lost = files.contains(&file) && (file.is_file() || !file.exists());
                ensure!(!is_lost, ValueError, "two outputs would be saved as {}", path.display());
                files.push(file);
            }
        }
        Ok(arguments)
    }

    fn parse(text: &str) -> Result<Self> {
        if let Some(source) = text.strip_prefix('@') {
            return tensor_file::read(source, None).map(Self::Input);
        } else if let Some(output) = text.strip_prefix("out:") {
            return parse_output(output);
        }
        // The runtime's parser is lenient, and would make a number of the name `007`.
        if let Err(mistake) = serde_json::from_str::<serde::de::IgnoredAny>(text) {
            let has_extension = text.contains("NaN") || text.contains("Infinity");
            let value = json::parse(text).ok().filter(|_| has_extension);
            ensure!(
                value.is_some() || !text.trim_start().starts_with(['[', '{']),
                ValueError,
                "it starts as JSON, but has a mistake: {mistake}\n  \
                 if it is a string, give it as {}",
                shlex::try_quote(&serde_json::Value::from(text).to_string()).unwrap_or_default()
            );
            return Ok(Self::Value(value.unwrap_or_else(|| text.into())));
        }
        // It would also round an integer of over 64 bits.
        text.parse::<i128>().map(Value::from).or_else(|_| json::parse(text)).map(Self::Value)
    }

    /// The function may write to any tensor, as an input is only a copy of its file.
    pub fn as_arg(&mut self) -> Result<Arg<'_>> {
        match self {
            Self::Value(value) => Arg::new(&*value),
            Self::Input(tensor) | Self::Output(tensor, _) => Arg::new(tensor),
        }
    }
}

fn parse_output(text: &str) -> Result<Argument> {
    let mut parts = text.splitn(3, ':');
    let (Some(dtype), Some(shape)) = (parts.next().filter(|dtype| !dtype.is_empty()), parts.next())
    else {
        fail!(ValueError, "an output is out:DTYPE:SHAPE[:FILE], as in out:float32:128x128:y.npy");
    };
    let dtype: DType = dtype.parse()?;
    let tensor = Tensor::zeros_of(dtype, &parse_shape(shape)?)?;
    let path = parts.next().map(tensor_file::path_of);
    if let Some(path) = &path {
        ensure!(!path.as_os_str().is_empty(), ValueError, "the file's name is missing");
        npy::check_writable(path, dtype)?;
    }
    Ok(Argument::Output(tensor, path))
}

/// Sizes joined by `x`. A scalar has none.
pub fn parse_shape(text: &str) -> Result<Vec<usize>> {
    let sizes = text.split('x').filter(|_| !text.is_empty()).map(str::parse);
    sizes.collect::<Result<_, _>>().map_err(|_| {
        error!(ValueError, "`{text}` is not a shape, such as 128x128, or nothing for a scalar")
    })
}
