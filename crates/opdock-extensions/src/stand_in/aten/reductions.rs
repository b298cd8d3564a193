//! Operators that make one element of all those along some axes.

use super::copies::cast;
use super::elements::{self, Wide, is_float, with_wide};
use super::views::{distinct_axes, with_axes};
use crate::stand_in::array::{Array, Shape};
use ndarray::{Array2, ArrayView1};
use opdock_core::{DType, Result, ensure, error};

/// A tensor as a matrix, with a row for each position of the axes that are not among `axes`.
pub(super) struct Lanes<T> {
    pub(super) rows: Array2<T>,
    /// The shape of a result with one element for each row.
    pub(super) shape: Shape,
}

impl<T: Wide> Lanes<T> {
    pub(super) fn of(tensor: &Array, axes: &[usize], keeps_axes: bool) -> Result<Self> {
        let (inner, outer): (Vec<usize>, Vec<usize>) =
            (0..tensor.rank()).partition(|it| axes.contains(it));
        let count = |axes: &[usize]| {
            axes.iter().fold(1_usize, |product, it| product.saturating_mul(tensor.shape()[*it]))
        };
        let values = elements::read(&with_axes(tensor, outer.iter().chain(&inner).copied())?)?;
        let rows = Array2::from_shape_vec((count(&outer), count(&inner)), values)
            .map_err(|cause| error!(ValueError, "{cause}"))?;
        let size = |axis| {
            if inner.contains(&axis) { keeps_axes.then_some(1) } else { Some(tensor.shape()[axis]) }
        };
        Ok(Self { rows, shape: (0..tensor.rank()).filter_map(size).collect() })
    }
}

fn reduce<T: Wide>(
    tensor: &Array,
    axes: &[usize],
    keeps_axes: bool,
    dtype: DType,
    fold: impl Fn(ArrayView1<'_, T>) -> T,
) -> Result<Array> {
    let Lanes { rows, shape } = Lanes::of(tensor, axes, keeps_axes)?;
    elements::write(rows.outer_iter().map(fold), dtype, &shape, tensor.device())
}

/// An empty list stands for all axes.
fn some_or_all(tensor: &Array, axes: &[i64]) -> Result<Vec<usize>> {
    if axes.is_empty() { Ok((0..tensor.rank()).collect()) } else { distinct_axes(tensor, axes) }
}

pub(super) fn sum(
    tensor: Array,
    axes: Option<Vec<i64>>,
    keeps_axes: bool,
    dtype: Option<DType>,
) -> Result<Array> {
    let dtype = dtype.unwrap_or(if is_float(tensor.dtype()) { tensor.dtype() } else { DType::I64 });
    let (axes, tensor) = (some_or_all(&tensor, &axes.unwrap_or_default())?, cast(&tensor, dtype)?);
    with_wide!(dtype, T => reduce::<T>(&tensor, &axes, keeps_axes, dtype, |row| row.sum()))
}

pub(super) fn is_nan<T: Wide>(number: T) -> bool {
    number.partial_cmp(&number).is_none()
}

pub(crate) fn amax(tensor: Array, axes: Vec<i64>, keeps_axes: bool) -> Result<Array> {
    let axes = some_or_all(&tensor, &axes)?;
    ensure!(
        axes.iter().all(|it| tensor.shape().get(*it) != Some(&0)),
        IndexError,
        "an empty axis has no greatest element"
    );
    with_wide!(tensor.dtype(), T => reduce::<T>(&tensor, &axes, keeps_axes, tensor.dtype(), |row| {
        row.fold(row[0], |best, &next| if is_nan(next) || next > best { next } else { best })
    }))
}

pub(crate) fn all(tensor: Array, axes: Option<Vec<i64>>, keeps_axes: bool) -> Result<Array> {
    let axes =
        axes.map_or_else(|| some_or_all(&tensor, &[]), |axes| distinct_axes(&tensor, &axes))?;
    let dtype = if tensor.dtype() == DType::U8 { DType::U8 } else { DType::BOOL };
    reduce::<f64>(&tensor, &axes, keeps_axes, dtype, |row| row.iter().all(|it| *it != 0.0).into())
}
