//! `opdock.Stream`, `opdock.Event`, `opdock.Transfer` and `opdock.Graph`.

use crate::errors::Raise;
use crate::tensor::Tensor;
use opdock::backends;
use opdock::internal::lock;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use std::cell::RefCell;
use std::sync::{Arc, Mutex};

/// A queue of work on a device. `with stream:` makes it this thread's current one.
#[pyclass(frozen, module = "opdock")]
pub struct Stream(pub Arc<backends::Stream>);

thread_local! {
    /// Innermost last. Each scope ends before its stream is dropped.
    static ENTERED: RefCell<Vec<(backends::Scope, Arc<backends::Stream>)>> = const { RefCell::new(Vec::new()) };
}

#[pymethods]
impl Stream {
    /// The driver's own handle, such as a `CUstream`.
    #[getter]
    fn handle(&self) -> usize {
        self.0.as_raw().addr()
    }

    /// Waits for the work on it.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.synchronize()).raise()
    }

    /// Calls a function with this stream current, while the outer stream goes on. Gives its result,
    /// and the event at the end of its work.
    fn spawn(&self, py: Python<'_>, function: Py<PyAny>) -> PyResult<(Py<PyAny>, Event)> {
        let spawn = || self.0.spawn(|| call(&function));
        py.detach(spawn).map(|(result, event)| (result, Event(event))).raise()
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let stream = &this.get().0;
        let enter = || {
            // SAFETY: the list keeps the stream, and `__exit__` ends only the innermost scope.
            unsafe { stream.enter() }
                .map(|scope| ENTERED.with_borrow_mut(|all| all.push((scope, stream.clone()))))
        };
        this.py().detach(enter).raise().map(|()| this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyAny>) -> PyResult<()> {
        let leave = || {
            let innermost =
                ENTERED.with_borrow_mut(|all| all.pop_if(|(_, it)| Arc::ptr_eq(it, &self.0)));
            innermost.map(|(scope, _stream)| scope.leave())
        };
        let rule =
            "a thread must leave its streams in the reverse of the order in which it entered them";
        py.detach(leave).ok_or_else(|| PyRuntimeError::new_err(rule))?.raise()
    }
}

/// Calls a function from native code. Its exception comes back as itself.
pub fn call(function: &Py<PyAny>) -> opdock::Result<Py<PyAny>> {
    Python::attach(|py| function.call0(py).map_err(|error| crate::errors::to_error(py, error)))
}

/// A point in a stream's work.
#[pyclass(frozen, module = "opdock")]
pub struct Event(pub backends::Event);

#[pymethods]
impl Event {
    /// Makes later work on the current stream wait for it.
    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.wait()).raise()
    }

    /// Makes this thread wait for it.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.synchronize()).raise()
    }

    /// Whether the work before it has finished. Raises `RuntimeError` if it is in a graph.
    fn is_done(&self, py: Python<'_>) -> PyResult<bool> {
        py.detach(|| self.0.is_done()).raise()
    }
}

/// A copy to main memory that is under way.
#[pyclass(frozen, module = "opdock")]
pub struct Transfer(pub Mutex<Option<backends::Transfer>>);

#[pymethods]
impl Transfer {
    /// Whether `finish` would return at once.
    fn is_done(&self, py: Python<'_>) -> PyResult<bool> {
        py.detach(|| lock(&self.0).as_ref().map_or(Ok(true), |it| it.event().is_done())).raise()
    }

    /// Waits for the copy, and gives the tensor. A second call raises `RuntimeError`.
    fn finish(&self, py: Python<'_>) -> PyResult<Tensor> {
        let finished = py.detach(|| lock(&self.0).take().map(backends::Transfer::finish));
        finished
            .ok_or_else(|| PyRuntimeError::new_err("the transfer has finished already"))?
            .map(Tensor::from)
            .raise()
    }
}

/// What `Backend.capture` has recorded.
#[pyclass(frozen, module = "opdock")]
pub struct Graph(pub backends::Graph);

#[pymethods]
impl Graph {
    /// Queues the work on the current stream.
    fn replay(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.replay()).raise()
    }
}
