//! `opdock.Plan`.

use crate::convert::{Converter, Values};
use crate::op::{Description, Op, describe, own_names, pack, pass};
use crate::torch::Access;
use crate::vectorcall::split_keywords;
use opdock::ops::{self, schema};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

/// A call that has been checked as far as it can be without data. Call it with the tensors.
#[pyclass(frozen, module = "opdock")]
pub struct Plan {
    pub inner: ops::Plan,
    /// The op that it was made from, with its backend.
    #[pyo3(get)]
    pub op: Py<Op>,
}

#[pymethods]
impl Plan {
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, op, positional) = (args.py(), self.op.get(), args.len());
        let (mut args, mut names) = split_keywords(args, kwargs);
        let (mut converter, mut values) = (Converter::new(py), Values::new(py));
        converter.arguments(&args, &mut values, |_| true)?;
        let schema = op.inner.schema();
        if converter.is_for_torch() && schema.bounds().is_empty() {
            let position =
                |at| schema.params()[..at].iter().filter(|it| it.tensor().is_some()).count();
            op.add_torch_outputs(
                self.inner.outputs(),
                position,
                &mut converter,
                (&mut args, &mut names),
                &mut values,
            )?;
        }
        let (values, names) = (&*values, own_names(schema, &names)?);
        let tensors = || schema.params().iter().filter(|param| param.tensor().is_some());
        let param = |at: usize| match at.checked_sub(positional) {
            Some(named) => tensors().find(|param| param.name == names[named]),
            None => tensors().nth(at),
        };
        let access = |at| Access::of(param(at).is_none_or(schema::Param::is_written));
        let run = || op.placed(pass(self.inner.invoke(), values, &names)).outputs();
        let outputs = converter.call(op.releases_gil(), access, run)?;
        let outputs = outputs.iter().map(|output| converter.result(output, &args, values));
        pack(py, &outputs.collect::<PyResult<Vec<_>>>()?)
    }

    /// The target of the kernel that it runs.
    #[getter]
    fn target(&self) -> String {
        self.inner.target().to_string()
    }

    /// Each output's shape, dtype and device.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Description<'py>>> {
        describe(py, self.inner.outputs())
    }

    /// The bytes of scratch memory that a call needs.
    #[getter]
    fn workspace_bytes(&self) -> usize {
        self.inner.workspace_bytes()
    }

    /// The names of the tensors that each call copies.
    #[getter]
    fn copies(&self) -> Vec<&str> {
        self.inner.copies()
    }

    fn __repr__(&self) -> String {
        format!("<opdock.Plan {:?}>", self.inner)
    }
}

#[pymethods]
impl Op {
    /// Checks a call and picks its kernel, for many calls on tensors of the same layouts. Raises
    /// what `infer` does, and `NotImplementedError` if no kernel takes the call.
    #[pyo3(signature = (*args, **kwargs))]
    fn plan<'py>(
        this: Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Plan> {
        let inner = this.get().without_data(args, kwargs, |call| call.plan())?;
        Ok(Plan { inner, op: this.unbind() })
    }
}
