//! Outputs from PyTorch's own allocator. One over foreign storage can be neither resized nor put
//! in one of PyTorch's CUDA graphs.

use super::can_hold;
use crate::arrays::order::is_cuda;
use crate::convert::{Converter, Values};
use crate::errors::Raise;
use crate::op::{Op, own_names};
use opdock::Tensor;
use opdock::ops::TensorMeta;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

/// `None` if PyTorch has no such tensor. It is cleared if opdock's own allocator would clear it.
fn new_output<'py>(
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

impl Op {
    /// Adds a tensor of PyTorch's for each of these outputs that the call has none for. `position`
    /// gives the place of an input or output among arguments that have no names.
    pub fn add_torch_outputs<'py>(
        &self,
        described: Vec<Option<TensorMeta>>,
        position: impl Fn(usize) -> usize,
        converter: &mut Converter<'py>,
        (args, names): (&mut Vec<Bound<'py, PyAny>>, &mut Vec<Bound<'py, PyAny>>),
        values: &mut Values<'py>,
    ) -> PyResult<()> {
        let (py, schema, unnamed) = (converter.py(), self.inner.schema(), args.len() - names.len());
        for (index, (param, like)) in schema.outputs().iter().zip(described).enumerate() {
            let by_name = own_names(schema, names)?
                .iter()
                .position(|it| *it == param.name)
                .map(|at| unnamed + at);
            let given = by_name
                .or(Some(position(schema.inputs().len() + index)).filter(|at| *at < unnamed));
            let like = like.filter(|_| given.is_none_or(|at| values[at].as_tensor().is_none()));
            let made = like.map(|like| new_output(py, &like, self.backend.is_some()));
            let Some(output) = made.transpose()?.flatten() else { continue };
            converter.put(given.unwrap_or(args.len()), &output, values)?;
            match given {
                Some(at) => args[at] = output,
                None => {
                    args.push(output);
                    names.push(PyString::new(py, &param.name).into_any());
                }
            }
        }
        Ok(())
    }
}
