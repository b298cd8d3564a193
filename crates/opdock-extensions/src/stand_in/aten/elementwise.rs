//! Operators on each element, or on each pair of them.

use super::copies::{cast, laid_out_like};
use super::elements::{self, Wide, is_float, with_wide};
use super::views::{broadcast, common_shape};
use crate::stand_in::array::Array;
use opdock_core::{DType, Device, Result, ensure, fail};
use std::cmp::Ordering;

/// The dtype in which PyTorch combines two tensors. A scalar counts only if it is of a higher kind.
fn common_dtype(a: &Array, b: &Array) -> Result<DType> {
    let kind =
        |it: &Array| if is_float(it.dtype()) { 2 } else { u8::from(it.dtype() != DType::BOOL) };
    let weight = |it: &Array| (kind(it), it.rank() > 0);
    let mut pair = [a.dtype(), b.dtype()];
    pair.sort_by_key(|it| (it.bits(), it.code()));
    Ok(match (weight(a).cmp(&weight(b)), pair) {
        (Ordering::Greater, _) => a.dtype(),
        (Ordering::Less, _) => b.dtype(),
        (_, [DType::I8, DType::U8]) => DType::I16,
        (_, [DType::F16, DType::BF16]) => DType::F32,
        (_, [small, large])
            if small.code() == large.code() || [DType::U8, DType::BF16].contains(&small) =>
        {
            large
        }
        _ => fail!(TypeError, "{} and {} have no common dtype", a.dtype(), b.dtype()),
    })
}

/// Only a scalar in main memory may meet a tensor on another device.
pub(super) fn common_device(a: &Array, b: &Array) -> Result<Device> {
    let mut devices = [a, b]
        .into_iter()
        .filter(|it| it.rank() > 0 || !it.device().is_cpu())
        .map(|it| it.device());
    let first = devices.next().unwrap_or(Device::CPU);
    ensure!(
        devices.all(|it| it == first),
        ValueError,
        "one tensor is on {}, and another on {}",
        a.device(),
        b.device()
    );
    Ok(first)
}

/// Two tensors with one dtype and one shape.
struct Pair<'a> {
    given: [&'a Array; 2],
    dtype: DType,
}

impl<'a> Pair<'a> {
    fn new(a: &'a Array, b: &'a Array) -> Result<Self> {
        Ok(Self { given: [a, b], dtype: common_dtype(a, b)? })
    }

    fn map<T: Wide, R: Wide>(&self, dtype: DType, combine: impl Fn(T, T) -> R) -> Result<Array> {
        let [a, b] = self.given;
        let (shape, device) = (common_shape(a.shape(), b.shape()), common_device(a, b)?);
        let read = |it| elements::read::<T>(&broadcast(&cast(it, self.dtype)?, &shape)?);
        let combined = read(a)?.into_iter().zip(read(b)?).map(|(a, b)| combine(a, b));
        laid_out_like(
            elements::write(combined, dtype, &shape, device)?,
            if *a.shape() == *shape { a } else { b },
        )
    }

    fn arithmetic(
        &self,
        on_integers: impl Fn(i128, i128) -> i128,
        on_floats: impl Fn(f64, f64) -> f64,
    ) -> Result<Array> {
        if is_float(self.dtype) {
            self.map(self.dtype, on_floats)
        } else {
            self.map(self.dtype, on_integers)
        }
    }

    fn check_divisor(self) -> Result<Self> {
        ensure!(self.dtype != DType::BOOL, TypeError, "bools cannot be divided");
        let is_safe = is_float(self.dtype)
            || !elements::read::<i128>(&cast(self.given[1], self.dtype)?)?.contains(&0);
        ensure!(is_safe, ZeroDivisionError, "an integer is divided by zero");
        Ok(self)
    }
}

/// `a + factor * b`.
pub(crate) fn add(a: &Array, b: &Array, factor: f64) -> Result<Array> {
    let pair = Pair::new(a, b)?;
    // The C function takes the factor as a `double`, which PyTorch refuses for integers.
    ensure!(is_float(pair.dtype), TypeError, "a float cannot be the factor for {}", pair.dtype);
    pair.map(pair.dtype, |a: f64, b| a + factor * b)
}

pub(super) fn mul(a: Array, b: Array) -> Result<Array> {
    Pair::new(&a, &b)?.arithmetic(i128::wrapping_mul, |a, b| a * b)
}

/// The remainder with the sign of the divisor, as in Python.
fn floored_rest<T: Wide + std::ops::Rem<Output = T> + std::ops::Add<Output = T>>(a: T, b: T) -> T {
    let (rest, zero) = (a % b, T::of_int(0));
    if rest != zero && (rest < zero) != (b < zero) { rest + b } else { rest }
}

pub(super) fn remainder(a: Array, b: Array) -> Result<Array> {
    Pair::new(&a, &b)?.check_divisor()?.arithmetic(floored_rest, floored_rest)
}

pub(super) fn floor_divide(a: Array, b: Array) -> Result<Array> {
    let on_floats = |a: f64, b: f64| match a % b {
        _ if b == 0.0 => a / b,
        rest => ((a - rest) / b).round() - f64::from(rest != 0.0 && (rest < 0.0) != (b < 0.0)),
    };
    Pair::new(&a, &b)?.check_divisor()?.arithmetic(|a, b| (a - floored_rest(a, b)) / b, on_floats)
}

/// `combine` also gets the number of bits in an element.
pub(super) fn bitwise(a: Array, b: Array, combine: fn(i128, i128, i128) -> i128) -> Result<Array> {
    let pair = Pair::new(&a, &b)?;
    ensure!(!is_float(pair.dtype), TypeError, "it takes integers, not {}", pair.dtype);
    pair.map(pair.dtype, |a, b| combine(a, b, pair.dtype.bits().into()))
}

pub(super) fn compare(a: Array, b: Array, holds: fn(Option<Ordering>) -> bool) -> Result<Array> {
    let pair = Pair::new(&a, &b)?;
    with_wide!(pair.dtype, T => pair.map(DType::BOOL, |a: T, b| i128::from(holds(a.partial_cmp(&b)))))
}

pub(crate) fn equal(a: Array, b: Array) -> Result<bool> {
    Ok(a.shape() == b.shape()
        && !elements::read::<i128>(&compare(a, b, |it| it == Some(Ordering::Equal))?)?.contains(&0))
}

pub(super) fn abs(tensor: Array) -> Result<Array> {
    let (dtype, shape, device) = (tensor.dtype(), tensor.shape(), tensor.device());
    let result = with_wide!(dtype, T => elements::write(elements::read(&tensor)?.into_iter().map(T::abs), dtype, shape, device));
    laid_out_like(result?, &tensor)
}
