//! `opdock.Op`.

use crate::backend::Backend;
use crate::convert::{Converter, Values, native};
use crate::errors::Raise;
use crate::function::Writable;
use crate::param::Param;
use crate::tensor::{DType, Device};
use crate::torch::Access;
use crate::vectorcall::{CallSettings, Vectorcall, callable_methods, split_keywords};
use opdock::ops::{self, Invocation, schema};
use opdock::{Arg, Value};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use std::borrow::Cow;

// A doc comment would take the place of each instance's own `__doc__`.
#[pyclass(frozen, weakref, module = "opdock")]
pub struct Op {
    entry: CallSettings,
    pub inner: ops::Op,
    /// The backend that runs it, if `on` gave it one.
    #[pyo3(get)]
    pub backend: Option<Py<Backend>>,
}

/// What a schema calls the argument of this name. Python spells a keyword with `_` after it.
fn own_name<'a>(schema: &schema::Schema, name: &'a Bound<'_, PyAny>) -> PyResult<&'a str> {
    let name = name.cast::<PyString>()?.to_str()?;
    let keyword = name.strip_suffix('_').filter(|it| opdock_pack::is_python_keyword(it));
    Ok(keyword.filter(|_| schema.position(name).is_none()).unwrap_or(name))
}

pub fn own_names<'a>(
    schema: &schema::Schema,
    names: &'a [Bound<'_, PyAny>],
) -> PyResult<Vec<&'a str>> {
    names.iter().map(|name| own_name(schema, name)).collect()
}

/// `None`, the one output, or a tuple.
#[inline]
pub fn pack<'py>(py: Python<'py>, outputs: &[Bound<'py, PyAny>]) -> PyResult<Bound<'py, PyAny>> {
    Ok(match outputs {
        [] => py.None().into_bound(py),
        [output] => output.clone(),
        _ => PyTuple::new(py, outputs)?.into_any(),
    })
}

/// Passes `values`, the last of which have `names`.
#[inline]
pub fn pass<'a>(
    mut call: Invocation<'a>,
    values: &'a [Value],
    names: &[&'a str],
) -> Invocation<'a> {
    // SAFETY: the op writes only its outputs and `mut` inputs, and the Python program keeps other
    // threads away from those.
    let arg = |value| unsafe { Arg::writable(value) };
    let (positional, named) = values.split_at(values.len() - names.len());
    for value in positional {
        call = call.arg(arg(value));
    }
    for (name, value) in names.iter().zip(named) {
        call = call.named(name, arg(value));
    }
    call
}

/// An output's shape, dtype and device, unless the call leaves it out.
pub type Description<'py> = Option<(Bound<'py, PyTuple>, DType, Device)>;

pub fn describe(
    py: Python<'_>,
    outputs: Vec<Option<ops::TensorMeta>>,
) -> PyResult<Vec<Description<'_>>> {
    let describe = |output: ops::TensorMeta| {
        Ok((PyTuple::new(py, output.shape)?, DType(output.dtype), Device(output.device)))
    };
    outputs.into_iter().map(|output| output.map(describe).transpose()).collect()
}

impl Op {
    pub fn new(inner: ops::Op, backend: Option<Py<Backend>>) -> Self {
        Self { entry: CallSettings::of::<Self>(inner.declaration().isolated), inner, backend }
    }

    pub fn releases_gil(&self) -> bool {
        self.entry.releases_gil()
    }

    /// The call, on this op's backend if it has one.
    #[inline]
    pub fn placed<'a>(&'a self, call: Invocation<'a>) -> Invocation<'a> {
        match &self.backend {
            Some(backend) => call.on(&backend.get().0),
            None => call,
        }
    }

