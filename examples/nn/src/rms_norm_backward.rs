//! The gradients of RMSNorm.

use crate::Float;
use crate::rms_norm::inverse_rms;
use opdock_core::op;

/// The gradients of `rms_norm` with respect to `x` and `weight`.
#[op(
    "rms_norm_backward(grad_y: T[..., D], x: T[..., D], weight: T[D], eps: float = 1e-6) \
      -> (grad_x: T[..., D], grad_weight: T[D]) where T: float32 | float64"
)]
fn rms_norm_backward<T: Float>(
    grad_y: &[T],
    x: &[T],
    weight: &[T],
    eps: f64,
    grad_x: &mut [T],
    grad_weight: &mut [T],
) {
    let length = weight.len().max(1);
    grad_weight.fill(T::zero());
    for ((grad_y, x), grad_x) in
        grad_y.chunks(length).zip(x.chunks(length)).zip(grad_x.chunks_mut(length))
    {
        let scale = inverse_rms(x, eps);
        let along_x = (0..length).map(|at| grad_y[at] * weight[at] * x[at]).sum::<T>();
        let pull = along_x * scale * scale / T::of(length as f64);
        for at in 0..length {
            grad_x[at] = scale * (grad_y[at] * weight[at] - x[at] * pull);
            grad_weight[at] += grad_y[at] * x[at] * scale;
        }
    }
}
