//! Softmax, with one kernel that serves both dtypes.

use crate::{Float, row_length};
use opdock_core::{DType, Result, TensorView, TensorViewMut, op};

fn rows<T: Float>(x: TensorView<'_, T>, mut y: TensorViewMut<'_, T>) -> Result<()> {
    let length = row_length(&x);
    for (x, y) in x.as_slice()?.chunks(length).zip(y.as_mut_slice()?.chunks_mut(length)) {
        // Taking the largest away keeps the exponentials from overflowing.
        let largest = x.iter().copied().fold(T::neg_infinity(), T::max);
        y.iter_mut().zip(x).for_each(|(y, &x)| *y = (x - largest).exp());
        let total = y.iter().copied().sum::<T>();
        y.iter_mut().for_each(|y| *y /= total);
    }
    Ok(())
}

/// Turns each row of `x` into probabilities.
#[op("softmax(x: T[..., D]) -> (y: T[..., D]) where T: float32 | float64")]
fn softmax(x: TensorView<'_>, y: TensorViewMut<'_>) -> Result<()> {
    match x.dtype() {
        DType::F32 => rows::<f32>(x.typed()?, y.typed()?),
        _ => rows::<f64>(x.typed()?, y.typed()?),
    }
}
