//! What `opdock.torch`, `opdock.jax` and `opdock.onnx` need of the adapters.

use crate::errors::{Raise, to_error, to_exception};
use crate::interpreter::{Held, call_python, with_gil};
use crate::op::Op;
use opdock::{Error, error, ops};
use opdock_torch::TorchSchema;
use pyo3::exceptions::PyBaseException;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::path::PathBuf;

thread_local! {
    /// The message and the exception of this thread's last operator that failed.
    static LAST_FAILURE: RefCell<Option<(String, Py<PyBaseException>)>> = const { RefCell::new(None) };
}

/// A Python callable that gives an operator's op.
struct Current(Held);

impl opdock_torch::Owner for Current {
    fn op(&self) -> opdock::Result<ops::Op> {
        let ask = |py: Python<'_>| {
            let op = call_python(&self.0.bind(py), &PyTuple::empty(py));
            op.and_then(|op| Ok(op.cast::<Op>()?.get().inner.clone()))
                .map_err(|it| to_error(py, it))
        };
        with_gil(ask).unwrap_or_else(|| Err(error!(RuntimeError, "Python has ended")))
    }

    fn failed(&self, error: &Error) {
        // `interrupts` raises this one itself, even if nothing calls `torch_exception`.
        if error.kind() == "KeyboardInterrupt" {
            return;
        }
        with_gil(|py| {
            let exception = to_exception(py, error).into_value(py);
            drop(LAST_FAILURE.replace(Some((error.message().into_owned(), exception))));
        });
    }
}

/// `path` is that of PyTorch's extension module.
#[pyfunction]
pub fn torch_connect(py: Python<'_>, path: PathBuf) -> PyResult<()> {
    // SAFETY: `opdock.torch` passes `torch._C.__file__`, which is one of PyTorch's libraries.
    py.detach(|| unsafe { opdock_torch::connect(&path) }).raise()
}

/// The op's schema as PyTorch writes it. Raises `TypeError` if it cannot.
#[pyfunction]
pub fn torch_schema(op: &Op, names: Vec<String>) -> PyResult<String> {
    TorchSchema::of(op.inner.schema()).and_then(|signature| signature.text(&names)).raise()
}

#[pyfunction]
pub fn torch_check_room(more: usize) -> PyResult<()> {
    opdock_torch::check_room(more).raise()
}

/// Makes an operator run whatever `current` gives, which must have the schema of `op`.
#[pyfunction]
pub fn torch_implement(
    namespace: &str,
    name: &str,
    op: &Op,
    current: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let signature = TorchSchema::of(op.inner.schema()).raise()?;
    // SAFETY: `opdock.torch` defines the operator by `torch_schema` of the same op.
    unsafe { opdock_torch::implement(namespace, name, signature, Current(Held::new(current))) }
        .raise()
}

/// The original exception of the operator that just failed, if PyTorch's `text` has its message.
#[pyfunction]
pub fn torch_exception(text: &str) -> Option<Py<PyBaseException>> {
    LAST_FAILURE.take().filter(|(message, _)| text.contains(message)).map(|(_, it)| it)
}

/// What JAX's functions for registering take: each platform's handler, and the state's type.
#[pyfunction]
pub fn xla_capsules(py: Python<'_>) -> PyResult<BTreeMap<&str, Bound<'_, PyAny>>> {
    let pointers: [(&str, *mut c_void); 4] = [
        ("cpu", opdock_xla::CPU as *mut c_void),
        ("CUDA", opdock_xla::CUDA as *mut c_void),
        ("type_id", opdock_xla::STATE_TYPE.as_ptr().cast()),
        ("type_info", (&raw const opdock_xla::STATE_INFO).cast_mut().cast()),
    ];
    // SAFETY: each pointer is static, so its capsule needs no destructor.
    let capsule = |it| unsafe {
        Bound::from_owned_ptr_or_err(py, pyo3::ffi::PyCapsule_New(it, std::ptr::null(), None))
    };
    pointers.into_iter().map(|(name, pointer)| Ok((name, capsule(pointer)?))).collect()
}

/// Why ONNX cannot express the op, if it cannot.
#[pyfunction]
pub fn onnx_refusal(op: &Op) -> Option<String> {
    opdock_onnxruntime::why_refused(op.inner.schema())
}

/// While `body` runs, ONNX Runtime gets these ops if it loads this file as a custom-op library.
#[pyfunction]
pub fn onnx_offering(ops: Vec<PyRef<'_, Op>>, body: &Bound<'_, PyAny>) -> PyResult<()> {
    let ops = ops.iter().map(|op| op.inner.clone()).collect();
    opdock_onnxruntime::offering(ops, || body.call0().map(drop))
}
