//! A matrix product on `ndarray`, which takes any strides, so nothing is copied for it.

use crate::Float;
use ndarray::Ix2;
use ndarray::linalg::general_mat_mul;
use opdock_core::{Result, TensorView, TensorViewMut, op};

/// `scale` times the product of `a` and `b`.
#[op(
    "matmul(a: T[M, K], b: T[K, N], scale: float = 1.0) -> (c: T[M, N]) where T: float32 | float64",
    strided = true
)]
fn matmul<T: Float>(
    a: TensorView<'_, T>,
    b: TensorView<'_, T>,
    scale: f64,
    mut c: TensorViewMut<'_, T>,
) -> Result<()> {
    let not_a_matrix = |error: ndarray::ShapeError| error.to_string();
    let a = a.as_array()?.into_dimensionality::<Ix2>().map_err(not_a_matrix)?;
    let b = b.as_array()?.into_dimensionality::<Ix2>().map_err(not_a_matrix)?;
    let mut c = c.as_mut_array()?.into_dimensionality::<Ix2>().map_err(not_a_matrix)?;
    general_mat_mul(T::of(scale), &a, &b, T::zero(), &mut c);
    Ok(())
}
