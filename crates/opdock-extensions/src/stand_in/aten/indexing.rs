//! Operators that pick, repeat or move whole slices, whatever their dtype.

use super::copies::{self, laid_out_like};
use super::elements;
use super::elementwise::common_device;
use super::views::{self, broadcast, common_shape, distinct_axes, flatten, with_shape};
use crate::stand_in::array::{Array, position, shape_of};
use opdock_core::internal::try_collect;
use opdock_core::{DType, Device, Result, ensure, error, fail};

/// `count` slices along an axis, each from the position that `source` gives, which exists.
fn gather(
    tensor: &Array,
    axis: usize,
    count: usize,
    source: impl Fn(usize) -> usize,
) -> Result<Array> {
    let (packed, mut shape) = (tensor.packed_on(Device::CPU)?, tensor.layout().0);
    let size = std::mem::replace(&mut shape[axis], count);
    Array::computed(tensor.dtype(), &shape, tensor.device(), |bytes| {
        if !bytes.is_empty() {
            let (all, slice) = (
                packed.as_bytes()?,
                shape[axis + 1..].iter().product::<usize>() * tensor.dtype().size(),
            );
            for (at, place) in bytes.chunks_mut(slice).enumerate() {
                place.copy_from_slice(
                    &all[(at / count * size + source(at % count)) * slice..][..slice],
                );
            }
        }
        Ok(())
    })
}

/// A scalar as a vector, and any other as it is.
fn with_an_axis(tensor: &Array) -> Result<Array> {
    if tensor.rank() == 0 { with_shape(tensor, &[1]) } else { Ok(tensor.clone()) }
}

fn integers(vector: &Array) -> Result<Vec<i64>> {
    let fits = vector.rank() <= 1 && [DType::I32, DType::I64].contains(&vector.dtype());
    ensure!(fits, TypeError, "expected a vector of int32 or int64, got {:?}", &**vector);
    Ok(elements::read::<i128>(vector)?.into_iter().map(|it| it as i64).collect())
}

pub(super) fn index_select(tensor: Array, axis: i64, indices: Array) -> Result<Array> {
    common_device(&tensor, &indices)?;
    let (axis, source, indices) = (tensor.axis(axis)?, with_an_axis(&tensor)?, integers(&indices)?);
    let size = source.shape()[axis];
    if let Some(stray) = indices.iter().find(|it| !(0..size as i64).contains(it)) {
        fail!(IndexError, "the index {stray} is out of range for {size}");
    }
    let picked = gather(&source, axis, indices.len(), |at| indices[at] as usize)?;
    if tensor.rank() == 0 { views::reshape(picked, Vec::new()) } else { Ok(picked) }
}

fn true_positions(tensor: &Array) -> Result<Vec<usize>> {
    let all = elements::read::<f64>(tensor)?;
    Ok((0..all.len()).filter(|at| all[*at] != 0.0).collect())
}

pub(super) fn masked_select(tensor: Array, mask: Array) -> Result<Array> {
    ensure!(
        mask.dtype() == DType::BOOL,
        TypeError,
        "the mask is {}, but must be bool",
        mask.dtype()
    );
    common_device(&tensor, &mask)?;
    let shape = common_shape(tensor.shape(), mask.shape());
    let positions = true_positions(&broadcast(&mask, &shape)?)?;
    gather(&flatten(broadcast(&tensor, &shape)?, 0, -1)?, 0, positions.len(), |at| positions[at])
}

pub(crate) fn nonzero(tensor: Array) -> Result<Array> {
    let (positions, shape) = (true_positions(&tensor)?, tensor.shape());
    let steps = crate::stand_in::array::packed(shape);
    let indices = positions.iter().flat_map(|at| {
        shape.iter().zip(&steps).map(move |(size, step)| (at / step.cast_unsigned() % size) as i128)
    });
    elements::write(indices, DType::I64, &[positions.len(), shape.len()], tensor.device())
}

pub(crate) fn index_fill_(tensor: Array, axis: i64, indices: Array, value: Array) -> Result<Array> {
    ensure!(value.rank() == 0, ValueError, "the value is {:?}, but must be a scalar", &*value);
    let (axis, target) = (tensor.axis(axis)?, with_an_axis(&tensor)?);
    let positions =
        integers(&indices)?.into_iter().map(|it| position(it, target.shape()[axis], "index"));
    let value = copies::cast(&value, tensor.dtype())?;
    for at in positions.collect::<Result<Vec<_>>>()? {
        copies::assign(&views::part(&target, axis, at, 1, 1)?, &value)?;
    }
    Ok(tensor)
}

pub(super) fn flip(tensor: Array, axes: Vec<i64>) -> Result<Array> {
    let mut result = copies::clone(tensor.clone(), None)?;
    for axis in distinct_axes(&tensor, &axes)?.into_iter().filter(|_| tensor.rank() > 0) {
        let size = tensor.shape()[axis];
        result = laid_out_like(gather(&result, axis, size, |at| size - 1 - at)?, &tensor)?;
    }
    Ok(result)
}

