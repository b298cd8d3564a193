//! Lets one generic kernel serve every floating-point dtype.

use crate::Element;
use std::fmt::{Debug, Display};
use std::iter::{Product, Sum};
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

/// `f32` and `f64`, and with the feature `half`, `f16` and `bf16`.
///
/// The 16-bit types round after each operator, so a kernel usually computes in `f32`:
///
/// ```
/// use opdock_core::Float;
///
/// fn normalise<T: Float>(x: &mut [T]) {
///     let sum: f32 = x.iter().map(|x| x.to_f32()).sum();
///     x.iter_mut().for_each(|x| *x = T::from_f32(x.to_f32() / sum));
/// }
///
/// let mut x = [1.0f64, 3.0];
/// normalise(&mut x);
/// assert_eq!(x, [0.25, 0.75]);
/// ```
pub trait Float:
    Element
    + Default
    + Debug
    + Display
    + PartialOrd
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
    + DivAssign
    + Sum
    + Product
{
    /// The same number, or for an `f64` the nearest.
    fn to_f32(self) -> f32;

    /// The nearest number, and at a tie the even one.
    fn from_f32(number: f32) -> Self;

    /// The same number.
    #[inline]
    fn to_f64(self) -> f64 {
        self.to_f32().into()
    }

    /// The nearest number. The 16-bit types round to `f32` first.
    #[inline]
    fn from_f64(number: f64) -> Self {
        Self::from_f32(number as f32)
    }
}

impl Float for f32 {
    #[inline]
    fn to_f32(self) -> f32 {
        self
    }

    #[inline]
    fn from_f32(number: f32) -> Self {
        number
    }
}

impl Float for f64 {
    #[inline]
    fn to_f32(self) -> f32 {
        self as f32
    }

    #[inline]
    fn from_f32(number: f32) -> Self {
        number.into()
    }

    #[inline]
    fn to_f64(self) -> f64 {
        self
    }

    #[inline]
    fn from_f64(number: f64) -> Self {
        number
    }
}

// The `half` crate's conversions branch or detect CPU features, so their loops do not vectorise.
#[cfg(feature = "half")]
impl Float for half::bf16 {
    #[inline]
    fn to_f32(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline]
    fn from_f32(number: f32) -> Self {
        const QUIET: u32 = 1 << 22;
        let bits = number.to_bits();
        let rounded = if number.is_nan() { bits | QUIET } else { round_at(16, bits) };
        Self::from_bits((rounded >> 16) as u16)
    }
}

#[cfg(feature = "half")]
impl Float for half::f16 {
    #[inline]
    fn to_f32(self) -> f32 {
        let bits = u32::from(self.to_bits());
        let magnitude = bits & 0x7fff;
        let widened = match magnitude {
            ..0x0400 => (magnitude as f32 * Self::MIN_POSITIVE_SUBNORMAL.to_f32_const()).to_bits(),
            0x0400..0x7c00 => (magnitude << 13) + BIAS_GAP,
            0x7c00.. => (magnitude << 13) | f32::INFINITY.to_bits(),
        };
        f32::from_bits((bits & 0x8000) << 16 | widened)
    }

    #[inline]
    fn from_f32(number: f32) -> Self {
        let magnitude = number.abs();
        let narrowed = if magnitude < Self::MIN_POSITIVE.to_f32_const() {
            // `f32`s just above 0.5 are as far apart as `f16`'s subnormals, so adding 0.5 rounds.
            (magnitude + 0.5).to_bits() - 0.5f32.to_bits()
        } else if magnitude < 65536.0 {
            round_at(13, magnitude.to_bits() - BIAS_GAP) >> 13
        } else {
            if number.is_nan() { Self::NAN } else { Self::INFINITY }.to_bits().into()
        };
        Self::from_bits((number.to_bits() >> 16 & 0x8000 | narrowed) as u16)
    }
}

/// The exponent's bias in `f32` less that in `f16`, at its place in an `f32`.
#[cfg(feature = "half")]
const BIAS_GAP: u32 = (127 - 15) << 23;

/// Adds to `bits` so that dropping its `dropped` low bits rounds to the nearest, ties to even.
#[cfg(feature = "half")]
#[inline]
fn round_at(dropped: u32, bits: u32) -> u32 {
    bits + ((1 << (dropped - 1)) - 1) + (bits >> dropped & 1)
}

#[cfg(all(test, feature = "half"))]
mod tests {
    use super::Float;
    use half::{bf16, f16};

    fn same(a: f32, b: f32) -> bool {
        a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
    }

    #[test]
    fn widening_agrees_with_half() {
        for bits in 0..=u16::MAX {
            let (half, brain) = (f16::from_bits(bits), bf16::from_bits(bits));
            assert!(same(Float::to_f32(half), half.to_f32()), "{bits:x}");
            assert!(same(Float::to_f32(brain), brain.to_f32()), "{bits:x}");
        }
    }

    #[test]
    fn narrowing_agrees_with_half_at_every_tie_and_beside_it() {
        let ties = (0..=u32::MAX).step_by(1 << 12);
        for bits in ties.flat_map(|tie| [tie.wrapping_sub(1), tie, tie + 1]) {
            let number = f32::from_bits(bits);
            let (half, brain): (f16, bf16) = (Float::from_f32(number), Float::from_f32(number));
            assert!(same(half.to_f32(), f16::from_f32(number).to_f32()), "{bits:x}");
            assert!(same(brain.to_f32(), bf16::from_f32(number).to_f32()), "{bits:x}");
        }
    }
}
