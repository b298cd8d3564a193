//! A plugin with one function.

use opdock_core::{Result, ensure, export};

/// Sets each element of `y` to that of `x` plus one.
#[export]
fn add_one(x: &[f32], y: &mut [f32]) -> Result<()> {
    ensure!(x.len() == y.len(), ValueError, "x has {} elements, y has {}", x.len(), y.len());
    y.iter_mut().zip(x).for_each(|(y, x)| *y = x + 1.0);
    Ok(())
}
