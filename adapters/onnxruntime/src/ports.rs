//! An op's tensors as the inputs and outputs of a node.

use crate::api::{DTYPES, element_type};
use opdock::DType;
use opdock::ops::Schema;
use opdock::ops::schema::{Arity, DTypeRule, Param, ScalarType, TensorType};

/// The most overloads for one op. Past it, the outputs' types are left to shape inference.
const MOST_OVERLOADS: usize = 512;

fn tensors(params: &[Param]) -> impl Iterator<Item = (usize, &TensorType)> {
    params.iter().enumerate().filter_map(|(at, param)| Some((at, param.tensor()?)))
}

/// A node's inputs, each with its position in the schema.
pub(crate) fn inputs(schema: &Schema) -> impl Iterator<Item = (usize, &TensorType)> {
    tensors(schema.inputs())
}

/// A node's outputs: the new values of the inputs that the op writes, and then the op's own.
pub(crate) fn outputs(schema: &Schema) -> impl Iterator<Item = (usize, &TensorType)> {
    tensors(schema.params()).filter(|(_, tensor)| tensor.written)
}

/// Why ONNX cannot express an op, if it cannot.
pub fn why_refused(schema: &Schema) -> Option<String> {
    let name = |at: usize| &schema.params()[at].name;
    let last = inputs(schema).last().map(|(at, _)| at);
    let is_object = |param: &&Param| param.scalar().is_some_and(|it| it.item == ScalarType::Object);
    let object =
        schema.inputs().iter().find(is_object).map(|it| format!("`{}` is an object", it.name));
    let tensor = tensors(schema.params()).find_map(|(at, tensor)| match tensor.arity {
        Arity::Variadic if tensor.written => {
            Some(format!("`{}` is both variadic and written", name(at)))
        }
        Arity::Variadic if Some(at) != last => {
            Some(format!("`{}` is variadic, but is not the last tensor", name(at)))
        }
        _ => choices(schema, tensor)
            .is_empty()
            .then(|| format!("`{}` has no dtype that ONNX Runtime has", name(at))),
    });
    let effect = outputs(schema).next().is_none().then(|| "it gives and writes nothing".to_owned());
    object.or(tensor).or(effect)
}

fn choices(schema: &Schema, tensor: &TensorType) -> Vec<DType> {
    match schema.allowed_dtypes(tensor) {
        [] => DTYPES.iter().map(|(dtype, _)| *dtype).collect(),
        allowed => allowed
            .iter()
            .map(|it| DType::from(*it))
            .filter(|it| element_type(*it).is_some())
            .collect(),
    }
}

/// ONNX Runtime learns the outputs' types from the overload that fits the inputs. Each has a dtype
/// for each position in the schema, or none where any will do or the inputs do not decide.
pub(crate) fn overloads(schema: &Schema) -> Vec<Vec<Option<DType>>> {
    let mut all = vec![vec![None; schema.params().len()]];
    for (at, output) in outputs(schema) {
        let is_tied = |(other, tensor): &(usize, &TensorType)| {
            *other == at
                || matches!(output.dtype, DTypeRule::Variable(_)) && tensor.dtype == output.dtype
        };
        let tied: Vec<usize> = tensors(schema.params()).filter(is_tied).map(|(at, _)| at).collect();
        let choices = choices(schema, output);
        let is_decided = choices.len() == 1 || tied[0] < schema.inputs().len();
        if all[0][at].is_none() && is_decided && all.len() * choices.len() <= MOST_OVERLOADS {
            let with = |overload: &Vec<_>, dtype| {
                let mut overload = overload.clone();
                tied.iter().for_each(|at| overload[*at] = Some(dtype));
                overload
            };
            all = all.iter().flat_map(|it| choices.iter().map(|dtype| with(it, *dtype))).collect();
        }
    }
    all
}
