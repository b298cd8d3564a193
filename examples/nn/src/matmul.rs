//! A matrix product on `ndarray`, which takes any strides, so nothing is copied for it.

use crate::Float;
use ndarray::Ix2;
use ndarray::linalg::general_mat_mul;
use opdock_core::{Result, TensorView, TensorViewMut, export, op};

fn multiply<T: Float>(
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

/// `scale` times the product of `a` and `b`.
#[op(
    "matmul(a: T[M, K], b: T[K, N], scale: float = 1.0) -> (c: T[M, N]) where T: float32 | float64",
    target = "cpu:float32",
    kernel("cpu:float64") = matmul_f64,
    strided = true
)]
fn matmul(
    a: TensorView<'_, f32>,
    b: TensorView<'_, f32>,
    scale: f64,
    c: TensorViewMut<'_, f32>,
) -> Result<()> {
    multiply(a, b, scale, c)
}

#[export]
fn matmul_f64(
    a: TensorView<'_, f64>,
    b: TensorView<'_, f64>,
    scale: f64,
    c: TensorViewMut<'_, f64>,
) -> Result<()> {
    multiply(a, b, scale, c)
}
