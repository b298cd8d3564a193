//! Root-mean-square normalisation.

use crate::Float;
use crate::rms_norm_avx2::rms_norm_avx2;
use crate::rms_norm_device::rms_norm_device;
use opdock_core::op;

/// The factor that brings a row's root mean square to one.
pub(crate) fn inverse_rms<T: Float>(row: &[T], eps: f64) -> T {
    let mean_square = row.iter().map(|&x| x * x).sum::<T>() / T::of(row.len() as f64);
    (mean_square + T::of(eps)).sqrt().recip()
}

/// Scales each row of `x` to a root mean square of one, and multiplies it by `weight`.
#[op(
    "rms_norm(x: T[..., D], weight: T[D], eps: float = 1e-6) -> (y: T[..., D]) \
     where T: float32 | float64",
    kernel("cpu:float32:avx2") = rms_norm_avx2,
    kernel("opencl:float32") = rms_norm_device,
    kernel("cuda:float32") = rms_norm_device,
    backward = "rms_norm_backward"
)]
fn rms_norm<T: Float>(x: &[T], weight: &[T], eps: f64, y: &mut [T]) {
    let length = weight.len().max(1);
    for (x, y) in x.chunks(length).zip(y.chunks_mut(length)) {
        let scale = inverse_rms(x, eps);
        for ((y, &x), &weight) in y.iter_mut().zip(x).zip(weight) {
            *y = x * scale * weight;
        }
    }
}
