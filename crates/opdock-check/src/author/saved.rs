//! A case as a safetensors file.
//!
//! Each tensor has its input's name, or `NAME.0` and so on. In format 1, the metadata has
//! `opdock.format`, `opdock.op`, `opdock.rigour`, and `opdock.parameters`. That is a JSON object of
//! the parameters, and of the number of tensors in each variadic input under `*NAME`.

use super::script::plain;
use crate::case::{Case, Rigour};
use opdock::ops::Op;
use opdock::ops::schema::{Arity, Kind};
use opdock::safetensors::Reader;
use opdock::safetensors::internal::{Original, encode_with_metadata};
use opdock::{Context, Map, Result, Value, ensure, error, json};
use std::path::Path;

const FORMAT: &str = "1";

#[derive(Clone)]
pub(crate) struct Saved {
    /// Without its plugin's name.
    pub(crate) op: String,
    /// By name.
    pub(crate) inputs: Value,
    pub(crate) rigour: Rigour,
}

impl Saved {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let read = || {
            let header = Original::open(path)?;
            let field = |key: &str| {
                let advice = "so no check has saved it; give other cases in a .py file";
                header
                    .metadata(key)
                    .ok_or_else(|| error!(ValueError, "it has no `{key}`, {advice}"))
            };
            let format = field("opdock.format")?;
            ensure!(
                format == FORMAT,
                ValueError,
                "it has format {format}, and this opdock reads format {FORMAT}: upgrade opdock"
            );
            let (tensors, mut inputs) = (Reader::open(path)?, Map::new());
            for name in tensors.names().into_iter().filter(|name| !name.contains('.')) {
                inputs.insert(name, tensors.read(name)?)?;
            }
            for (name, value) in json::parse(field("opdock.parameters")?)?.get::<Map>()?.iter() {
                match name.to_str()?.strip_prefix('*') {
                    Some(name) => {
                        let items = (0..value.get::<usize>()?)
                            .map(|at| tensors.read(&format!("{name}.{at}")));
                        inputs.insert(name, items.collect::<Result<Vec<_>>>()?)?
                    }
                    None => inputs.insert(name.clone(), value.clone())?,
                };
            }
            let rigour = field("opdock.rigour")?;
            let known = Rigour::NAMES.into_iter().find(|(name, _)| *name == rigour);
            let (_, rigour) = known.ok_or_else(|| error!(ValueError, "`{rigour}` is no rigour"))?;
            Ok(Self { op: field("opdock.op")?.to_owned(), inputs: inputs.into(), rigour })
        };
        read().context(|| format!("cannot read {}", path.display()))
    }
}

/// A seed from 2^63 up as the `i64` with the same bits, which JSON does not round.
fn as_kernel_gets(parameter: &Value) -> Value {
    match parameter.integer_words() {
        Some([bits, 0]) => (*bits).into(),
        _ => parameter.clone(),
    }
}

/// Saves a case. The file appears whole or not at all.
pub(crate) fn write(path: &Path, op: &Op, case: &Case) -> Result<()> {
    let (mut tensors, mut parameters) = (Vec::new(), Map::new());
    for (param, input) in op.schema().inputs().iter().zip(&case.inputs) {
        let (name, items) = (&param.name, input.tensors().map(|(_, tensor)| tensor));
        match &param.kind {
            Kind::Scalar(_) => _ = parameters.insert(name, plain(&as_kernel_gets(input)))?,
            Kind::Tensor(it) if it.arity == Arity::Variadic => {
                parameters.insert(format!("*{name}"), items.clone().count())?;
                tensors.extend(items.zip(0..).map(|(tensor, at)| (format!("{name}.{at}"), tensor)));
            }
            Kind::Tensor(_) => tensors.extend(items.map(|tensor| (name.clone(), tensor))),
        }
    }
    let metadata = [
        ("opdock.format", FORMAT),
        ("opdock.op", op.schema().name()),
        ("opdock.rigour", Rigour::NAMES[case.rigour as usize].0),
        ("opdock.parameters", &json::stringify(&parameters.into(), None)?),
    ];
    let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (&**name, *tensor)).collect();
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    encode_with_metadata(&mut file, &tensors, &metadata)?;
    Ok(file.persist(path).map(drop).map_err(|failure| failure.error)?)
}
