//! An example plugin of ops: RMSNorm with its backward, softmax, and a matrix product.
//!
//! A kernel is only called with arguments that fit its schema, so none checks a shape.

mod matmul;
mod rms_norm;
mod rms_norm_avx2;
mod rms_norm_backward;
mod rms_norm_device;
mod softmax;

use ndarray::NdFloat;
use opdock_core::Element;

/// `f32` or `f64`.
trait Float: NdFloat + Element + std::iter::Sum {
    fn of(number: f64) -> Self;
}

impl Float for f32 {
    fn of(number: f64) -> Self {
        number as f32
    }
}

impl Float for f64 {
    fn of(number: f64) -> Self {
        number
    }
}
