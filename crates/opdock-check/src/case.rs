//! The inputs of one call.

use opdock::ops::schema::{Arity, Kind, Param};
use opdock::ops::{Op, value_of};
use opdock::{Result, Tensor, TensorRef, Value, fail};

/// Which checks apply to a call's results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rigour {
    /// Every check applies.
    Full,
    /// Its numbers are extreme, so only gross errors count.
    Loose,
    /// Correct kernels may differ on it, so only their use of memory is checked.
    Memory,
}

impl Rigour {
    pub(crate) const NAMES: [(&str, Self); 3] =
        [("full", Self::Full), ("loose", Self::Loose), ("memory", Self::Memory)];
}

#[derive(Clone)]
pub(crate) struct Case {
    /// One for each of the schema's inputs.
    pub(crate) inputs: Vec<Value>,
    pub(crate) rigour: Rigour,
}

/// A value with each of its tensors replaced.
pub(crate) fn map_tensors(
    value: &Value,
    mut replace: impl FnMut(&TensorRef) -> Result<Tensor>,
) -> Result<Value> {
    match value.as_tensor() {
        Some(tensor) => replace(tensor).map(Value::from),
        None if value.tensors().next().is_none() => Ok(value.clone()),
        None => {
            value.tensors().map(|(_, it)| replace(it)).collect::<Result<Vec<_>>>().map(Value::from)
        }
    }
}

impl Case {
    /// Takes the inputs in order, or else by name, and fills in the defaults.
    pub(crate) fn new(op: &Op, given: &Value) -> Result<Self> {
        let params = op.schema().inputs();
        let mut inputs = vec![None; params.len()];
        for (name, value) in given.entries().unwrap_or_default() {
            let name = name.to_str()?;
            let Some(at) = params.iter().position(|param| param.name == name) else {
                let hint = opdock::internal::did_you_mean(name, params.iter().map(|it| &it.name));
                fail!(TypeError, "the op has no input `{name}`{hint}");
            };
            inputs[at] = Some(value);
        }
        match given.items() {
            Some(items) if items.len() > params.len() => {
                fail!(TypeError, "the op has {} inputs, but got {}", params.len(), items.len())
            }
            Some(items) => {
                inputs.iter_mut().zip(&*items).for_each(|(it, item)| *it = Some(item.clone()))
            }
            None if given.entries().is_some() => {}
            None => inputs.iter_mut().take(1).for_each(|only| *only = Some(given.clone())),
        }
        let fill = |(param, input): (&Param, Option<Value>)| match (input, &param.kind) {
            (Some(input), _) => Ok(input),
            (_, Kind::Tensor(it)) if it.arity == Arity::Optional => Ok(Value::NONE),
            (_, Kind::Scalar(it)) if it.default.is_some() || it.is_optional => {
                Ok(it.default.as_ref().map(value_of).into())
            }
            _ => fail!(TypeError, "`{}` is missing", param.name),
        };
        let inputs = params.iter().zip(inputs).map(fill).collect::<Result<_>>()?;
        Ok(Self { inputs, rigour: Rigour::Full })
    }

    pub(crate) fn tensors(&self) -> impl Iterator<Item = &TensorRef> {
        self.inputs.iter().flat_map(Value::tensors).map(|(_, tensor)| tensor)
    }

    pub(crate) fn has_empty_tensor(&self) -> bool {
        self.tensors().any(TensorRef::is_empty)
    }

    /// How many elements it has in all.
    pub(crate) fn len(&self) -> usize {
        self.tensors().map(TensorRef::len).sum()
    }
}
