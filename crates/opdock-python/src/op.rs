//! `opdock.Op`.

use crate::backend::Backend;
use crate::convert::{Converter, Values, native};
use crate::errors::Raise;
use crate::function::Writable;
use crate::namespace::shared_op;
use crate::param::Param;
use crate::tensor::{DType, Device};
use crate::torch::Access;
use crate::vectorcall::{Entry, Vectorcall, callable_methods};
use opdock::ops::{self, Invocation, schema};
use opdock::{Arg, Value};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use std::collections::BTreeMap;

// A doc comment would take the place of each instance's own `__doc__`.
#[pyclass(frozen, weakref, module = "opdock")]
pub struct Op {
    entry: Entry,
    pub inner: ops::Op,
    /// The backend that runs it, if `on` gave it one.
    #[pyo3(get)]
    backend: Option<Py<Backend>>,
}

fn texts<'a>(names: &'a [Bound<'_, PyAny>]) -> PyResult<Vec<&'a str>> {
    names.iter().map(|name| name.cast::<PyString>()?.to_str()).collect()
}

/// `None`, the one output, or a tuple.
#[inline]
fn pack<'py>(py: Python<'py>, outputs: &[Bound<'py, PyAny>]) -> PyResult<Bound<'py, PyAny>> {
    Ok(match outputs {
        [] => py.None().into_bound(py),
        [output] => output.clone(),
        _ => PyTuple::new(py, outputs)?.into_any(),
    })
}

impl Op {
    pub fn new(inner: ops::Op, backend: Option<Py<Backend>>) -> Self {
        Self { entry: Entry::of::<Self>(), inner, backend }
    }

    /// The op, unless it is tied to a backend.
    pub fn unplaced(&self) -> Option<ops::Op> {
        self.backend.is_none().then(|| self.inner.clone())
    }

    fn invocation<'a>(&'a self, values: &'a [Value], names: &[&'a str]) -> Invocation<'a> {
        // SAFETY: as for `Writable`. The op writes only what its schema says.
        let arg = |value| unsafe { Arg::writable(value) };
        let (positional, named) = values.split_at(values.len() - names.len());
        let call = positional.iter().fold(self.inner.invoke(), |call, value| call.arg(arg(value)));
        let call = names.iter().zip(named).fold(call, |call, (name, v)| call.named(name, arg(v)));
        match &self.backend {
            Some(backend) => call.on(&backend.get().0),
            None => call,
        }
    }

    /// The input or output that the argument at `at` is for. The last of `count` have `names`.
    fn param(&self, at: usize, count: usize, names: &[Bound<'_, PyAny>]) -> Option<&schema::Param> {
        let params = self.inner.schema().params();
        let Some(named) = (at + names.len()).checked_sub(count) else { return params.get(at) };
        let name = names[named].cast::<PyString>().ok()?.to_str().ok()?;
        params.iter().find(|param| param.name == name)
    }

    #[inline(always)]
    fn convert<'py>(
        &self,
        converter: &mut Converter<'py>,
        args: &[Bound<'py, PyAny>],
        names: &[Bound<'py, PyAny>],
        values: &mut Values<'py>,
    ) -> PyResult<()> {
        let is_tensor =
            |at| self.param(at, args.len(), names).is_some_and(|it| it.tensor().is_some());
        converter.arguments(args, values, is_tensor)
    }

    fn params(&self, range: std::ops::Range<usize>) -> Vec<Param> {
        range.map(|at| Param::new(self.inner.clone(), at)).collect()
    }
}

impl Vectorcall for Op {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    #[inline(always)]
    fn call<'py>(
        &self,
        py: Python<'py>,
        args: &[Bound<'py, PyAny>],
        names: &[Bound<'py, PyAny>],
    ) -> PyResult<Bound<'py, PyAny>> {
        let (mut converter, mut values) = (Converter::new(py), Values::new(py));
        self.convert(&mut converter, args, names, &mut values)?;
        let access = |at| {
            Access::of(self.param(at, args.len(), names).is_some_and(schema::Param::is_written))
        };
        let (schema, release_gil) = (self.inner.schema(), self.entry.releases_gil());
        if names.is_empty() && self.backend.is_none() && args.len() == schema.params().len() {
            let (inputs, outputs) = values.split_at(schema.inputs().len());
            if !outputs.iter().any(Value::is_none) {
                let call = || self.inner.call_into(Writable(inputs), Writable(outputs));
                converter.call(release_gil, access, call)?;
                return pack(py, &args[inputs.len()..]);
            }
        }
        let names = texts(names)?;
        let values = &*values;
        let outputs =
            converter.call(release_gil, access, || self.invocation(values, &names).outputs())?;
        let outputs = outputs.iter().map(|output| converter.result(output, args, values));
        pack(py, &outputs.collect::<PyResult<smallvec::SmallVec<[_; 4]>>>()?)
    }
}

callable_methods!(Op);

#[pymethods]
impl Op {
    /// Checks a call and describes its outputs. `(shape, dtype, device)` may be any tensor.
    #[pyo3(signature = (*args, **kwargs))]
    fn infer<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Vec<(Bound<'py, PyTuple>, DType, Device)>> {
        let py = args.py();
        let (mut converter, mut values) = (Converter::new(py), Values::new(py));
        let (names, named): (Vec<_>, Vec<_>) = kwargs.into_iter().flatten().unzip();
        self.convert(&mut converter, &[args.as_slice(), &named].concat(), &names, &mut values)?;
        let (values, names) = (&*values, texts(&names)?);
        let outputs =
            native(py, self.entry.releases_gil(), || self.invocation(values, &names).infer())?;
        let describe = |output: ops::TensorMeta| {
            Ok((PyTuple::new(py, output.shape)?, DType(output.dtype), Device(output.device)))
        };
        outputs.into_iter().map(describe).collect()
    }

    /// The outputs' sizes, such as `2 * batch`, from sizes that are numbers or symbols.
    fn infer_symbolic(&self, inputs: BTreeMap<String, Vec<String>>) -> PyResult<Vec<Vec<String>>> {
        let sizes: Vec<Vec<&str>> =
            inputs.values().map(|sizes| sizes.iter().map(String::as_str).collect()).collect();
        let inputs: Vec<_> = inputs.keys().zip(&sizes).map(|(k, v)| (&**k, &**v)).collect();
        let shapes = self.inner.schema().infer_symbolic(&inputs).raise()?;
        Ok(shapes.iter().map(|shape| shape.iter().map(ToString::to_string).collect()).collect())
    }

    /// The same op, run by a backend.
    fn on<'py>(&self, backend: Bound<'py, Backend>) -> PyResult<Bound<'py, Self>> {
        let py = backend.py();
        let placed = Self::new(self.inner.clone(), Some(backend.unbind()));
        placed.entry.release_gil(self.entry.releases_gil());
        placed.into_object(py)
    }

    /// `plugin.op`.
    #[getter]
    fn name(&self) -> &str {
        self.inner.name()
    }

    /// Its plugin's name.
    #[getter]
    fn plugin(&self) -> &str {
        self.inner.plugin()
    }

    /// Its plugin's version.
    #[getter]
    fn version(&self) -> &str {
        self.inner.version()
    }

    /// What its plugin says of it.
    #[getter]
    fn doc(&self) -> &str {
        &self.inner.declaration().doc
    }

    /// What it takes and gives, in one line.
    #[getter]
    fn schema(&self) -> String {
        self.inner.schema().to_string()
    }

    /// The tensors and parameters that it takes.
    #[getter]
    fn inputs(&self) -> Vec<Param> {
        self.params(0..self.inner.schema().inputs().len())
    }

    /// The tensors that it gives.
    #[getter]
    fn outputs(&self) -> Vec<Param> {
        self.params(self.inner.schema().inputs().len()..self.inner.schema().params().len())
    }

    /// Where its kernels apply, such as `cpu:float32:avx2`.
    #[getter]
    fn targets(&self) -> Vec<String> {
        self.inner.targets().map(|target| target.to_string()).collect()
    }

    /// The op that computes its gradients.
    #[getter]
    fn backward<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, Self>>> {
        self.inner.backward().raise()?.map(|op| shared_op(py, op)).transpose()
    }

    /// Whether a function, which needs real sizes, describes its outputs.
    #[getter]
    fn has_infer(&self) -> bool {
        self.inner.declaration().infer.is_some()
    }

    #[getter]
    fn __name__(&self) -> &str {
        self.inner.schema().name()
    }

    #[getter]
    fn __doc__(&self) -> String {
        format!("{}\n\n{}", self.doc(), self.schema()).trim().to_owned()
    }

    #[getter]
    fn __signature__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("opdock._signatures")?.call_method1("of_op", (this,))
    }

    fn __repr__(&self) -> String {
        let place =
            self.backend.as_ref().map(|backend| format!(" on {}", backend.get().0.device()));
        format!("<opdock.Op {:?}{}>", self.inner, place.unwrap_or_default())
    }
}
