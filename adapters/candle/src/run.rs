//! Runs one call, without tracking gradients.

use crate::argument::{Argument, Kind};
use crate::locks::with_locks;
use crate::storage::{self, Elements};
use candle_core::{CpuStorage, Shape, Tensor};
use opdock::ops::Op;
use opdock::{Arg, Context, Device, Result, ensure, error};
use opdock_adapter::{Memory, lending};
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
    with_locks(op, tensors, &mut |held| {
        lending(op, |loans| {
            let (mut held, mut invocation) = (held.iter(), op.invoke());
            for (at, Argument(argument)) in arguments {
                let mut next = |tensor| memory(tensor, held.next().copied().flatten());
                // SAFETY: the storage is held past the loans, and for writing where the op writes.
                let lent = unsafe {
                    match argument {
                        Kind::One(tensor) => next(*tensor).and_then(|it| loans.lend(*at, it)),
                        Kind::Many(tensors) => tensors
                            .iter()
                            .map(next)
                            .collect::<Result<Vec<_>>>()
                            .and_then(|it| loans.lend_all(*at, &it)),
                        Kind::Plain(value) => Arg::new(value),
                    }
                };
                invocation
                    .set(*at, lent.context(|| format!("{}: `{}`", op.name(), params[*at].name))?);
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
            // SAFETY: each output is the capacity of a new vector, which outlives the loans.
            unsafe { loans.run(op, &mut invocation, None, allocate) }
        })
    })?;
    for (storage, shape) in outputs.iter_mut().flatten() {
        // SAFETY: each output was cleared before it was lent.
        unsafe { storage::set_len(storage, shape.elem_count()) };
    }
    Ok(outputs)
}

/// Describes a tensor whose storage is `elements`.
#[inline(always)]
fn memory(tensor: &Tensor, elements: Option<Elements>) -> Result<Memory<'_>> {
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
    // SAFETY: the two types are of one size, and any bits are valid in both.
    let strides =
        Some(unsafe { std::slice::from_raw_parts(strides.as_ptr().cast(), strides.len()) });
    Ok(Memory { data, shape, strides, dtype, device: Device::CPU })
}
