//! Softmax.

use crate::Float;
use opdock_core::{Result, TensorView, TensorViewMut, op, parallel};

/// Turns each row of `x` into probabilities.
#[op("softmax(x: T[..., D]) -> (y: T[..., D]) where T: float32 | float64")]
fn softmax<T: Float>(x: TensorView<'_, T>, mut y: TensorViewMut<'_, T>) -> Result<()> {
    parallel::for_each(x.rows()?.zip(y.rows_mut()?), |(x, y)| {
        // Taking the largest away keeps the exponentials from overflowing.
        let largest = x.iter().copied().fold(T::neg_infinity(), T::max);
        y.iter_mut().zip(x).for_each(|(y, &x)| *y = (x - largest).exp());
        let total = y.iter().copied().sum::<T>();
        y.iter_mut().for_each(|y| *y /= total);
    })
}
