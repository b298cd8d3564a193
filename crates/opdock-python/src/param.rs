//! `opdock.Param`.

use crate::convert::Converter;
use opdock::ops::schema::{self, Arity, DTypeRule, DTypeVariable, Kind};
use opdock::ops::{Op, value_of};
use pyo3::prelude::*;

/// An input or an output of an op.
#[pyclass(frozen, module = "opdock")]
pub struct Param {
    pub op: Op,
    pub at: usize,
}

impl Param {
    fn inner(&self) -> &schema::Param {
        &self.op.schema().params()[self.at]
    }

    fn variable(&self) -> Option<&DTypeVariable> {
        let variables = self.op.schema().dtype_variables();
        match self.inner().tensor().map(|tensor| &tensor.dtype) {
            Some(DTypeRule::Variable(at)) => variables.get(*at),
            Some(_) => None,
            None => variables.iter().find(|variable| variable.name == self.name()),
        }
    }
}

#[pymethods]
impl Param {
    /// Its name, which is unique in the op.
    #[getter]
    fn name(&self) -> &str {
        &self.inner().name
    }

    /// What the schema says of it.
    #[getter]
    fn doc(&self) -> &str {
        &self.inner().doc
    }

    /// `tensor`, `int`, `float`, `bool`, `str`, `dtype`, `device`, `seed` or `object`. For a list,
    /// that of its items.
    #[getter(r#type)]
    fn type_name(&self) -> &str {
        self.inner().scalar().map_or("tensor", |scalar| scalar.item.name())
    }

    /// Whether it is a `list[...]` of scalars, or a variadic tensor.
    #[getter]
    fn is_list(&self) -> bool {
        match &self.inner().kind {
            Kind::Tensor(tensor) => tensor.arity == Arity::Variadic,
            Kind::Scalar(scalar) => scalar.is_list,
        }
    }

    /// Whether it may be `None`.
    #[getter]
    fn is_optional(&self) -> bool {
        match &self.inner().kind {
            Kind::Tensor(tensor) => tensor.arity == Arity::Optional,
            Kind::Scalar(scalar) => scalar.is_optional,
        }
    }

    /// Whether it is an output, or an input marked `mut`.
    #[getter]
    fn is_written(&self) -> bool {
        self.inner().is_written()
    }

    /// Whether it is a tensor that is in main memory, whatever device the op runs on.
    #[getter]
    fn on_cpu(&self) -> bool {
        self.inner().tensor().is_some_and(|tensor| tensor.on_cpu)
    }

    /// When the op gives this output, if that follows from the inputs.
    #[getter]
    fn condition(&self) -> Option<String> {
        self.inner().tensor()?.condition.as_ref().map(ToString::to_string)
    }

    /// Whether the caller may leave out this input.
    #[getter]
    fn has_default(&self) -> bool {
        self.is_optional() || self.inner().scalar().is_some_and(|scalar| scalar.default.is_some())
    }

    /// What it is when it is left out.
    #[getter]
    fn default<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let default = self.inner().scalar().and_then(|scalar| scalar.default.as_ref());
        default.map(|literal| Converter::new(py).object(&value_of(literal))).transpose()
    }

    /// The strings that it may be. Empty means any.
    #[getter]
    fn choices(&self) -> Vec<String> {
        self.inner().scalar().map(|scalar| scalar.choices.clone()).unwrap_or_default()
    }

    /// The dtypes that a tensor may have. Empty means any.
    #[getter]
    fn dtypes(&self) -> Vec<String> {
        let allowed = match self.inner().tensor().map(|tensor| &tensor.dtype) {
            Some(DTypeRule::OneOf(dtypes)) => Some(dtypes),
            _ => self.variable().map(|variable| &variable.allowed),
        };
        allowed.into_iter().flatten().map(ToString::to_string).collect()
    }

    /// The name that ties its dtype to other tensors', or that of a `dtype` parameter.
    #[getter]
    fn dtype_variable(&self) -> Option<&str> {
        self.variable().map(|variable| &*variable.name)
    }

    fn __repr__(&self) -> String {
        format!("<opdock.Param {} of {}>", self.name(), self.op.name())
    }
}
