//! Copies, casts and fills.

use super::elements::{self, with_wide};
use super::making::{self, Options};
use super::views::{self, broadcast};
use crate::stand_in::array::Array;
use crate::stand_in::constants::MemoryFormat;
use crate::stand_in::cuda::backend;
use opdock_core::{DType, Device, Result, TensorViewMut, ensure, error};

/// Itself if it has the dtype, and otherwise a packed copy.
pub(crate) fn cast(tensor: &Array, dtype: DType) -> Result<Array> {
    if tensor.dtype() == dtype {
        return Ok(tensor.clone());
    }
    with_wide!(tensor.dtype(), T => elements::write(elements::read::<T>(tensor)?, dtype, tensor.shape(), tensor.device()))
}

pub(crate) fn assign(target: &Array, source: &Array) -> Result<()> {
    ensure!(!target.overlaps_itself(), ValueError, "the elements of the target overlap each other");
    target.write(&broadcast(&cast(source, target.dtype())?, target.shape())?)
}

/// Puts a result in the tensor that the caller has given for it, which is never resized.
pub(super) fn deliver(result: Array, out: Array) -> Result<Array> {
    let fits = (result.dtype(), result.shape(), result.device())
        == (out.dtype(), out.shape(), out.device());
    ensure!(fits, ValueError, "the result is {:?}, but `out` is {:?}", &*result, &*out);
    assign(&out, &result).map(|()| out)
}

pub(crate) fn fill(tensor: Array, value: f64) -> Result<Array> {
    if value.to_bits() == 0 {
        return zero_(tensor);
    }
    let one = elements::scalar(value, tensor.dtype())?.packed_on(tensor.device())?;
    tensor.write(&broadcast(&one, tensor.shape())?).map(|()| tensor)
}

pub(crate) fn zero_(tensor: Array) -> Result<Array> {
    let (dtype, device) = (tensor.dtype(), tensor.device());
    if !device.is_cpu() {
        // The zeros are made on the device, with no upload, so that a CUDA graph can capture this.
        let backend = backend(device)?;
        let zeros = backend.queued_zeros(dtype, tensor.shape())?;
        // SAFETY: the extension asks for this write, and the zeros are new.
        backend.copy(&zeros, &mut unsafe { TensorViewMut::from_ref(&tensor) }?)?;
    } else if !tensor.is_contiguous() {
        let zero = Array::computed(dtype, &[], Device::CPU, |_| Ok(()))?;
        tensor.write(&broadcast(&zero, tensor.shape())?)?;
    } else if !tensor.is_empty() {
        // SAFETY: the extension asks for this write, and a packed tensor has that many bytes.
        unsafe { tensor.data_ptr().write_bytes(0, tensor.byte_len()) };
    }
    Ok(tensor)
}

pub(super) fn to(
    tensor: Array,
    options: Options,
    _may_return_early: bool,
    must_copy: bool,
    format: Option<MemoryFormat>,
) -> Result<Array> {
    let is_laid_out = match format {
        None | Some(MemoryFormat::Preserve) => true,
        Some(format) => making::is_laid_out(&tensor, &making::strides_for(tensor.shape(), format)?),
    };
    let is_same = options.dtype.is_none_or(|it| it == tensor.dtype())
        && options.device.is_none_or(|it| it == tensor.device());
    if is_same && is_laid_out && !must_copy {
        return Ok(tensor);
    }
    let copy = making::empty_like(tensor.clone(), options, format)?;
    assign(&copy, &tensor).map(|()| copy)
}

pub(crate) fn clone(tensor: Array, format: Option<MemoryFormat>) -> Result<Array> {
    to(tensor, Options::default(), false, true, format)
}

pub(super) fn contiguous(tensor: Array, format: MemoryFormat) -> Result<Array> {
    match format {
        MemoryFormat::ChannelsLast(_) => to(tensor, Options::default(), false, false, Some(format)),
        _ => tensor.packed_on(tensor.device()),
    }
}

/// A result with its axes in the order that a tensor has in memory, as PyTorch's would be.
pub(super) fn laid_out_like(result: Array, like: &Array) -> Result<Array> {
    if like.is_contiguous() || like.shape() != result.shape() {
        return Ok(result);
    }
    let options =
        Options { dtype: Some(result.dtype()), device: Some(result.device()), is_pinned: false };
    deliver(result, making::empty_like(like.clone(), options, None)?)
}

pub(super) fn cat(tensors: Vec<Array>, axis: i64) -> Result<Array> {
    let first = tensors
        .first()
        .filter(|it| it.rank() > 0)
        .ok_or_else(|| error!(ValueError, "there is no axis to join along"))?;
    let axis = first.axis(axis)?;
    let fits = |it: &Array| {
        (it.dtype(), it.device()) == (first.dtype(), first.device())
            && it.shape().get(..axis) == first.shape().get(..axis)
            && it.shape().get(axis + 1..) == first.shape().get(axis + 1..)
    };
    if let Some(unlike) = tensors.iter().find(|it| !fits(it)) {
        return Err(error!(ValueError, "cannot join {:?} and {:?}", &**first, &**unlike));
    }
    let (mut shape, mut start) = (first.layout().0, 0);
    shape[axis] = tensors.iter().fold(0, |sum, it| sum.saturating_add(it.shape()[axis]));
    let whole = Array::packed(first.dtype(), &shape, first.device())?;
    for tensor in &tensors {
        views::part(&whole, axis, start, tensor.shape()[axis], 1)?.write(tensor)?;
        start += tensor.shape()[axis];
    }
    Ok(whole)
}
