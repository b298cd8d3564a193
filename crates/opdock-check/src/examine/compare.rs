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

/// How far apart the results of one call may be.
#[derive(Clone, Copy)]
pub(super) struct Slack {
    /// As a share of the largest element.
    relative: f64,
    /// Longer sums and extreme numbers round worse.
    factor: f64,
    /// An element may come from larger ones that cancel, so the largest counts as at least this.
    pub(super) least_scale: f64,
    /// What rounding has been seen to do to these very results.
    pub(super) noise: f64,
}

impl Slack {
    /// The least precise input sets it.
    pub(super) fn of(case: &Case) -> Self {
        let relative =
            case.tensors().filter_map(|it| numbers::tolerance(it.dtype())).fold(0.0, f64::max);
        let longest = case.tensors().map(TensorRef::len).fold(0, usize::max) as f64;
        let factor =
            (longest.sqrt() / 16.0).max(1.0) * if case.rigour == Rigour::Full { 1.0 } else { 16.0 };
        Self { relative, factor, least_scale: 1.0, noise: 0.0 }
    }

    fn limit(&self, dtype: DType, expected: &[f64]) -> f64 {
        let relative = self.relative.max(numbers::tolerance(dtype).unwrap_or(0.0));
        let scale = expected
            .iter()
            .filter(|it| it.is_finite())
            .fold(self.least_scale, |scale, it| it.abs().max(scale));
        (relative * self.factor).min(0.125) * scale + 8.0 * self.noise
    }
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
    slack: Slack,
) -> Result<Option<Difference>> {
    let (dtype, shape) = (actual.dtype(), actual.shape());
    let found =
        |at: usize, values| Difference { element: format!("`{name}{}`", index(shape, at)), values };
    if let (Some(ours), Some(theirs)) = (numbers::integers(actual)?, numbers::integers(expected)?) {
        let theirs = numbers::integers(&*numbers::from_integers(dtype, shape, &theirs)?)?
            .unwrap_or_default();
        let at = (0..ours.len()).find(|at| ours[*at] != theirs[*at]);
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
        ours == rounded[*at] || ours.is_nan() && theirs.is_nan() || (ours - theirs).abs() <= limit
    };
    let show = |number: f64| {
        if dtype == DType::F64 { format!("{number:?}") } else { format!("{:?}", number as f32) }
    };
    Ok((0..ours.len()).find(|at| !agree(at)).map(|at| found(at, [ours[at], theirs[at]].map(show))))
}
