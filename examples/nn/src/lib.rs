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
use opdock_core::{Element, TensorRef};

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

/// The length of the last axis, as a chunk size. An empty tensor has no rows of any length.
fn row_length(tensor: &TensorRef) -> usize {
    tensor.shape().last().map_or(1, |length| *length.max(&1))
}