    #[inline]
    fn invocation<'a>(&'a self, values: &'a [Value], names: &[&'a str]) -> Invocation<'a> {
        self.placed(pass(self.inner.invoke(), values, names))
    }

    /// Finishes a call that needs no data.
    pub fn without_data<'py, T: Send>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
        finish: impl FnOnce(Invocation<'_>) -> opdock::Result<T> + Send,
    ) -> PyResult<T> {
        let (py, (args, names)) = (args.py(), split_keywords(args, kwargs));
        let (mut converter, mut values) = (Converter::new(py), Values::new(py));
        self.convert(&mut converter, &args, &names, &mut values)?;
        let (values, names) = (&*values, own_names(self.inner.schema(), &names)?);
        native(py, self.releases_gil(), || finish(self.invocation(values, &names)))
    }

    /// Another object, which releases the GIL if this one does.
    fn variant<'py>(
        &self,
        py: Python<'py>,
        inner: ops::Op,
        backend: Option<Py<Backend>>,
    ) -> PyResult<Bound<'py, Self>> {
        let variant = Self::new(inner, backend);
        variant.entry.release_gil(self.releases_gil());
        variant.into_object(py)
    }

    /// The input or output that the argument at `at` is for. The last of `count` have `names`.
    fn param(&self, at: usize, count: usize, names: &[Bound<'_, PyAny>]) -> Option<&schema::Param> {
        let params = self.inner.schema().params();
        let Some(named) = (at + names.len()).checked_sub(count) else { return params.get(at) };
        let name = own_name(self.inner.schema(), &names[named]).ok()?;
        params.iter().find(|param| param.name == name)
    }

    /// Whether an argument is written. The workspace, which has no `Param`, always is.
    #[inline]
    fn access(&self, at: usize, count: usize, names: &[Bound<'_, PyAny>]) -> Access {
        Access::of(self.param(at, count, names).is_none_or(schema::Param::is_written))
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
        range.map(|at| Param { op: self.inner.clone(), at }).collect()
    }
}

impl Vectorcall for Op {
    fn entry(&self) -> &CallSettings {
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
        let (schema, release_gil) = (self.inner.schema(), self.entry.releases_gil());
        if names.is_empty() && self.backend.is_none() && args.len() == schema.params().len() {
            let (inputs, outputs) = values.split_at(schema.inputs().len());
            if outputs.iter().all(|it| it.as_tensor().is_some()) && schema.bounds().is_empty() {
                let call = || self.inner.call_into(Writable(inputs), Writable(outputs));
                converter.call(release_gil, |at| self.access(at, args.len(), names), call)?;
                return pack(py, &args[inputs.len()..]);
            }
        }
        let (mut args, mut names) = (Cow::Borrowed(args), Cow::Borrowed(names));
        if converter.is_for_torch() && !schema.outputs().is_empty() && schema.bounds().is_empty() {
            let (given, texts) = (&*values, own_names(schema, &names)?);
            // An error is ignored here, as the call below raises it.
            if let Ok(described) =
                native(py, release_gil, || self.invocation(given, &texts).infer_each())
            {
                self.add_torch_outputs(
                    described,
                    |at| at,
                    &mut converter,
                    (args.to_mut(), names.to_mut()),
                    &mut values,
                )?;
            }
        }
        let (values, texts) = (&*values, own_names(schema, &names)?);
        let access = |at| self.access(at, args.len(), &names);
        let outputs =
            converter.call(release_gil, access, || self.invocation(values, &texts).outputs())?;
        let outputs = outputs.iter().map(|output| converter.result(output, &args, values));
        pack(py, &outputs.collect::<PyResult<smallvec::SmallVec<[_; 4]>>>()?)
    }
}

callable_methods!(Op);

#[pymethods]
impl Op {
    /// Checks a call and describes its outputs. `(shape, dtype, device)` can stand for any tensor.
    /// Raises `TypeError` or `ValueError` if the arguments do not fit the schema.
    #[pyo3(signature = (*args, **kwargs))]
    fn infer<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Vec<Description<'py>>> {
        describe(args.py(), self.without_data(args, kwargs, |call| call.infer_each())?)
    }

    /// The same op, run by a backend.
    fn on<'py>(&self, backend: Bound<'py, Backend>) -> PyResult<Bound<'py, Self>> {
        self.variant(backend.py(), self.inner.clone(), Some(backend.unbind()))
    }

    /// The same op, which refuses a call for which it would have to copy a tensor.
    fn without_copies<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Self>> {
        let backend = self.backend.as_ref().map(|it| it.clone_ref(py));
        self.variant(py, self.inner.without_copies(), backend)
    }

    /// Whether it copies the tensors that its kernels cannot take as they are.
    #[getter]
    fn may_copy(&self) -> bool {
        self.inner.may_copy()
    }

    /// Whether a compiler may drop and merge its calls.
    #[getter]
    fn is_pure(&self) -> bool {
        self.inner.is_pure()
    }

    /// Why its outputs cannot be described before its kernel has run, if they cannot.
    #[getter]
    fn why_outputs_are_unknown(&self) -> Option<String> {
        self.inner.declaration().check_outputs_are_known().err().map(|it| it.message().into())
    }

    /// The sizes that the data decides, each with the expression that bounds it.
    #[getter]
    fn bounds(&self) -> Vec<(&str, String)> {
        let (bounds, names) = (self.inner.schema().bounds(), self.inner.schema().dim_names());
        bounds.iter().map(|it| (&*names[it.slot], it.limit.to_string())).collect()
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

#[pymethods]
impl Backend {
    /// Whether the op has a kernel for the device.
    fn supports(&self, op: &Op) -> PyResult<bool> {
        self.0.supports(&op.inner).raise()
    }
}
