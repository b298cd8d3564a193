//! Compares a kernel's results with the author's reference.

use super::agreement::has_vast_integers;
use super::compare::{EXACT_INTEGERS, Slack, as_floats, difference};
use super::trial::{Results, named};
use super::{Examiner, Stop};
use crate::case::{Case, Rigour, map_tensors};
use crate::numbers;
use opdock::abi::kTVMFFIFloat;
use opdock::ops::Target;
use opdock::ops::schema::Param;
use opdock::{DType, Result, Tensor, TensorRef, Value, fail};

pub(crate) const WRONG_RESULT: &str = "wrong result";
pub(crate) const REFERENCE_FAILED: &str = "reference failed";

/// A few units in the last place of a `float32`.
const NUDGE: f64 = 1.0 / (1 << 21) as f64;

/// An input in `float64`, with each number moved by up to `by` of itself. Equal ones stay equal.
fn nudged(input: &Value, by: f64, seed: u64) -> Result<Value> {
    if input.type_index() == kTVMFFIFloat {
        return Ok((input.get::<f64>()? * (1.0 + by / 4.0)).into());
    }
    map_tensors(input, |tensor| {
        let Some(mut all) = numbers::floats(tensor)? else { return tensor.to_contiguous() };
        all.iter_mut().for_each(|it| {
            *it *= 1.0 + by * (2.0 * fastrand::Rng::with_seed(it.to_bits() ^ seed).f64() - 1.0)
        });
        numbers::from_floats(DType::F64, tensor.shape(), &all)
    })
}

/// Moves each integer above 2^24 by about as much as rounding it to `float32` could.
fn with_integers_nudged(tensor: &TensorRef) -> Result<Tensor> {
    let Some(mut all) = numbers::integers(tensor)? else { return tensor.to_contiguous() };
    all.iter_mut().for_each(|it| *it -= *it / EXACT_INTEGERS * 2);
    numbers::from_integers(tensor.dtype(), tensor.shape(), &all)
}

/// Raises each element's noise to how far `other` is from `expected`. With `spreads`, a float's
/// rises to the most in its tensor, and an integer's stays.
fn add_noise(
    noise: &mut [Vec<f64>],
    expected: &Results,
    other: &Results,
    spreads: bool,
) -> Result<()> {
    for (noise, ((_, ours), (_, theirs))) in noise.iter_mut().zip(expected.iter().zip(other)) {
        let [ours_floats, theirs_floats] =
            [as_floats(ours)?, as_floats(theirs)?].map(Option::unwrap_or_default);
        let gaps = ours_floats.iter().zip(&theirs_floats).map(|(a, b)| (a - b).abs());
        let gaps = gaps.map(|gap| if gap.is_finite() { gap } else { 0.0 });
        let most = gaps.clone().fold(0.0, f64::max)
            * f64::from(numbers::tolerance(ours.dtype()).is_some());
        if ours.shape() == theirs.shape() {
            for (noise, gap) in noise.iter_mut().zip(gaps) {
                *noise = noise.max(if spreads { most } else { gap });
            }
        }
    }
    Ok(())
}

/// The first way in which `actual` is unlike `expected`.
fn mismatch(
    actual: &Results,
    expected: &Results,
    noise: &[Vec<f64>],
    case: &Case,
) -> Result<Option<String>> {
    for (((name, ours), (_, theirs)), noise) in actual.iter().zip(expected).zip(noise) {
        if ours.shape() != theirs.shape() {
            return Ok(Some(format!(
                "`{name}` has shape {:?}, and the reference gives {:?}",
                ours.shape(),
                theirs.shape()
            )));
        } else if let Some(found) =
            difference(name, ours, theirs, Slack::of(case).with_noise(noise))?
        {
            let [ours, theirs] = found.values;
            return Ok(Some(format!(
                "{} is {ours}, and the reference gives {theirs}",
                found.element
            )));
        }
    }
    Ok(None)
}

