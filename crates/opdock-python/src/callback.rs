//! Python callables as functions that any thread may call.

use crate::convert::Converter;
use crate::errors::to_error;
use crate::interpreter::{Held, call_python, with_gil};
use opdock::{Call, Callable, Function, Result, Tensor, TensorViewMut, Value, fail};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};

struct Callback(Held);

pub fn wrap(callable: &Bound<'_, PyAny>) -> Function {
    Function::from_callable(Callback(Held::new(callable)))
}

pub fn is_callback(function: &Function) -> bool {
    function.callable::<Callback>().is_some()
}

/// The callable that a function was made from, if it was.
pub fn original<'py>(py: Python<'py>, function: &Function) -> Option<Bound<'py, PyAny>> {
    Some(function.callable::<Callback>()?.0.bind(py))
}

/// Shows the garbage collector a function's callable, unless native code has the function too.
pub fn traverse(function: &Function, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
    let callback = function.callable::<Callback>().filter(|_| function.as_object().is_unique());
    callback.map_or(Ok(()), |callback| callback.0.traverse(visit))
}

/// An argument in a form that Python may keep, and may write only if the caller allows that.
fn keepable(call: Call<'_>, at: usize) -> Result<Value> {
    let tensor = match (call[at].downcast_ref::<Tensor>(), call[at].as_tensor()) {
        (Some(tensor), _) if call.may_write(at) => tensor.clone(),
        // SAFETY: this is the tensor's own layout.
        (Some(tensor), _) => unsafe { tensor.with_layout(tensor) },
        (None, Some(view)) => view.to_contiguous()?,
        (None, None) => return Ok(call[at].clone()),
    };
    Ok(if call.may_write(at) { tensor } else { tensor.into_read_only() }.into())
}

/// Brings what Python wrote to the copy of a borrowed tensor back to the caller.
fn write_back(given: &Value, copy: &Value) -> Result<()> {
    let (None, Some(view), Some(copy)) =
        (given.as_object(), given.as_tensor(), copy.downcast_ref::<Tensor>())
    else {
        return Ok(());
    };
    if copy.is_read_only() || view.to_contiguous()?.as_bytes()? == copy.as_bytes()? {
        return Ok(());
    }
    // SAFETY: the copy is writable only if the caller lets this argument be written.
    unsafe { TensorViewMut::from_ref(view) }?.copy_from(copy)
}

impl Callback {
    fn run(&self, py: Python<'_>, args: &[Value]) -> PyResult<Value> {
        let mut converter = Converter::new(py);
        let args = args.iter().map(|arg| converter.object(arg)).collect::<PyResult<Vec<_>>>()?;
        converter.operand(&call_python(&self.0.bind(py), &PyTuple::new(py, args)?)?)
    }
}

impl Callable for Callback {
    fn call(&self, call: Call<'_>) -> Result<Value> {
        let args = (0..call.len()).map(|at| keepable(call, at)).collect::<Result<Vec<_>>>()?;
        let run = |py: Python<'_>| self.run(py, &args).map_err(|error| to_error(py, error));
        let Some(result) = with_gil(run) else {
            fail!(RuntimeError, "a Python callback was called after the interpreter ended");
        };
        call.iter().zip(&args).try_for_each(|(given, copy)| write_back(given, copy))?;
        result
    }
}
