//! Products of matrices.

use super::elements::{self, Wide, is_float};
use super::elementwise::common_device;
use super::views::{broadcast, common_shape, unsqueeze};
use crate::stand_in::array::Array;
use ndarray::linalg::general_mat_mul;
use ndarray::{Array3, LinalgScalar};
use opdock_core::internal::try_collect;
use opdock_core::{DType, Result, ensure, error};
use std::num::Wrapping;

/// The elements of `count` products. Each operand has that many matrices.
fn products<T: Wide, S: LinalgScalar>(
    [a, b]: [&Array; 2],
    [count, rows, inner, columns]: [usize; 4],
    wrap: fn(T) -> S,
) -> Result<Array3<S>> {
    let shaped = |values, shape| {
        Array3::from_shape_vec(shape, values).map_err(|cause| error!(ValueError, "{cause}"))
    };
    let stack =
        |tensor, shape| shaped(elements::read(tensor)?.into_iter().map(wrap).collect(), shape);
    let (a, b) = (stack(a, (count, rows, inner))?, stack(b, (count, inner, columns))?);
    let zeros = try_collect(
        (0..count.saturating_mul(rows).saturating_mul(columns)).map(|_| Ok(S::zero())),
    )?;
    let mut result = shaped(zeros, (count, rows, columns))?;
    for ((a, b), mut result) in a.outer_iter().zip(b.outer_iter()).zip(result.outer_iter_mut()) {
        general_mat_mul(S::one(), &a, &b, S::zero(), &mut result);
    }
    Ok(result)
}

pub(super) fn matmul(a: Array, b: Array, dtype: Option<DType>) -> Result<Array> {
    let misfit = || error!(ValueError, "cannot multiply {:?} and {:?}", &*a, &*b);
    let as_matrix = |it: &Array, axis| {
        if it.rank() == 1 { unsqueeze(it.clone(), axis) } else { Ok(it.clone()) }
    };
    let (left, right, device) = (as_matrix(&a, 0)?, as_matrix(&b, 1)?, common_device(&a, &b)?);
    let (&[ref left_batch @ .., rows, inner], &[ref right_batch @ .., theirs, columns]) =
        (left.shape(), right.shape())
    else {
        return Err(misfit());
    };
    if inner != theirs || a.dtype() != b.dtype() || a.dtype() == DType::BOOL {
        return Err(misfit());
    }
    let (mut shape, dtype) = (common_shape(left_batch, right_batch), dtype.unwrap_or(a.dtype()));
    let whole = |it, last: [usize; 2]| broadcast(it, &[&shape[..], &last].concat());
    let (operands, count) = (
        [&whole(&left, [rows, inner])?, &whole(&right, [inner, columns])?],
        shape.iter().product(),
    );
    shape.extend(
        (a.rank() > 1).then_some(rows).into_iter().chain((b.rank() > 1).then_some(columns)),
    );
    let sizes = [count, rows, inner, columns];
    match a.dtype() {
        DType::F64 => {
            elements::write(products::<f64, _>(operands, sizes, f64::from)?, dtype, &shape, device)
        }
        other if is_float(other) => {
            elements::write(products::<f32, _>(operands, sizes, f32::from)?, dtype, &shape, device)
        }
        _ => elements::write(
            products::<i128, _>(operands, sizes, Wrapping)?.iter().map(|it| it.0),
            dtype,
            &shape,
            device,
        ),
    }
}

/// `mm` and `bmm`, which broadcast nothing.
pub(super) fn of_rank(rank: usize, a: Array, b: Array, dtype: Option<DType>) -> Result<Array> {
    let fits =
        a.rank() == rank && b.rank() == rank && a.shape()[..rank - 2] == b.shape()[..rank - 2];
    ensure!(fits, ValueError, "cannot multiply {:?} and {:?}", &*a, &*b);
    matmul(a, b, dtype)
}
