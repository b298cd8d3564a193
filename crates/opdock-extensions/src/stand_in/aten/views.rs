//! Other views of a tensor's storage.

use crate::stand_in::array::{Array, Shape, Strides, packed, position, shape_of, strides_of};
use opdock_core::{DType, Result, TensorView, ensure, error};

/// `length` positions of an axis, from `start` on and `step` apart.
pub(super) fn part(
    tensor: &Array,
    axis: usize,
    start: usize,
    length: usize,
    step: usize,
) -> Result<Array> {
    let (mut shape, mut strides) = tensor.layout();
    let offset = tensor.offset.saturating_add(start.saturating_mul(strides[axis].cast_unsigned()));
    (shape[axis], strides[axis]) = (length, strides[axis].saturating_mul(step.cast_signed()));
    tensor.restrided(&shape, &strides, offset)
}

/// A view with the axes in this order. Any axis that is left out must have size 1.
pub(super) fn with_axes(tensor: &Array, axes: impl Iterator<Item = usize>) -> Result<Array> {
    let (shape, strides) = tensor.layout();
    let (shape, strides): (Shape, Strides) = axes.map(|axis| (shape[axis], strides[axis])).unzip();
    tensor.restrided(&shape, &strides, tensor.offset)
}

pub(super) fn select(tensor: Array, axis: i64, index: i64) -> Result<Array> {
    let axis = tensor.real_axis(axis)?;
    let one = part(&tensor, axis, position(index, tensor.shape()[axis], "index")?, 1, 1)?;
    with_axes(&one, (0..tensor.rank()).filter(|it| *it != axis))
}

pub(crate) fn slice(
    tensor: Array,
    axis: i64,
    start: Option<i64>,
    end: Option<i64>,
    step: i64,
) -> Result<Array> {
    ensure!(step > 0, ValueError, "the step is {step}, but must be positive");
    let axis = tensor.real_axis(axis)?;
    let size = tensor.shape()[axis] as i64;
    let within = |at: i64| (if at < 0 { at + size } else { at }).clamp(0, size) as usize;
    let (start, end) = (within(start.unwrap_or(0)), within(end.unwrap_or(size)));
    part(&tensor, axis, start, end.saturating_sub(start).div_ceil(step as usize), step as usize)
}

pub(crate) fn narrow(tensor: Array, axis: i64, start: i64, length: i64) -> Result<Array> {
    let axis = tensor.real_axis(axis)?;
    let size = tensor.shape()[axis] as i64;
    let first = if start < 0 { start + size } else { start };
    let fits = (0..=size).contains(&first) && (0..=size - first).contains(&length);
    ensure!(fits, IndexError, "{length} positions from {start} do not fit an axis of {size}");
    part(&tensor, axis, first as usize, length as usize, 1)
}

pub(super) fn transpose(tensor: Array, first: i64, second: i64) -> Result<Array> {
    let (first, second) = (tensor.axis(first)?, tensor.axis(second)?);
    let mut order: Shape = (0..tensor.rank()).collect();
    // A scalar has no axis to swap.
    if tensor.rank() > 0 {
        order.swap(first, second);
    }
    with_axes(&tensor, order.into_iter())
}

pub(super) fn t(tensor: Array) -> Result<Array> {
    ensure!(tensor.rank() <= 2, ValueError, "{:?} has more than two axes", &*tensor);
    transpose(tensor, 0, -1)
}

/// The positions of some axes, none of which may come twice.
pub(super) fn distinct_axes(tensor: &Array, axes: &[i64]) -> Result<Vec<usize>> {
    let found = axes.iter().map(|axis| tensor.axis(*axis)).collect::<Result<Vec<_>>>()?;
    ensure!(
        (0..found.len()).all(|at| !found[..at].contains(&found[at])),
        ValueError,
        "{axes:?} names an axis twice"
    );
    Ok(found)
}

pub(super) fn permute(tensor: Array, axes: Vec<i64>) -> Result<Array> {
    ensure!(
        axes.len() == tensor.rank(),
        ValueError,
        "{axes:?} is not an order of {} axes",
        tensor.rank()
    );
    with_axes(&tensor, distinct_axes(&tensor, &axes)?.into_iter())
}

pub(super) fn squeeze_all(tensor: Array) -> Result<Array> {
    with_axes(&tensor, (0..tensor.rank()).filter(|axis| tensor.shape()[*axis] != 1))
}

pub(super) fn squeeze(tensor: Array, axis: i64) -> Result<Array> {
    let axis = tensor.axis(axis)?;
    with_axes(&tensor, (0..tensor.rank()).filter(|it| *it != axis || tensor.shape()[axis] != 1))
}

pub(super) fn unsqueeze(tensor: Array, axis: i64) -> Result<Array> {
    let (axis, (mut shape, mut strides)) =
        (position(axis, tensor.rank() + 1, "axis")?, tensor.layout());
    strides.insert(
        axis,
        shape.get(axis).map_or(1, |size| strides[axis].saturating_mul(size.cast_signed())),
    );
    shape.insert(axis, 1);
    tensor.restrided(&shape, &strides, tensor.offset)
}