impl Examiner<'_> {
    /// The reference's results, in the order of `like`. The inner error is its refusal.
    fn expected(
        &self,
        case: &Case,
        like: &Results,
        convert: &dyn Fn(&Value) -> Result<Value>,
    ) -> Result<Result<Results>> {
        let (schema, Some(reference)) = (self.op.schema(), &self.reference) else {
            return Ok(Ok(Results::new()));
        };
        let mut inputs = case.inputs.iter().map(convert).collect::<Result<Vec<_>>>()?;
        let returned = match reference(&mut inputs)? {
            Ok(returned) => returned,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let written = schema.inputs().iter().zip(&inputs).filter(|(param, _)| param.is_written());
        let mut results = named(written);
        let is_given = |param: &&Param| like.iter().any(|(name, _)| *name == param.name);
        let (all, given) = (schema.outputs().iter(), schema.outputs().iter().filter(is_given));
        let tensors = returned.iter().filter_map(|it| it.get::<Tensor>().ok());
        if returned.len() == all.len() {
            results.extend(named(all.zip(&returned).filter(|(param, _)| is_given(param))));
        } else if returned.len() == given.clone().count() {
            results.extend(named(given.zip(&returned)));
        } else if returned.len() == like.len() {
            // It has returned the `mut` inputs too.
            results = like.iter().map(|(name, _)| name.clone()).zip(tensors).collect();
        }
        if results.len() != like.len() || returned.len() > like.len().max(schema.outputs().len()) {
            let names = opdock::internal::listing(schema.outputs().iter().map(|it| &it.name));
            fail!(
                TypeError,
                "its reference returned {} values, but its outputs are: {names}",
                returned.len()
            );
        }
        Ok(Ok(results))
    }

    /// Whether a mismatch is only the reference's own rounding. Each element may be off by as much
    /// as the reference's result moves in `float64`, or when its inputs' last digits change.
    fn is_rounding(&self, actual: &Results, expected: &Results, case: &Case) -> Result<bool> {
        let ask = |convert: &dyn Fn(&Value) -> Result<Value>| {
            self.expected(case, actual, convert).map(Result::ok)
        };
        let mut noise: Vec<_> = expected.iter().map(|(_, it)| vec![0.0; it.len()]).collect();
        let precise = ask(&|input| nudged(input, 0.0, 0))?;
        let vast =
            has_vast_integers(case).then(|| ask(&|input| map_tensors(input, with_integers_nudged)));
        for other in precise.iter().chain(&vast.transpose()?.flatten()) {
            add_noise(&mut noise, expected, other, true)?;
        }
        // Inputs in `float64` are rounded far less than this.
        let is_fine = |it: DType| numbers::tolerance(it).is_none() || it == DType::F64;
        let is_double = case.tensors().all(|it| is_fine(it.dtype()))
            && actual.iter().all(|(_, it)| is_fine(it.dtype()));
        let size = if is_double { NUDGE / (1 << 29) as f64 } else { NUDGE };
        for (by, seed) in [size, -size].repeat(3).into_iter().zip([0, 0, 1, 1, 2, 2]) {
            if let Some(other) = ask(&|input| nudged(input, by, seed))? {
                add_noise(&mut noise, expected, &other, false)?;
            }
        }
        for candidate in [expected].into_iter().chain(&precise) {
            if mismatch(actual, candidate, &noise, case)?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn check_reference(
        &self,
        answers: &[(&Target, Results)],
        case: &Case,
    ) -> Result<(), Stop> {
        let Some((first, like)) = answers.first().filter(|_| self.reference.is_some()) else {
            return Ok(());
        };
        let refused = |why: &str| {
            self.note("the reference refused some calls", || {
                format!("{why}, {}", self.describe_call(first, &case.inputs))
            });
            Ok(())
        };
        let is_telling = self.is_telling(case, like);
        // An empty or extreme case may rightly raise, as `np.max([])` does.
        let is_ordinary = case.rigour == Rigour::Full && is_telling;
        let copy = |input: &Value| map_tensors(input, TensorRef::to_contiguous);
        let expected = match self.expected(case, like, &copy)? {
            Ok(expected) => expected,
            Err(error) if is_ordinary && error.kind() != "NotImplementedError" => {
                return Err(self.fault(REFERENCE_FAILED, &error.message(), first, &case.inputs));
            }
            Err(error) => return refused(&error.message()),
        };
        for (name, tensor) in like.iter().chain(&expected) {
            if as_floats(tensor)?.is_none() {
                return refused(&format!(
                    "`{name}` is {}, which cannot be compared",
                    tensor.dtype()
                ));
            }
        }
        self.is_compared.set(self.is_compared.get() || is_telling);
        for (target, actual) in answers {
            if let Some(detail) =
                mismatch(actual, &expected, &vec![Vec::new(); expected.len()], case)?
                && !self.is_rounding(actual, &expected, case)?
            {
                return Err(self.fault(WRONG_RESULT, &detail, target, &case.inputs));
            }
        }
        Ok(())
    }
}
