//! Outputs from PyTorch's own allocator. One over foreign storage can be neither resized nor put
//! in one of PyTorch's CUDA graphs.

use super::can_hold;
use crate::arrays::order::is_cuda;
use crate::errors::Raise;
use opdock::Tensor;
use opdock::ops::TensorMeta;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// `None` if PyTorch has no such tensor. It is cleared if opdock's own allocator would clear it.
pub fn new_output<'py>(
    py: Python<'py>,
    like: &TensorMeta,
    is_on_backend: bool,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let TensorMeta { shape, dtype, device, .. } = like;
    if !(device.is_cpu() || is_cuda(*device))
        || !can_hold(&Tensor::without_data(shape, None, *dtype, *device).raise()?)
    {
        return Ok(None);
    }
    let (torch, options) = (py.import("torch")?, PyDict::new(py));
    let Some(dtype) = torch.getattr_opt(dtype.to_string())? else { return Ok(None) };
    options.set_item("dtype", dtype)?;
    options
        .set_item("device", if device.is_cpu() { "cpu".to_owned() } else { device.to_string() })?;
    let maker = if device.is_cpu() || is_on_backend { "zeros" } else { "empty" };
    // If there is no room, opdock's own allocator will say so in its usual way.
    Ok(torch.call_method(maker, (shape,), Some(&options)).ok())
}