pub(super) fn broadcast(tensor: &Array, shape: &[usize]) -> Result<Array> {
    let misfit =
        || error!(ValueError, "the shape {:?} does not expand to {shape:?}", tensor.shape());
    let added = shape.len().checked_sub(tensor.rank()).ok_or_else(misfit)?;
    let mut strides = Strides::from_elem(0, added);
    for ((own, stride), wanted) in
        tensor.shape().iter().zip(&*tensor.strides()).zip(&shape[added..])
    {
        strides.push(if own == wanted {
            *stride
        } else {
            (*own == 1).then_some(0).ok_or_else(misfit)?
        });
    }
    tensor.restrided(shape, &strides, tensor.offset)
}

/// The shape that two broadcast to, if they do.
pub(super) fn common_shape(a: &[usize], b: &[usize]) -> Shape {
    let size = |shape: &[usize], from_end: usize| {
        shape.len().checked_sub(from_end).map_or(1, |axis| shape[axis])
    };
    (1..=a.len().max(b.len()))
        .rev()
        .map(|at| if size(a, at) == 1 { size(b, at) } else { size(a, at) })
        .collect()
}

pub(crate) fn expand(tensor: Array, mut sizes: Vec<i64>, _is_implicit: bool) -> Result<Array> {
    for (size, own) in
        sizes.iter_mut().rev().zip(tensor.shape().iter().rev()).filter(|(size, _)| **size == -1)
    {
        *size = *own as i64;
    }
    broadcast(&tensor, &shape_of(&sizes)?)
}

pub(super) fn as_strided(
    tensor: Array,
    sizes: Vec<i64>,
    strides: Vec<i64>,
    offset: Option<i64>,
) -> Result<Array> {
    let offset = offset.map_or(Ok(tensor.offset), |it| shape_of(&[it]).map(|it| it[0]))?;
    tensor.restrided(&shape_of(&sizes)?, &strides_of(&strides), offset)
}

/// A shape for the tensor's elements, from sizes of which one may be -1.
fn solved(tensor: &Array, sizes: &[i64]) -> Result<Shape> {
    let (mut sizes, given) = (sizes.to_vec(), sizes);
    let product = |sizes: &[i64]| {
        sizes.iter().try_fold(1_i64, |product, size| product.checked_mul(size.checked_abs()?))
    };
    if let (Some(open), Some(rest @ 1..)) =
        (sizes.iter().position(|size| *size == -1), product(&sizes))
    {
        sizes[open] = tensor.len() as i64 / rest;
    }
    let shape = shape_of(&sizes).ok().filter(|_| product(&sizes) == Some(tensor.len() as i64));
    shape.ok_or_else(|| {
        error!(ValueError, "the shape {given:?} is invalid for {} elements", tensor.len())
    })
}

/// A view of this shape, or `None` if that would need a copy.
fn viewed(tensor: &Array, shape: &[usize]) -> Option<Result<Array>> {
    let strides = match tensor.is_contiguous() {
        true => packed(shape),
        false => TensorView::from(&**tensor).reshape(shape).ok()?.strides().as_ref().into(),
    };
    Some(tensor.restrided(shape, &strides, tensor.offset))
}

pub(super) fn view(tensor: Array, sizes: Vec<i64>) -> Result<Array> {
    let (shape, strides) = tensor.layout();
    let misfit = || {
        error!(
            ValueError,
            "the shape {shape:?} with the strides {strides:?} has no view as {sizes:?}: use `reshape`"
        )
    };
    viewed(&tensor, &solved(&tensor, &sizes)?).ok_or_else(misfit)?
}

pub(super) fn with_shape(tensor: &Array, shape: &[usize]) -> Result<Array> {
    viewed(tensor, shape)
        .unwrap_or_else(|| tensor.packed_on(tensor.device())?.restrided(shape, &packed(shape), 0))
}

pub(super) fn reshape(tensor: Array, sizes: Vec<i64>) -> Result<Array> {
    with_shape(&tensor, &solved(&tensor, &sizes)?)
}

pub(super) fn flatten(tensor: Array, first: i64, last: i64) -> Result<Array> {
    let (first, last) = (tensor.axis(first)?, tensor.axis(last)?);
    ensure!(first <= last, ValueError, "the first axis, {first}, comes after the last, {last}");
    let shape = if tensor.rank() == 0 { &[1] } else { tensor.shape() };
    let merged =
        shape[first..=last].iter().fold(1_usize, |product, size| product.saturating_mul(*size));
    with_shape(&tensor, &[&shape[..first], &[merged], &shape[last + 1..]].concat())
}

/// The same bytes as another dtype, which changes the size of the last axis.
pub(super) fn view_dtype(tensor: Array, dtype: DType) -> Result<Array> {
    let ((mut shape, mut strides), old, new) =
        (tensor.layout(), tensor.dtype().size(), dtype.size());
    let misfit = || {
        error!(
            ValueError,
            "{:?} with the strides {:?} has no view as {dtype}",
            &*tensor,
            tensor.strides()
        )
    };
    let scaled = |count: usize| {
        count
            .checked_mul(old)
            .filter(|it| it.is_multiple_of(new))
            .map(|it| it / new)
            .ok_or_else(misfit)
    };
    if old != new {
        let (size, (_, outer)) = shape
            .last_mut()
            .zip(strides.split_last_mut().filter(|(last, _)| **last == 1))
            .ok_or_else(misfit)?;
        *size = scaled(*size)?;
        outer.iter_mut().try_for_each(|stride| {
            scaled(stride.cast_unsigned()).map(|it| *stride = it.cast_signed())
        })?;
    }
    tensor.retyped(dtype, &shape, &strides, scaled(tensor.offset)?)
}
