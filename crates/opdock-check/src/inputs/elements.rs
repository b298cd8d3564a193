//! The elements of made-up tensors.

use crate::case::Rigour;
use crate::numbers;
use fastrand::Rng;
use opdock::{DType, Result, Tensor};
use std::ops::RangeInclusive;

/// What kind of numbers a call gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    /// Floats stay clear of zero, where many functions have a kink. Integers are small.
    Plain,
    Negative,
    /// Zeros, the values of parameters, and many that are equal.
    Repeated,
    /// Floats overflow a careless exponential. Integers cover their whole range.
    Large,
    /// Floats are near the square root of a typical epsilon, so that the epsilon matters.
    Tiny,
    /// Infinities and NaNs, integers of any size, and offsets that leave out some rows.
    Harsh,
}

impl Style {
    pub(crate) fn rigour(self) -> Rigour {
        match self {
            Self::Plain | Self::Negative => Rigour::Full,
            Self::Repeated | Self::Large | Self::Tiny => Rigour::Loose,
            Self::Harsh => Rigour::Memory,
        }
    }

    fn float(self, random: &mut Rng) -> f64 {
        let plain = (0.25 + 1.75 * random.f64()) * if random.bool() { -1.0 } else { 1.0 };
        match self {
            Self::Negative => -plain.abs(),
            Self::Repeated => plain.trunc() + 0.0,
            Self::Large => plain * 64.0,
            Self::Tiny => plain / 4096.0,
            Self::Harsh if random.bool() => {
                [f64::NAN, f64::INFINITY, -f64::INFINITY, -0.0][random.usize(..4)]
            }
            Self::Plain | Self::Harsh => plain,
        }
    }

    /// What integers are drawn from, where the schema sets no end.
    fn integers(self) -> RangeInclusive<i128> {
        match self {
            Self::Plain => -9..=24,
            Self::Negative => -24..=-1,
            Self::Repeated | Self::Tiny => 0..=2,
            Self::Large | Self::Harsh => i128::MIN..=i128::MAX,
        }
    }
}

/// What a schema asks of a tensor's elements.
#[derive(Default)]
pub(crate) struct Demands {
    pub(crate) least: Option<i64>,
    pub(crate) most: Option<i64>,
    pub(crate) is_sorted: bool,
    /// The call's float parameters, which a kernel may compare its elements with.
    pub(crate) landmarks: Vec<f64>,
}

impl Demands {
    /// The integers that are allowed, if the dtype is of integers. There may be none.
    pub(crate) fn range(&self, dtype: DType) -> Option<RangeInclusive<i128>> {
        let (least, most) = numbers::range_of(dtype)?.into_inner();
        let limit = |declared: Option<i64>, own| declared.map_or(own, i128::from);
        Some(limit(self.least, least).max(least)..=limit(self.most, most).min(most))
    }

    fn integers(
        &self,
        allowed: RangeInclusive<i128>,
        shape: &[usize],
        style: Style,
        random: &mut Rng,
    ) -> Vec<i128> {
        let ((mut least, mut most), usual) = (allowed.into_inner(), style.integers());
        if self.least.is_none() && *usual.end() >= least {
            least = least.max(if self.is_sorted { 0 } else { *usual.start() });
        }
        if self.most.is_none() {
            let width = usual.end().saturating_sub(*usual.start());
            most = most.min(least.saturating_add(width));
        }
        // Of a vast range, as many small numbers are drawn as large ones.
        let draw = |_| match most - least > 1 << 26 && random.bool() {
            true => random.i128(-9..=24).clamp(least, most),
            false => random.i128(least..=most),
        };
        let mut all: Vec<i128> = (0..shape.iter().product()).map(draw).collect();
        let row_len = if self.is_sorted { shape.last().copied().unwrap_or(1) } else { all.len() };
        for row in all.chunks_mut(row_len.max(1)) {
            if !self.is_sorted || style != Style::Harsh {
                let ends = if random.bool() { [least, most] } else { [most, least] };
                row.iter_mut().zip(ends).for_each(|(element, end)| *element = end);
            }
            if self.is_sorted { row.sort_unstable() } else { random.shuffle(row) }
        }
        all
    }

    /// A random tensor that meets these demands.
    pub(crate) fn tensor(
        &self,
        dtype: DType,
        shape: &[usize],
        style: Style,
        seed: u64,
    ) -> Result<Tensor> {
        let (mut tensor, mut random) = (Tensor::zeros_of(dtype, shape)?, Rng::with_seed(seed));
        if tensor.is_empty() {
            Ok(tensor)
        } else if let Some(allowed) = self.range(dtype) {
            numbers::from_integers(dtype, shape, &self.integers(allowed, shape, style, &mut random))
        } else if numbers::tolerance(dtype).is_some() {
            let floats = (0..tensor.len()).map(|_| match random.choice(&self.landmarks) {
                Some(landmark) if style == Style::Repeated && random.bool() => Ok(*landmark),
                _ => Ok(style.float(&mut random)),
            });
            numbers::from_floats(dtype, shape, &opdock::internal::try_collect(floats)?)
        } else {
            // In any float format, such bytes make a finite number that is not large.
            tensor.as_mut_bytes()?.fill_with(|| 0x30 | random.u8(..) & 0x8f);
            Ok(tensor)
        }
    }
}
