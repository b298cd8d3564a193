//! A tensor's elements as `f64` or `i128`, whatever its dtype.

use half::{bf16, f16};
use opdock::internal::try_collect;
use opdock::{DType, Result, Tensor, TensorRef};
use std::ops::RangeInclusive;

macro_rules! conversions {
    ($read:ident, $make:ident, $wide:ty, $($dtype:ident: $type:ty, $narrow:expr;)*) => {
        /// The elements in row-major order, or `None` for a dtype of another family.
        pub(crate) fn $read(tensor: &TensorRef) -> Result<Option<Vec<$wide>>> {
            Ok(match tensor.dtype() {
                $(DType::$dtype => {
                    let copy = tensor.to_contiguous()?;
                    Some(try_collect(copy.as_slice::<$type>()?.iter().map(|it| Ok((*it).into())))?)
                })*
                _ => None,
            })
        }

        /// A tensor of these numbers, rounded or wrapped. One of another family holds zeros.
        pub(crate) fn $make(dtype: DType, shape: &[usize], numbers: &[$wide]) -> Result<Tensor> {
            let mut tensor = Tensor::zeros_of(dtype, shape)?;
            match dtype {
                $(DType::$dtype => {
                    let elements = tensor.as_mut_slice::<$type>()?.iter_mut();
                    elements.zip(numbers).for_each(|(element, number)| *element = $narrow(*number));
                })*
                _ => {}
            }
            Ok(tensor)
        }
    };
}

conversions! {
    floats, from_floats, f64,
    F16: f16, f16::from_f64;
    BF16: bf16, bf16::from_f64;
    F32: f32, |x| x as f32;
    F64: f64, f64::from;
}

conversions! {
    integers, from_integers, i128,
    I8: i8, |x| x as i8;
    I16: i16, |x| x as i16;
    I32: i32, |x| x as i32;
    I64: i64, |x| x as i64;
    U8: u8, |x| x as u8;
    U16: u16, |x| x as u16;
    U32: u32, |x| x as u32;
    U64: u64, |x| x as u64;
    BOOL: bool, |x| x != 0;
}

/// A float tensor in another float dtype. Any other tensor is copied.
pub(crate) fn converted(tensor: &TensorRef, dtype: DType) -> Result<Tensor> {
    floats(tensor)?
        .map_or_else(|| tensor.to_contiguous(), |it| from_floats(dtype, tensor.shape(), &it))
}

/// The values of an integer dtype, or of `bool`.
pub(crate) fn range_of(dtype: DType) -> Option<RangeInclusive<i128>> {
    let count = 1_i128 << dtype.bits().min(64);
    match dtype {
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => Some(-count / 2..=count / 2 - 1),
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => Some(0..=count - 1),
        DType::BOOL => Some(0..=1),
        _ => None,
    }
}

/// The relative error that two sound computations in a float dtype may differ by.
pub(crate) fn tolerance(dtype: DType) -> Option<f64> {
    match dtype {
        DType::F64 => Some(1e-9),
        DType::F32 => Some(1e-4),
        DType::F16 => Some(1e-2),
        DType::BF16 => Some(5e-2),
        _ => None,
    }
}
