//! What a schema says of a call whose sizes are a framework's symbols.

use crate::errors::Raise;
use crate::op::Op;
use opdock::abi::DLDataType;
use opdock::ops::schema::{Arity, Dim, Fact, Facts, Param};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyString};
use std::collections::BTreeMap;

fn infer_symbolic(op: &Op, inputs: &BTreeMap<String, Vec<String>>) -> PyResult<Vec<Vec<Dim>>> {
    let sizes: Vec<Vec<&str>> =
        inputs.values().map(|sizes| sizes.iter().map(String::as_str).collect()).collect();
    let inputs: Vec<_> = inputs.keys().zip(&sizes).map(|(k, v)| (&**k, &**v)).collect();
    op.inner.schema().infer_symbolic(&inputs).map_err(opdock::Error::from).raise()
}

fn compute<'py>(
    dim: &Dim,
    symbols: &Bound<'py, PyDict>,
    operators: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, PyAny>> {
    match dim {
        Dim::Fixed(size) => Ok(size.into_pyobject(symbols.py())?.into_any()),
        Dim::Computed(left, operator, right) => {
            let operands =
                (compute(left, symbols, operators)?, compute(right, symbols, operators)?);
            operators.as_any().get_item(operator.sign())?.call1(operands)
        }
        name => symbols.as_any().get_item(name.to_string()),
    }
}

/// Like `Op.infer_symbolic`, with a value for each symbol, and a function for each operator's sign.
#[pyfunction]
pub fn compute_shapes<'py>(
    op: &Op,
    inputs: BTreeMap<String, Vec<String>>,
    symbols: &Bound<'py, PyDict>,
    operators: &Bound<'py, PyDict>,
) -> PyResult<Vec<Vec<Bound<'py, PyAny>>>> {
    let shape = |dims: &Vec<Dim>| dims.iter().map(|dim| compute(dim, symbols, operators)).collect();
    infer_symbolic(op, &inputs)?.iter().map(shape).collect()
}

struct Inputs<'py>(Vec<Bound<'py, PyAny>>);

impl Inputs<'_> {
    /// `...` stands for a tensor or a list. Any other object is not known.
    fn fact(&self, at: usize) -> Option<Option<Fact<'_>>> {
        let value = self.0.get(at)?;
        Some(Some(match value {
            _ if value.is_none() => return Some(None),
            _ if value.is(value.py().Ellipsis()) => Fact::Other,
            _ if value.is_exact_instance_of::<PyBool>() => Fact::Bool(value.extract().ok()?),
            _ if value.is_exact_instance_of::<PyInt>() => Fact::Int(value.extract().ok()?),
            _ if value.is_exact_instance_of::<PyFloat>() => Fact::Float(value.extract().ok()?),
            _ => Fact::Str(value.cast::<PyString>().ok()?.to_str().ok()?),
        }))
    }
}

impl Facts for Inputs<'_> {
    fn dim(&self, _: usize) -> Option<i64> {
        None
    }

    fn dtype(&self, _: usize) -> Option<DLDataType> {
        None
    }

    fn input(&self, at: usize) -> Option<Fact<'_>> {
        self.fact(at).flatten()
    }
}

/// Whether each output is given, or may be on request, unless that depends on a size or a dtype.
#[pyfunction]
pub fn given_outputs(op: &Op, inputs: Vec<Bound<'_, PyAny>>) -> Option<Vec<bool>> {
    let inputs = Inputs(inputs);
    let is_given = |output: &Param| {
        let tensor = output.tensor().filter(|it| it.arity == Arity::Optional);
        let Some(condition) = tensor.and_then(|it| it.condition.as_ref()) else {
            return Some(true);
        };
        let is_known = condition.slots().is_empty()
            && condition.variables().is_empty()
            && condition.inputs().into_iter().all(|at| inputs.fact(at).is_some());
        is_known.then(|| condition.holds(&inputs))
    };
    op.inner.schema().outputs().iter().map(is_given).collect()
}

#[pymethods]
impl Op {
    /// The outputs' sizes, such as `2 * batch`, from sizes that are numbers or symbols. Raises
    /// `TypeError` for an unknown input, and `ValueError` if the sizes conflict or are too few.
    fn infer_symbolic(&self, inputs: BTreeMap<String, Vec<String>>) -> PyResult<Vec<Vec<String>>> {
        let shapes = infer_symbolic(self, &inputs)?;
        Ok(shapes.iter().map(|shape| shape.iter().map(ToString::to_string).collect()).collect())
    }
}