pub(crate) fn roll(tensor: Array, shifts: Vec<i64>, axes: Vec<i64>) -> Result<Array> {
    if axes.is_empty() && shifts.len() == 1 {
        return with_shape(
            &roll(flatten(tensor.clone(), 0, -1)?, shifts, vec![0])?,
            tensor.shape(),
        );
    }
    ensure!(
        shifts.len() == axes.len() && !axes.is_empty(),
        ValueError,
        "the shifts {shifts:?} do not go with the axes {axes:?}"
    );
    shifts.into_iter().zip(axes).try_fold(tensor, |tensor, (shift, axis)| {
        let axis = tensor.real_axis(axis)?;
        let size = tensor.shape()[axis];
        gather(&tensor, axis, size, |at| {
            (at + size - shift.rem_euclid(size as i64) as usize) % size
        })
    })
}

/// The widths come in pairs, from the last axis on. A negative one cuts.
pub(crate) fn pad(
    tensor: Array,
    widths: Vec<i64>,
    mode: String,
    value: Option<f64>,
) -> Result<Array> {
    let (pairs, odd) = widths.as_chunks();
    ensure!(
        odd.is_empty() && pairs.len() <= tensor.rank(),
        ValueError,
        "the widths {widths:?} do not fit {:?}",
        &*tensor
    );
    ensure!(
        mode == "constant" || value.is_none_or(|it| it == 0.0),
        ValueError,
        "the mode `{mode}` takes no value"
    );
    let mut result = copies::clone(tensor, None)?;
    for (axis, &[before, after]) in (0..result.rank()).rev().zip(pairs) {
        let size = result.shape()[axis] as i64;
        let count = shape_of(&[size.saturating_add(before).saturating_add(after)])?[0];
        let (most, source): (i64, fn(i64, i64) -> i64) = match &*mode {
            "constant" => {
                let mut border = result.layout().0;
                border[axis] = 1;
                let border = copies::fill(
                    Array::packed(result.dtype(), &border, result.device())?,
                    value.unwrap_or(0.0),
                )?;
                result = copies::cat(vec![result, border], axis as i64)?;
                (i64::MAX, |at, size| if (0..size).contains(&at) { at } else { size })
            }
            "reflect" => (size - 1, |at, size| size - 1 - (size - 1 - at.abs()).abs()),
            "replicate" => {
                (if size == 0 { -1 } else { i64::MAX }, |at, size| at.clamp(0, size - 1))
            }
            "circular" if before.min(after) >= 0 => (size, i64::rem_euclid),
            _ => fail!(
                NotImplementedError,
                "cannot pad by {before} and {after} in the mode `{mode}`"
            ),
        };
        ensure!(
            before.max(after).max(0) <= most && before.min(after) >= -size,
            ValueError,
            "an axis of {size} is too short for the widths {before} and {after}"
        );
        result = gather(&result, axis, count, |at| source(at as i64 - before, size) as usize)?;
    }
    Ok(result)
}

/// Each position as often as its count says.
fn repeated(counts: &[i64], total: Option<i64>) -> Result<Vec<usize>> {
    let counts = shape_of(counts).map_err(|_| error!(ValueError, "a count is negative"))?;
    let sum = counts.iter().fold(0_usize, |sum, it| sum.saturating_add(*it));
    ensure!(
        total.is_none_or(|it| it as usize == sum),
        ValueError,
        "the counts add up to {sum}, not to `output_size`"
    );
    let mut all = counts.iter().enumerate().flat_map(|(at, count)| std::iter::repeat_n(at, *count));
    try_collect((0..sum).map(|_| Ok(all.next().unwrap_or_default())))
}

pub(crate) fn repeated_indices(counts: Array, total: Option<i64>) -> Result<Array> {
    let positions = repeated(&integers(&counts)?, total)?;
    elements::write(
        positions.iter().map(|it| *it as i128),
        counts.dtype(),
        &[positions.len()],
        counts.device(),
    )
}

pub(crate) fn repeat(
    tensor: Array,
    counts: Vec<i64>,
    axis: Option<i64>,
    total: Option<i64>,
) -> Result<Array> {
    let tensor = if axis.is_none() { flatten(tensor, 0, -1)? } else { tensor };
    let axis = tensor.real_axis(axis.unwrap_or(0))?;
    let size = tensor.shape()[axis];
    let counts =
        if let [all] = counts[..] { try_collect((0..size).map(|_| Ok(all)))? } else { counts };
    ensure!(
        counts.len() == size,
        ValueError,
        "there are {} counts for an axis of {size}",
        counts.len()
    );
    let positions = repeated(&counts, total)?;
    gather(&tensor, axis, positions.len(), |at| positions[at])
}

pub(crate) fn repeat_each(
    tensor: Array,
    counts: Array,
    axis: Option<i64>,
    total: Option<i64>,
) -> Result<Array> {
    repeat(tensor, integers(&counts)?, axis, total)
}
