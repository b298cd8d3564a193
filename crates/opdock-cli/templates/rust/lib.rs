//! A plugin for opdock, and for any other TVM FFI host.

use opdock_core::{Result, ensure, op};

/// Sets each element of `y` to that of `x` plus one.
// `#[op]` exports the function, and declares it as an op. `#[export]` does only the first.
#[op("add_one(x: float32[...]) -> (y: float32[...])")]
pub fn add_one(x: &[f32], y: &mut [f32]) -> Result<()> {
    ensure!(
        x.len() == y.len(),
        ValueError,
        "add_one: x has {} elements, y has {}",
        x.len(),
        y.len()
    );
    for (y, x) in y.iter_mut().zip(x) {
        *y = x + 1.0;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds_one() -> Result<()> {
        let mut y = [0.0; 3];
        add_one(&[1.0, 2.0, 3.0], &mut y)?;
        assert_eq!(y, [2.0, 3.0, 4.0]);
        assert!(add_one(&[1.0], &mut y).is_err());
        Ok(())
    }
}
