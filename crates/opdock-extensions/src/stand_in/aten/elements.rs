//! Elements as wide numbers, so that an operator is written once for integers and once for floats.

use crate::stand_in::array::Array;
use half::{bf16, f16};
use opdock_core::abi::dtype_codes::{BFLOAT, FLOAT};
use opdock_core::internal::try_collect;
use opdock_core::{DType, Device, Error, Result, ensure, error};

/// A number that any element converts to and from, as C++ would cast it.
pub(crate) trait Wide: Copy + PartialOrd + 'static {
    fn of_int(number: i128) -> Self;
    fn of_float(number: f64) -> Self;
    fn to_int(self) -> i128;
    fn to_f32(self) -> f32;
    fn to_f64(self) -> f64;
}

macro_rules! wide {
    ($($type:ty),*) => {$(
        impl Wide for $type {
            fn of_int(number: i128) -> Self { number as Self }
            fn of_float(number: f64) -> Self { number as Self }
            fn to_int(self) -> i128 { self as i128 }
            fn to_f32(self) -> f32 { self as f32 }
            fn to_f64(self) -> f64 { self as f64 }
        }
    )*};
}
wide!(i128, f32, f64);

pub(super) fn is_float(dtype: DType) -> bool {
    [FLOAT, BFLOAT].contains(&dtype.code())
}

/// Evaluates `$body` with `$wide` as the type that holds each value of the dtype.
macro_rules! with_wide {
    ($dtype:expr, $wide:ident => $body:expr) => {
        if $crate::stand_in::aten::elements::is_float($dtype) {
            type $wide = f64;
            $body
        } else {
            type $wide = i128;
            $body
        }
    };
}
pub(super) use with_wide;

fn unsupported(dtype: DType) -> Error {
    error!(
        NotImplementedError,
        "opdock's stand-in for PyTorch moves {dtype}, but neither converts it nor computes with it"
    )
}

/// Its elements in row-major order.
pub(crate) fn read<T: Wide>(tensor: &Array) -> Result<Vec<T>> {
    let packed = tensor.packed_on(Device::CPU)?;
    let bytes = packed.as_bytes()?;
    macro_rules! each {
        ($type:ty, $convert:expr) => {
            try_collect(
                bytes.as_chunks().0.iter().map(|it| Ok($convert(<$type>::from_ne_bytes(*it)))),
            )
        };
        (int $type:ty) => {
            each!($type, |it| T::of_int(i128::from(it)))
        };
        (float $type:ty) => {
            each!($type, |it| T::of_float(f64::from(it)))
        };
    }
    match tensor.dtype() {
        DType::BOOL => each!(u8, |it| T::of_int((it != 0).into())),
        DType::I8 => each!(int i8),
        DType::I16 => each!(int i16),
        DType::I32 => each!(int i32),
        DType::I64 => each!(int i64),
        DType::U8 => each!(int u8),
        DType::U16 => each!(int u16),
        DType::U32 => each!(int u32),
        DType::U64 => each!(int u64),
        DType::F16 => each!(float f16),
        DType::BF16 => each!(float bf16),
        DType::F32 => each!(float f32),
        DType::F64 => each!(float f64),
        other => Err(unsupported(other)),
    }
}

/// A packed tensor of these elements. An integer that does not fit wraps around.
pub(super) fn write<T: Wide>(
    values: impl IntoIterator<Item = T>,
    dtype: DType,
    shape: &[usize],
    device: Device,
) -> Result<Array> {
    Array::computed(dtype, shape, device, |bytes| {
        macro_rules! each {
            (int $type:ty) => {
                each!(|it: T| it.to_int() as $type)
            };
            ($convert:expr) => {{
                let places = bytes.as_chunks_mut().0.iter_mut();
                places.zip(values).for_each(|(place, it)| *place = $convert(it).to_ne_bytes())
            }};
        }
        match dtype {
            DType::BOOL => each!(|it: T| u8::from(it != T::of_int(0))),
            DType::I8 => each!(int i8),
            DType::I16 => each!(int i16),
            DType::I32 => each!(int i32),
            DType::I64 => each!(int i64),
            DType::U8 => each!(int u8),
            DType::U16 => each!(int u16),
            DType::U32 => each!(int u32),
            DType::U64 => each!(int u64),
            // PyTorch also rounds to `f32` first.
            DType::F16 => each!(|it: T| f16::from_f32(it.to_f32())),
            DType::BF16 => each!(|it: T| bf16::from_f32(it.to_f32())),
            DType::F32 => each!(T::to_f32),
            DType::F64 => each!(T::to_f64),
            other => return Err(unsupported(other)),
        }
        Ok(())
    })
}

/// Fails if a scalar is beyond a dtype's range. PyTorch checks scalars, but lets casts wrap.
pub(crate) fn check_fits(value: f64, dtype: DType) -> Result<()> {
    let held = read::<f64>(&write([value], dtype, &[], Device::CPU)?)?[0];
    let fits = if is_float(dtype) {
        held.is_finite() == value.is_finite()
    } else {
        dtype == DType::BOOL || held == value.trunc()
    };
    ensure!(fits, ValueError, "{value} does not fit {dtype}");
    Ok(())
}

/// One number as a tensor in main memory.
pub(crate) fn scalar(value: f64, dtype: DType) -> Result<Array> {
    check_fits(value, dtype).and_then(|()| write([value], dtype, &[], Device::CPU))
}
