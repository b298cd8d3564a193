//! One call, as if nothing had a gradient.

use crate::argument::{Argument, Kind};
use crate::locks::with_locks;
use crate::storage::{self, Elements};
use candle_core::{CpuStorage, Shape, Tensor};
use opdock::ops::Op;
use opdock::{Context, Device, Result, Value, ensure, error};
use opdock_adapter::{Frame, Memory};
use smallvec::SmallVec;

/// Each with its position in the schema.
pub(crate) type Arguments<'a> = SmallVec<[(usize, Argument<'a>); 4]>;
pub(crate) type Outputs<T> = SmallVec<[Option<T>; 2]>;

#[inline]
pub(crate) fn run(
    op: &Op,
    arguments: &[(usize, Argument<'_>)],
) -> Result<Outputs<(CpuStorage, Shape)>> {
    let params = op.schema().params();
    let tensors = arguments
        .iter()
        .flat_map(|(at, it)| it.tensors().iter().map(|it| (it, params[*at].is_written())));
    let mut outputs: Outputs<_> = op.schema().outputs().iter().map(|_| None).collect();
    with_locks(tensors, &mut |held| {
        let (mut held, mut frame) = (held.iter(), Frame::default());
        for (at, Argument(argument)) in arguments {
            // SAFETY: it goes into the frame, which ends while the storage is held.
            let mut lend = |tensor| unsafe { lend(tensor, held.next().copied().flatten()) };
            let value = match argument {
                Kind::One(tensor) => lend(*tensor),
                Kind::Many(tensors) => {
                    tensors.iter().map(lend).collect::<Result<Vec<_>>>().map(Value::from)
                }
                // A frame may write its tensors, and would take these away from their owner.
                Kind::Plain(value) => match value.tensors().next() {
                    Some(_) => Err(error!(TypeError, "it must be one of candle's tensors")),
                    None => Ok(value.clone()),
                },
            };
            frame.push(*at, value.context(|| format!("{}: `{}`", op.name(), params[*at].name))?);
        }
        let allocate = |index: usize, dtype, shape: &[usize], device: Device| {
            ensure!(
                device.is_cpu(),
                ValueError,
                "it is on {device}, but ops run only on candle's CPU"
            );
            let shape = Shape::from_dims(shape);
            let (storage, first) = storage::reserve(dtype, shape.elem_count())?;
            outputs[index] = Some((storage, shape));
            Ok(first)
        };
        // SAFETY: what the op writes is locked for writing, and each output is a new vector's room.
        unsafe { frame.run(op, op.invoke(), None, allocate) }
    })?;
    for (storage, shape) in outputs.iter_mut().flatten() {
        // SAFETY: a frame sets every element of an output in main memory.
        unsafe { storage::set_len(storage, shape.elem_count()) };
    }
    Ok(outputs)
}

/// # Safety
/// As for [`Memory::lend`]. The elements are the tensor's storage.
#[inline]
unsafe fn lend(tensor: &Tensor, elements: Option<Elements>) -> Result<Value> {
    let Elements { first, count, dtype } =
        elements.ok_or_else(|| error!(ValueError, "it is not on the CPU"))?;
    let (shape, strides, start) = (tensor.dims(), tensor.stride(), tensor.layout().start_offset());
    // Safe code can make a tensor whose shape is larger than its storage.
    let reach = |last: usize, (size, stride): (&usize, &usize)| {
        last.checked_add((size - 1).checked_mul(*stride)?)
    };
    let fits = shape.contains(&0)
        || shape.iter().zip(strides).try_fold(start, reach).is_some_and(|last| last < count);
    ensure!(
        fits && shape.len() == strides.len(),
        BufferError,
        "its shape reaches outside its storage"
    );
    let data = first.wrapping_byte_add(start.wrapping_mul(dtype.size()));
    // SAFETY: the types are of one size. The elements lie in the storage, which the caller holds.
    unsafe {
        let strides = Some(std::slice::from_raw_parts(strides.as_ptr().cast(), strides.len()));
        Memory { data, shape, strides, dtype, device: Device::CPU }.lend()
    }
}
