//! Sorting, and what follows from it. Every sort is stable, and NaN is the greatest number.

use super::copies::laid_out_like;
use super::elements::{self, Wide, is_float, with_wide};
use super::reductions::{Lanes, is_nan};
use super::views::{flatten, with_axes};
use crate::stand_in::array::Array;
use ndarray::ArrayView1;
use opdock_core::{DType, Result, ensure};

/// Each element with its index.
fn sorted<T: Wide>(row: ArrayView1<'_, T>, descends: bool) -> Vec<(T, usize)> {
    let mut pairs: Vec<_> = row.iter().copied().zip(0..).collect();
    pairs.sort_by(|&(a, _), &(b, _)| {
        let order = a.partial_cmp(&b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)));
        if descends { order.reverse() } else { order }
    });
    pairs
}

fn values_and_indices<T: Wide>(
    pairs: &[(T, usize)],
    like: &Array,
    shape: &[usize],
) -> Result<(Array, Array)> {
    let values = elements::write(pairs.iter().map(|it| it.0), like.dtype(), shape, like.device())?;
    let indices = pairs.iter().map(|it| it.1 as i128);
    Ok((values, elements::write(indices, DType::I64, shape, like.device())?))
}

pub(super) fn sort(tensor: Array, axis: i64, descends: bool) -> Result<(Array, Array)> {
    let (axis, rank) = (tensor.axis(axis)?, tensor.rank());
    let (values, indices) = with_wide!(tensor.dtype(), T => {
        let Lanes { rows, mut shape } = Lanes::<T>::of(&tensor, &[axis], false)?;
        shape.extend(tensor.shape().get(axis).copied());
        values_and_indices(&rows.outer_iter().flat_map(|row| sorted(row, descends)).collect::<Vec<_>>(), &tensor, &shape)
    })?;
    let restore = |result: Array| {
        let order =
            (0..rank).map(|it| if it == axis { rank - 1 } else { it - usize::from(it > axis) });
        laid_out_like(with_axes(&result, order)?.packed_on(result.device())?, &tensor)
    };
    Ok((restore(values)?, restore(indices)?))
}

/// The lower of two middle elements, or the first NaN.
pub(crate) fn median(tensor: Array, axis: i64, keeps_axis: bool) -> Result<(Array, Array)> {
    let axis = tensor.axis(axis)?;
    ensure!(tensor.shape().get(axis) != Some(&0), IndexError, "an empty axis has no median");
    with_wide!(tensor.dtype(), T => {
        let Lanes { rows, shape } = Lanes::<T>::of(&tensor, &[axis], keeps_axis)?;
        let middle = |pairs: Vec<(T, usize)>| *pairs.iter().find(|it| is_nan(it.0)).unwrap_or(&pairs[(pairs.len() - 1) / 2]);
        values_and_indices(&rows.outer_iter().map(|row| middle(sorted(row, false))).collect::<Vec<_>>(), &tensor, &shape)
    })
}

pub(crate) fn median_of_all(tensor: Array) -> Result<Array> {
    if tensor.is_empty() && is_float(tensor.dtype()) {
        return elements::write([f64::NAN], tensor.dtype(), &[], tensor.device());
    }
    Ok(median(flatten(tensor, 0, -1)?, 0, false)?.0)
}
