//! `opdock.ops`: the registered ops, by name.

use crate::errors::Raise;
use crate::op::Op;
use crate::vectorcall::Vectorcall;
use opdock::internal::{excerpt, listing};
use opdock::ops;
use pyo3::exceptions::PyAttributeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString};
use std::collections::BTreeSet;

static BY_NAME: PyOnceLock<Py<PyDict>> = PyOnceLock::new();

fn by_name(py: Python<'_>) -> &Bound<'_, PyDict> {
    BY_NAME.get_or_init(py, || PyDict::new(py).unbind()).bind(py)
}

fn known_op<'py>(py: Python<'py>, op: &ops::Op) -> PyResult<Option<Bound<'py, Op>>> {
    let known = by_name(py).get_item(op.name())?.and_then(|known| known.cast_into::<Op>().ok());
    Ok(known.filter(|known| known.get().inner.id() == op.id()))
}

/// The one Python object for the op that now has this name, so that its settings last.
pub fn shared_op(py: Python<'_>, op: ops::Op) -> PyResult<Bound<'_, Op>> {
    if let Some(known) = known_op(py, &op)? {
        return Ok(known);
    }
    let object = Op::new(op, None).into_object(py)?;
    by_name(py).set_item(object.get().inner.name(), &object)?;
    Ok(object)
}

/// Like [`shared_op`], for an op whose build may have been replaced, so it is never cached by name.
pub fn op_of_any_build(py: Python<'_>, op: ops::Op) -> PyResult<Bound<'_, Op>> {
    known_op(py, &op)?.map_or_else(|| Op::new(op, None).into_object(py), Ok)
}

/// The op named `plugin.op`. Raises `LookupError` if there is none.
#[pyfunction]
pub fn get_op<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, Op>> {
    shared_op(py, ops::get(name).raise()?)
}

/// The name of every op.
#[pyfunction]
pub fn list_ops() -> PyResult<Vec<String>> {
    Ok(ops::list().raise()?.iter().map(|op| op.name().to_owned()).collect())
}

/// The name of one of a plugin's ops. Only those that a library registers itself need a search.
fn any_op_of(plugin: &str) -> PyResult<Option<String>> {
    let ops = match opdock::plugins::find(plugin).and_then(|plugin| plugin.ops().ok()) {
        Some(own) if !own.is_empty() => own,
        _ => ops::list().raise()?,
    };
    Ok(ops.iter().find(|op| op.plugin() == plugin).map(|op| op.name().to_owned()))
}

/// The ops that are installed now, as `opdock.ops.plugin.op`.
#[pyclass(frozen, module = "opdock")]
pub struct Namespace {
    /// Empty, or a plugin's name and a dot.
    prefix: String,
    /// The plugins that have been asked for, each with the name of an op that it had.
    plugins: Py<PyDict>,
}

impl Namespace {
    pub fn root(py: Python<'_>) -> Self {
        Self { prefix: String::new(), plugins: PyDict::new(py).unbind() }
    }

    fn plugin<'py>(&self, name: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
        let (py, plugins) = (name.py(), self.plugins.bind(name.py()));
        if let Some(known) = plugins.get_item(name)?
            && ops::find(known.get_item(1)?.cast::<PyString>()?.to_str()?).is_some()
        {
            return known.get_item(0);
        }
        let prefix = format!("{name}.");
        let Some(op) = any_op_of(name.to_str()?)? else {
            let (name, others) = (excerpt(name), listing(self.__dir__()?));
            let message = format!("no plugin `{name}` has ops; those that do are: {others}");
            return Err(PyAttributeError::new_err(message));
        };
        let plugin = Bound::new(py, Self { prefix, ..Self::root(py) })?;
        plugins.set_item(name, (&plugin, op))?;
        Ok(plugin.into_any())
    }
}

#[pymethods]
impl Namespace {
    /// Unlike `__getattr__`, this does not start with a failed lookup.
    fn __getattribute__<'py>(
        this: &Bound<'py, Self>,
        name: &Bound<'py, PyString>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, text) = (this.py(), name.to_str()?);
        if text.starts_with("__") {
            // SAFETY: both objects are alive, and the result is a new reference.
            return unsafe {
                let found = ffi::PyObject_GenericGetAttr(this.as_ptr(), name.as_ptr());
                Bound::from_owned_ptr_or_err(py, found)
            };
        } else if this.get().prefix.is_empty() {
            return this.get().plugin(name);
        }
        let op = ops::get(&[&this.get().prefix, text].concat()).raise_as_attribute()?;
        Ok(shared_op(py, op)?.into_any())
    }

    /// PyO3 comes here after a failure, and would otherwise give an error that explains nothing.
    fn __getattr__<'py>(
        this: &Bound<'py, Self>,
        name: &Bound<'py, PyString>,
    ) -> PyResult<Bound<'py, PyAny>> {
        Self::__getattribute__(this, name)
    }

    fn __dir__(&self) -> PyResult<BTreeSet<String>> {
        let child =
            |op: &String| Some(op.strip_prefix(&self.prefix)?.split('.').next()?.to_owned());
        Ok(list_ops()?.iter().filter_map(child).collect())
    }

    fn __repr__(&self) -> PyResult<String> {
        let path = format!("opdock.ops.{}", self.prefix);
        Ok(format!("<{}: {}>", path.trim_end_matches('.'), listing(self.__dir__()?)))
    }
}

#[pymethods]
impl Op {
    /// The op that computes its gradients.
    #[getter]
    fn backward<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, Self>>> {
        self.inner.backward().raise()?.map(|op| shared_op(py, op)).transpose()
    }
}
