//! Compares a kernel's results with those of other kernels.

use super::compare::{Difference, EXACT_INTEGERS, Slack, difference};
use super::kernel::USUAL;
use super::trial::{Outcome, Results};
use super::{Examiner, Stop};
use crate::case::{Case, Rigour, map_tensors};
use crate::inputs::recipe::dtypes;
use crate::numbers;
use opdock::ops::Target;
use opdock::{DType, Result, Value};

pub(super) fn has_vast_integers(case: &Case) -> bool {
    let integers = case.tensors().filter_map(|it| numbers::integers(it).ok()?);
    integers.flatten().any(|it| it.abs() > EXACT_INTEGERS)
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
        // Floats computed from integers above 2^24 depend on how those were rounded.
        let floats_count = !has_vast_integers(case);
        let is_same_dtype =
            both[0].iter().zip(both[1]).all(|((_, a), (_, b))| a.dtype() == b.dtype());
        let [one, other] = labels;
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
                let found =
                    difference(name, ours, theirs, Slack::of(case).between_kernels(ours.len()))?;
                found.map(|Difference { element, values: [ours, theirs] }| {
                    format!("{element} is {ours} from {one} and {theirs} from {other}")
                })
            } else {
                None
            };
            if let Some(detail) = detail {
                return Err(self.fault("kernels disagree", &detail, target, &case.inputs));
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

    /// Calls a kernel only for its results. Faults are ignored, as it may not be meant for these.
    pub(super) fn witness(&self, target: &Target, inputs: &[Value]) -> Result<Outcome> {
        match self.trial(target, USUAL, inputs) {
            Err(Stop::Found(_)) => Ok(Outcome::Inapplicable),
            Err(Stop::Error(error)) => Err(error),
            Ok(outcome) => Ok(outcome),
        }
    }
}
