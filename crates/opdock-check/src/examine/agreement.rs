//! Compares a kernel's results with those of other kernels, and with the author's reference.

use super::compare::{EXACT_INTEGERS, Slack, as_floats, difference};
use super::kernel::USUAL;
use super::trial::{Outcome, Results, named};
use super::{Examiner, Fault, Stop};
use crate::case::{Case, Rigour, map_tensors};
use crate::inputs::recipe::dtypes;
use crate::numbers;
use opdock::ops::Target;
use opdock::{DType, Result, TensorRef, Value, fail};

fn has_vast_integers(case: &Case) -> bool {
    let integers = case.tensors().filter_map(|it| numbers::integers(it).ok()?);
    integers.flatten().any(|it| it.abs() > EXACT_INTEGERS)
}

fn widened(tensor: &TensorRef) -> Result<opdock::Tensor> {
    numbers::converted(tensor, DType::F64)
}

/// The same numbers, as far as `float32` can tell.
fn nudged(tensor: &TensorRef) -> Result<opdock::Tensor> {
    let Some(mut all) = numbers::integers(tensor)? else { return tensor.to_contiguous() };
    all.iter_mut().for_each(|it| *it -= *it / EXACT_INTEGERS * 2);
    numbers::from_integers(tensor.dtype(), tensor.shape(), &all)
}

