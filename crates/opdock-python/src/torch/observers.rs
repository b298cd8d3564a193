//! What in PyTorch follows each operation, and so would be deceived by one that it cannot see.

use super::Item;
use pyo3::exceptions::PyRuntimeError;
use pyo3::intern;
use pyo3::prelude::*;

static IS_TRACING: Item = Item::new("torch.jit", "is_tracing");
static HAS_TORCH_FUNCTION: Item = Item::new("torch.overrides", "has_torch_function");
static PROXY_MODE: Item = Item::new("torch.fx.experimental.proxy_tensor", "get_proxy_mode");
static IS_GRAD_ENABLED: Item = Item::new("torch", "is_grad_enabled");
static FORWARD_AD: Item = Item::new("torch.autograd", "forward_ad");
static INCREMENT_VERSION: Item = Item::new("torch.autograd.graph", "increment_version");
// PyTorch has no public way to ask these two, nor `_current_level` and `_use_count` below.
static DISPATCH_MODES: Item = Item::new("torch._C", "_len_torch_dispatch_stack");
static STORAGE_USERS: Item = Item::new("torch._C", "_storage_Use_Count");

#[cold]
pub fn unseen_by(observer: &str) -> PyErr {
    PyRuntimeError::new_err(format!(
        "{observer} cannot see a direct call: call an op through `opdock.torch.register`"
    ))
}

/// Fails if this thread's operations are being recorded. `array` is any tensor of the call.
#[inline]
pub fn check_untraced(array: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = array.py();
    if IS_TRACING.ask(py)? {
        return Err(unseen_by("`torch.jit.trace`"));
    }
    // A trace that runs before dispatch is not among the dispatch modes.
    let traces_before_dispatch = || -> PyResult<bool> {
        Ok(HAS_TORCH_FUNCTION.get(py)?.call1(((array,),))?.is_truthy()?
            && crate::arrays::imported(py, PROXY_MODE.0).is_some()
            && !PROXY_MODE.get(py)?.call0()?.is_none())
    };
    if DISPATCH_MODES.ask(py)? || traces_before_dispatch()? {
        return Err(unseen_by("a dispatch mode, such as that of `make_fx` or `torch.export`,"));
    }
    Ok(())
}

/// Whether tensors may have tangents now.
#[inline]
pub fn is_in_forward_mode(py: Python<'_>) -> PyResult<bool> {
    Ok(FORWARD_AD.get(py)?.getattr(intern!(py, "_current_level"))?.extract::<i64>()? >= 0)
}

/// Fails if autograd expects a gradient of whatever is computed from the tensor.
#[inline]
pub fn check_no_gradient(array: &Bound<'_, PyAny>, forward_mode: bool) -> PyResult<()> {
    let py = array.py();
    if array.getattr(intern!(py, "requires_grad"))?.is_truthy()? && IS_GRAD_ENABLED.ask(py)? {
        return Err(PyRuntimeError::new_err(
            "the tensor requires a gradient, which a direct call would drop: call an op through \
             `opdock.torch.register`, or use `torch.no_grad()` or `detach()` if none is wanted",
        ));
    }
    let unpack = || FORWARD_AD.get(py)?.call_method1("unpack_dual", (array,));
    if forward_mode && !unpack()?.getattr("tangent")?.is_none() {
        return Err(PyRuntimeError::new_err(
            "the tensor has a tangent, which the call would drop; `opdock.torch.register` serves \
             only reverse mode, so make the call in a `torch.autograd.Function` that has a `jvp`",
        ));
    }
    Ok(())
}

/// Makes a backward pass fail if it needs what the tensor held until now.
#[inline]
pub fn report_write(array: &Bound<'_, PyAny>) -> PyResult<()> {
    INCREMENT_VERSION.get(array.py())?.call1((array,)).map(drop)
}

/// Whether autograd may have saved the tensor, or another one over its storage.
pub fn may_be_saved(array: &Bound<'_, PyAny>, storage: &Bound<'_, PyAny>) -> PyResult<bool> {
    if array.call_method0("is_inference")?.is_truthy()? {
        return Ok(false);
    }
    let of_tensor: usize = array.call_method0("_use_count")?.extract()?;
    let of_storage = STORAGE_USERS.get(array.py())?.call1((storage.getattr("_cdata")?,))?;
    // Each has its Python object, and the storage has the tensor.
    Ok(of_tensor > 1 || of_storage.extract::<usize>()? > 2)
}
