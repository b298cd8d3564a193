//! Whether two tensors hold the same numbers, as far as rounding allows.

use crate::case::{Case, Rigour};
use crate::numbers;
use opdock::{DType, Result, TensorRef};

/// Integers beyond this are rounded in `float32`.
pub(super) const EXACT_INTEGERS: i128 = 1 << 24;

/// The first element at which two tensors differ, with its value in each.
pub(super) struct Difference {
    pub(super) element: String,
    pub(super) values: [String; 2],
}

/// What a sum in `float32` may be off by, as most kernels sum in that or better.
const SUMS: f64 = 1e-4;

/// How far apart the results of one call may be.
#[derive(Clone, Copy)]
pub(super) struct Slack<'a> {
    /// As a share of the largest element.
    relative: f64,
    /// How many times a sum's error is added to the limit, as longer sums round worse.
    growth: f64,
    is_loose: bool,
    /// For each element, what rounding has been seen to do to it, if that is known.
    noise: Option<&'a [f64]>,
    /// How many elements may differ by any amount.
    outliers: usize,
}

impl<'a> Slack<'a> {
    /// The tolerance for a case, which its least precise input sets.
    pub(super) fn of(case: &Case) -> Self {
        let relative =
            case.tensors().filter_map(|it| numbers::tolerance(it.dtype())).fold(0.0, f64::max);
        let longest = case.tensors().map(TensorRef::len).fold(0, usize::max) as f64;
        let growth = (longest.sqrt() / 64.0 - 1.0).max(0.0);
        Self { relative, growth, is_loose: case.rigour != Rigour::Full, noise: None, outliers: 0 }
    }

    pub(super) fn with_noise(self, noise: &'a [f64]) -> Self {
        Self { noise: Some(noise), ..self }
    }

    /// Allows 1 outlier in 4096, as correct kernels may round to different sides of a step.
    pub(super) fn between_kernels(self, len: usize) -> Self {
        Self { outliers: if self.relative > 0.0 { len / 4096 } else { 0 }, ..self }
    }

    fn limit(&self, dtype: DType, expected: &[f64]) -> f64 {
        let relative = self.relative.max(numbers::tolerance(dtype).unwrap_or(0.0));
        let (sums, factor) = (relative.min(SUMS), if self.is_loose { 16.0 } else { 1.0 });
        // Large terms may cancel, so the scale has a floor, which is higher for few elements.
        let least = if self.noise.is_some() { 0.125 / expected.len().max(1) as f64 } else { 1.0 };
        let scale = largest(expected, least);
        let cancelled = sums * if self.is_loose { 2.0 } else { 0.005 };
        ((relative + sums * self.growth) * factor).min(0.125) * scale + cancelled
    }
}

/// The largest finite magnitude, or `least` if that is more.
pub(super) fn largest(numbers: &[f64], least: f64) -> f64 {
    numbers.iter().filter(|it| it.is_finite()).fold(least, |most, it| it.abs().max(most))
}

/// Any real numbers, as floats.
pub(super) fn as_floats(tensor: &TensorRef) -> Result<Option<Vec<f64>>> {
    let integers =
        numbers::integers(tensor)?.map(|all| all.into_iter().map(|it| it as f64).collect());
    integers.map_or_else(|| numbers::floats(tensor), |all| Ok(Some(all)))
}

/// As in `[1, 3]`, for a position in row-major order.
pub(super) fn index(shape: &[usize], mut at: usize) -> String {
    let mut index = shape.to_vec();
    for size in index.iter_mut().rev() {
        (*size, at) = (at % *size, at / *size);
    }
    if index.is_empty() { String::new() } else { format!("{index:?}") }
}

/// Compares tensors of one shape. `expected` may have another dtype, and is first rounded or wrapped
/// to that of `actual`. A NaN matches only a NaN. Dtypes that are not real numbers are not compared.
pub(super) fn difference(
    name: &str,
    actual: &TensorRef,
    expected: &TensorRef,
    slack: Slack<'_>,
) -> Result<Option<Difference>> {
    let (dtype, shape) = (actual.dtype(), actual.shape());
    let found =
        |at: usize, values| Difference { element: format!("`{name}{}`", index(shape, at)), values };
    let noise = |at: usize| slack.noise.and_then(|all| all.get(at)).map_or(0.0, |it| 8.0 * it);
    if let (Some(ours), Some(theirs)) = (numbers::integers(actual)?, numbers::integers(expected)?) {
        let theirs = numbers::integers(&*numbers::from_integers(dtype, shape, &theirs)?)?
            .unwrap_or_default();
        let at = (0..ours.len())
            .filter(|at| ours[*at].abs_diff(theirs[*at]) as f64 > noise(*at))
            .nth(slack.outliers);
        return Ok(at.map(|at| found(at, [ours[at], theirs[at]].map(|it| it.to_string()))));
    }
    let (Some(ours), Some(theirs)) = (as_floats(actual)?, as_floats(expected)?) else {
        return Ok(None);
    };
    let is_float = numbers::tolerance(dtype).is_some();
    let rounded = numbers::floats(&*numbers::from_floats(dtype, shape, &theirs)?)?
        .unwrap_or_else(|| theirs.clone());
    let limit = if is_float {
        slack.limit(dtype, &theirs).max(slack.limit(expected.dtype(), &theirs))
    } else {
        0.0
    };
    let agree = |at: &usize| {
        let (ours, theirs) = (ours[*at], theirs[*at]);
        ours == rounded[*at]
            || ours.is_nan() && theirs.is_nan()
            || (ours - theirs).abs() <= limit + noise(*at)
    };
    let show = |number: f64| {
        if dtype == DType::F64 { format!("{number:?}") } else { format!("{:?}", number as f32) }
    };
    Ok((0..ours.len())
        .filter(|at| !agree(at))
        .nth(slack.outliers)
        .map(|at| found(at, [ours[at], theirs[at]].map(show))))
}