impl Examiner<'_> {
    /// `labels` say where each of the two came from.
    fn check_alike(
        &self,
        both: [&Results; 2],
        labels: [&str; 2],
        target: &Target,
        case: &Case,
    ) -> Result<(), Stop> {
        // A float that comes from such an integer depends on how that was rounded.
        let floats_count = !has_vast_integers(case);
        let is_same_dtype =
            both[0].iter().zip(both[1]).all(|((_, a), (_, b))| a.dtype() == b.dtype());
        let ([one, other], call) = (labels, || self.describe_call(target, &case.inputs));
        for ((name, ours), (_, theirs)) in both[0].iter().zip(both[1]) {
            let is_float = numbers::tolerance(ours.dtype()).is_some();
            let detail = if ours.shape() != theirs.shape() {
                is_same_dtype.then(|| {
                    format!(
                        "`{name}` has shape {:?} from {one} and {:?} from {other}",
                        ours.shape(),
                        theirs.shape()
                    )
                })
            } else if if is_float { floats_count } else { is_same_dtype } {
                let found = difference(name, ours, theirs, Slack::of(case))?;
                found.map(|it| {
                    format!(
                        "{} is {} from {one} and {} from {other}",
                        it.element, it.values[0], it.values[1]
                    )
                })
            } else {
                None
            };
            if let Some(detail) = detail {
                return Err(Fault::new("kernels disagree", format!("{detail}, {}", call())).into());
            }
        }
        Ok(())
    }

    pub(super) fn check_kernels_agree(
        &self,
        answers: &[(&Target, Results)],
        case: &Case,
    ) -> Result<(), Stop> {
        let Some(((target, first), others)) = answers.split_first() else { return Ok(()) };
        for (other, results) in others {
            self.check_alike(
                [first, results],
                [&format!("`{target}`"), &format!("`{other}`")],
                target,
                case,
            )?;
        }
        // The same numbers go to a kernel for a more precise dtype.
        let schema = self.op.schema();
        let picks = |at: &usize| schema.picks_kernel(*at);
        let own = (0..case.inputs.len())
            .filter(picks)
            .find_map(|at| Some(case.inputs[at].tensors().next()?.1.dtype()));
        let Some((own, tolerance)) =
            own.zip(own.and_then(numbers::tolerance)).filter(|_| case.rigour == Rigour::Full)
        else {
            return Ok(());
        };
        let is_finer = |it: &DType| numbers::tolerance(*it).is_some_and(|it| it < tolerance);
        let Some(finer) = dtypes(&self.op).into_iter().filter(is_finer).max_by_key(|it| it.bits())
        else {
            return Ok(());
        };
        let mut inputs = case.inputs.clone();
        for at in (0..inputs.len()).filter(picks) {
            inputs[at] = map_tensors(&inputs[at], |it| numbers::converted(it, finer))?;
        }
        for other in &self.targets {
            if let Outcome::Done(results) = self.witness(other, &inputs)? {
                // Another dtype may rightly round to another integer.
                let results: Results = results
                    .into_iter()
                    .take_while(|(_, it)| numbers::tolerance(it.dtype()).is_some())
                    .collect();
                let is_alike =
                    first.iter().zip(&results).all(|((_, a), (_, b))| a.shape() == b.shape());
                let labels = [format!("`{target}` on {own}"), format!("`{other}` on {finer}")];
                return if is_alike {
                    self.check_alike([first, &results], [&labels[0], &labels[1]], target, case)
                } else {
                    Ok(())
                };
            }
        }
        Ok(())
    }

    /// Calls a kernel only for its results. It may be one that was not written for these inputs.
    pub(super) fn witness(&self, target: &Target, inputs: &[Value]) -> Result<Outcome> {
        match self.trial(target, USUAL, inputs) {
            Err(Stop::Found(_)) => Ok(Outcome::Inapplicable),
            Err(Stop::Error(error)) => Err(error),
            Ok(outcome) => Ok(outcome),
        }
    }

    /// The reference's results, in the order of `like`. The inner error is its refusal.
    fn expected(
        &self,
        case: &Case,
        like: &Results,
        convert: fn(&TensorRef) -> Result<opdock::Tensor>,
    ) -> Result<Result<Results>> {
        let (schema, Some(reference)) = (self.op.schema(), &self.reference) else {
            return Ok(Ok(Results::new()));
        };
        let mut inputs =
            case.inputs.iter().map(|it| map_tensors(it, convert)).collect::<Result<Vec<_>>>()?;
        let returned = match reference(&mut inputs)? {
            Ok(returned) => returned,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let written = schema.inputs().iter().zip(&inputs).filter(|(param, _)| param.is_written());
        let mut results = named(written);
        let is_given =
            |param: &&opdock::ops::schema::Param| like.iter().any(|(name, _)| *name == param.name);
        let (all, given) = (schema.outputs().iter(), schema.outputs().iter().filter(is_given));
        let tensors = returned.iter().filter_map(|it| it.get::<opdock::Tensor>().ok());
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

    /// The first way in which `actual` is unlike `expected`. `noise` is for each result.
    fn mismatch(
        actual: &Results,
        expected: &Results,
        noise: &[f64],
        case: &Case,
    ) -> Result<Option<String>> {
        for (at, ((name, ours), (_, theirs))) in actual.iter().zip(expected).enumerate() {
            let mut slack = Slack::of(case);
            (slack.least_scale, slack.noise) = (0.125, noise.get(at).copied().unwrap_or(0.0));
            if ours.shape() != theirs.shape() {
                return Ok(Some(format!(
                    "`{name}` has shape {:?}, and the reference gives {:?}",
                    ours.shape(),
                    theirs.shape()
                )));
            } else if let Some(found) = difference(name, ours, theirs, slack)? {
                let [ours, theirs] = found.values;
                return Ok(Some(format!(
                    "{} is {ours}, and the reference gives {theirs}",
                    found.element
                )));
            }
        }
        Ok(None)
    }

    pub(super) fn check_reference(
        &self,
        answers: &[(&Target, Results)],
        case: &Case,
    ) -> Result<(), Stop> {
        let Some((_, like)) = answers.first().filter(|_| self.reference.is_some()) else {
            return Ok(());
        };
        let ask = |convert| self.expected(case, like, convert);
        let expected = match ask(TensorRef::to_contiguous)? {
            Ok(expected) => expected,
            Err(refusal) => {
                self.note("the reference refused some calls", || {
                    format!("{refusal}, {}", self.describe_call(answers[0].0, &case.inputs))
                });
                return Ok(());
            }
        };
        for (name, tensor) in like.iter().chain(&expected) {
            if as_floats(tensor)?.is_none() {
                self.note("the reference refused some calls", || {
                    format!("`{name}` is {}, which cannot be compared", tensor.dtype())
                });
                return Ok(());
            }
        }
        self.is_compared.set(self.is_compared.get() || self.is_telling(case, like));
        for (target, actual) in answers {
            let Some(detail) = Self::mismatch(actual, &expected, &[], case)? else { continue };
            // The reference rounds too. How far it moves with more precision, or with the last
            // digits of vast integers, shows what the results can be trusted to.
            let mut others = vec![ask(widened)?];
            others.extend(has_vast_integers(case).then(|| ask(nudged)).transpose()?);
            let others: Vec<Results> = others.into_iter().flatten().collect();
            let mut noise = vec![0.0_f64; expected.len()];
            for (at, (_, other)) in others.iter().flat_map(|it| it.iter().enumerate()) {
                let (ours, theirs) = (as_floats(&expected[at].1)?, as_floats(other)?);
                let gaps =
                    ours.iter().flatten().zip(theirs.iter().flatten()).map(|(a, b)| (a - b).abs());
                noise[at] = gaps.filter(|it| it.is_finite()).fold(noise[at], f64::max);
            }
            let mut is_wrong = true;
            for candidate in [&expected].into_iter().chain(others.first()) {
                is_wrong &= Self::mismatch(actual, candidate, &noise, case)?.is_some();
            }
            if is_wrong {
                return Err(Fault::new(
                    "wrong result",
                    format!("{detail}, {}", self.describe_call(target, &case.inputs)),
                )
                .into());
            }
        }
        Ok(())
    }
}
