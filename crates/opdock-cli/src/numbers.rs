//! A tensor's elements as `f64`, whatever its dtype.

use half::{bf16, f16};
use opdock::internal::try_collect;
use opdock::{DType, Result, Tensor, TensorRef};

macro_rules! conversions {
    ($($dtype:ident: $type:ty, $widen:expr, $narrow:expr;)*) => {
        /// The elements in row-major order, or `None` for a dtype that is not a real number.
        pub fn read(tensor: &TensorRef) -> Result<Option<Vec<f64>>> {
            Ok(match tensor.dtype() {
                $(DType::$dtype => {
                    let copy = tensor.to_contiguous()?;
                    Some(try_collect(copy.as_slice::<$type>()?.iter().copied().map($widen).map(Ok))?)
                })*
                _ => None,
            })
        }

        /// Sets each element to what `value` gives for its position. Another dtype becomes zeros.
        pub fn fill(tensor: &mut Tensor, mut value: impl FnMut(usize) -> f64) -> Result<()> {
            tensor.as_mut_bytes()?.fill(0);
            match tensor.dtype() {
                $(DType::$dtype => {
                    for (at, element) in tensor.as_mut_slice::<$type>()?.iter_mut().enumerate() {
                        *element = $narrow(value(at));
                    }
                })*
                _ => {}
            }
            Ok(())
        }
    };
}

conversions! {
    F16: f16, f64::from, f16::from_f64;
    BF16: bf16, f64::from, bf16::from_f64;
    F32: f32, f64::from, |x| x as f32;
    F64: f64, f64::from, f64::from;
    I8: i8, f64::from, |x| x as i8;
    I16: i16, f64::from, |x| x as i16;
    I32: i32, f64::from, |x| x as i32;
    I64: i64, |x| x as f64, |x| x as i64;
    U8: u8, f64::from, |x| x as u8;
    U16: u16, f64::from, |x| x as u16;
    U32: u32, f64::from, |x| x as u32;
    U64: u64, |x| x as f64, |x| x as u64;
    BOOL: bool, f64::from, |x| x != 0.0;
}

/// The relative error that two sound computations in a float dtype may differ by.
pub fn tolerance(dtype: DType) -> Option<f64> {
    match dtype {
        DType::F64 => Some(1e-9),
        DType::F32 => Some(1e-4),
        DType::F16 => Some(1e-2),
        DType::BF16 => Some(5e-2),
        _ => None,
    }
}
