//! Compares a backward op with finite differences of its forward op.
//!
//! The function that is differentiated is the sum of the outputs, each element weighted by the
//! made-up gradient that the backward op is given for it.

use super::compare::{as_floats, index, largest};
use super::kernel::USUAL;
use super::trial::{Outcome, Results};
use super::{Examiner, Fault, Stop};
use crate::case::Case;
use crate::inputs::elements::{Demands, Style};
use crate::numbers;
use opdock::ops::{Target, value_of};
use opdock::{DType, Result, Tensor, Value};

/// How many elements of each input are tried.
const SAMPLES: usize = 12;

fn find<'a>(tensors: &'a Results, name: &str) -> Option<&'a Tensor> {
    tensors.iter().find(|(known, _)| known == name).map(|(_, tensor)| tensor)
}

fn elements(tensor: &Tensor) -> Result<Vec<f64>> {
    as_floats(tensor).map(Option::unwrap_or_default)
}

struct Problem<'a> {
    forward: &'a Examiner<'a>,
    target: &'a Target,
    inputs: &'a [Value],
    /// For each output that the backward op takes a gradient of, that gradient.
    weights: Results,
}

impl Problem<'_> {
    /// The weighted sum, with one element of the input at `position` moved by `step`.
    fn loss(&self, position: usize, element: usize, step: f64) -> Result<Option<f64>, Stop> {
        let (mut inputs, input) = (self.inputs.to_vec(), self.inputs[position].get::<Tensor>()?);
        let mut values = elements(&input)?;
        values[element] += step;
        inputs[position] = numbers::from_floats(input.dtype(), input.shape(), &values)?.into();
        let Outcome::Done(outputs) = self.forward.trial(self.target, USUAL, &inputs)? else {
            return Ok(None);
        };
        let mut sum = 0.0;
        for (name, weights) in &self.weights {
            let Some(output) = find(&outputs, name).filter(|it| it.shape() == weights.shape())
            else {
                return Ok(None);
            };
            sum += elements(output)?
                .iter()
                .zip(elements(weights)?)
                .map(|(output, weight)| output * weight)
                .sum::<f64>();
        }
        Ok(Some(sum))
    }

    /// Runs the backward op, and keeps the gradients that it was given.
    fn gradients(&mut self, backward: &Examiner<'_>, outputs: &Results) -> Result<Results, Stop> {
        let mut args = Vec::new();
        for (param, seed) in backward.op.schema().inputs().iter().zip(1000..) {
            let input =
                self.forward.op.schema().position(&param.name).and_then(|at| self.inputs.get(at));
            let gradient_of = param
                .name
                .strip_prefix("grad_")
                .and_then(|name| Some((name, find(outputs, name)?)));
            args.push(match (input, gradient_of) {
                (Some(input), _) => input.clone(),
                (None, Some((name, output))) => {
                    let weights = Demands::default().tensor(
                        output.dtype(),
                        output.shape(),
                        Style::Plain,
                        seed,
                    )?;
                    self.weights.push((name.to_owned(), weights.clone()));
                    weights.into()
                }
                (None, None) => match param.scalar() {
                    Some(scalar) => scalar.default.as_ref().map(value_of).into(),
                    None => find(outputs, &param.name).cloned().into(),
                },
            });
        }
        for target in &backward.targets {
            match backward.trial(target, USUAL, &args) {
                Ok(Outcome::Done(gradients)) => return Ok(gradients),
                Err(Stop::Found(found)) => {
                    let detail = format!("in its backward op, {}", found.detail);
                    return Err(Fault::new(found.kind, detail).into());
                }
                outcome => drop(outcome?),
            }
        }
        Ok(Results::new())
    }

    /// Describes the first element whose gradient is wrong.
    fn mismatch(&self, name: &str, gradient: &Tensor) -> Result<Option<String>, Stop> {
        let position =
            name.strip_prefix("grad_").and_then(|input| self.forward.op.schema().position(input));
        let Some((position, input)) =
            position.and_then(|at| Some((at, self.inputs[at].as_tensor()?)))
        else {
            return Ok(None);
        };
        if input.shape() != gradient.shape() {
            return Ok(Some(format!(
                "`{name}` has shape {:?}, and its input has {:?}",
                gradient.shape(),
                input.shape()
            )));
        }
        // Powers of two, so that a step is exact.
        let dtypes = self.weights.iter().map(|(_, it)| it.dtype()).chain([input.dtype()]);
        let (step, tolerance) = match dtypes.min_by_key(|it| it.bits()) {
            Some(DType::F64) => (0.5_f64.powi(20), 1e-5),
            Some(DType::F32) => (0.5_f64.powi(8), 2e-2),
            _ => return Ok(None),
        };
        let claimed = elements(gradient)?;
        let scale = largest(&claimed, 1.0);
        let evenly = (0..claimed.len()).step_by(claimed.len().div_ceil(SAMPLES).max(1));
        for at in evenly.chain(claimed.len().checked_sub(1)) {
            let [below, here, above] = [-step, 0.0, step].map(|step| self.loss(position, at, step));
            let (Some(below), Some(here), Some(above)) = (below?, here?, above?) else { continue };
            // At a kink, any slope between those of the two sides is right.
            let (left, right, slack) =
                ((here - below) / step, (above - here) / step, tolerance * scale);
            if !(left + right).is_finite() {
                continue;
            }
            self.forward.gradient_checks.set(self.forward.gradient_checks.get() + 1);
            if !(left.min(right) - slack..=left.max(right) + slack).contains(&claimed[at]) {
                let (index, slope) = (index(input.shape(), at), (left + right) / 2.0);
                return Ok(Some(format!(
                    "`{name}{index}` is {}, and finite differences give {}",
                    claimed[at] as f32, slope as f32
                )));
            }
        }
        Ok(None)
    }
}

impl Examiner<'_> {
    pub(super) fn check_gradients(
        &self,
        target: &Target,
        outputs: &Results,
        case: &Case,
    ) -> Result<(), Stop> {
        let Some(backward) = &self.backward else { return Ok(()) };
        let mut problem =
            Problem { forward: self, target, inputs: &case.inputs, weights: Results::new() };
        for (name, gradient) in problem.gradients(backward, outputs)? {
            if let Some(detail) = problem.mismatch(&name, &gradient)? {
                return Err(self.fault("wrong gradient", &detail, target, &case.inputs));
            }
        }
        Ok(())
    }
}
