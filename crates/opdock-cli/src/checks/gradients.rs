//! Compares a backward op with finite differences of its forward op.
//!
//! The function that is differentiated is the sum of the outputs, each element weighted by the
//! made-up gradient that the backward op is given for it.

use super::{Log, trial};
use crate::inputs;
use crate::numbers;
use crate::sizes::Sizes;
use opdock::ops::{Executor, Op};
use opdock::{DType, Result, Tensor, Value};

/// How many elements of each input are tried.
const SAMPLES: usize = 24;

struct OnCpu;

impl Executor for OnCpu {}

type Named = Vec<(String, Tensor)>;

fn find<'a>(tensors: &'a Named, name: &str) -> Option<&'a Tensor> {
    tensors.iter().find(|(known, _)| known == name).map(|(_, tensor)| tensor)
}

fn elements(tensor: &Tensor) -> Result<Vec<f64>> {
    numbers::read(tensor).map(Option::unwrap_or_default)
}

struct Problem<'a> {
    op: &'a Op,
    inputs: Vec<Value>,
    /// For each output that the backward op takes a gradient of, that gradient.
    weights: Named,
}

impl Problem<'_> {
    /// The inputs, with copies of the tensors so that the op cannot change them.
    fn fresh_inputs(&self) -> Result<Vec<Value>> {
        let copy = |input: &Value| {
            input
                .as_tensor()
                .map_or_else(|| Ok(input.clone()), |tensor| tensor.to_contiguous().map(Value::from))
        };
        self.inputs.iter().map(copy).collect()
    }

    /// The weighted sum, with one element of the input at `position` moved by `step`.
    fn loss(
        &self,
        position: usize,
        element: usize,
        step: f64,
        log: &mut Log<'_>,
    ) -> Result<Option<f64>> {
        let mut inputs = self.fresh_inputs()?;
        let mut moved: Tensor =
            std::mem::take(&mut inputs[position]).get::<Tensor>()?.to_contiguous()?;
        let values = elements(&moved)?;
        numbers::fill(&mut moved, |at| values[at] + if at == element { step } else { 0.0 })?;
        inputs[position] = moved.into();
        let Some(outputs) = trial::call(self.op, &OnCpu, &inputs, "for finite differences", log)
        else {
            return Ok(None);
        };
        let mut sum = 0.0;
        for (name, weights) in &self.weights {
            let output = find(&outputs, name).map(elements).transpose()?.unwrap_or_default();
            sum += output
                .iter()
                .zip(elements(weights)?)
                .map(|(output, weight)| output * weight)
                .sum::<f64>();
        }
        Ok(Some(sum))
    }

    /// Runs the backward op, and keeps the gradients that it was given.
    fn gradients(&mut self, backward: &Op, log: &mut Log<'_>) -> Result<Option<Named>> {
        let Some(outputs) =
            trial::call(self.op, &OnCpu, &self.fresh_inputs()?, "for its gradients", log)
        else {
            return Ok(None);
        };
        let (forward_inputs, mut args) = (self.fresh_inputs()?, Vec::new());
        for (param, seed) in backward.schema().inputs().iter().zip(1000..) {
            let input =
                self.op.schema().position(&param.name).and_then(|at| forward_inputs.get(at));
            let gradient_of = param
                .name
                .strip_prefix("grad_")
                .and_then(|name| Some((name, find(&outputs, name)?)));
            args.push(match (input, gradient_of) {
                (Some(input), _) => input.clone(),
                (None, Some((name, output))) => {
                    let mut weights = output.to_contiguous()?;
                    inputs::fill(&mut weights, seed)?;
                    self.weights.push((name.to_owned(), weights.to_contiguous()?));
                    weights.into()
                }
                (None, None) => find(&outputs, &param.name).cloned().into(),
            });
        }
        Ok(trial::call(backward, &OnCpu, &args, &format!("in `{}`", backward.name()), log))
    }

    /// Describes the first element whose gradient is wrong.
    fn mismatch(&self, name: &str, gradient: &Tensor, log: &mut Log<'_>) -> Result<Option<String>> {
        let position =
            name.strip_prefix("grad_").and_then(|input| self.op.schema().position(input));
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
        let (step, tolerance) = match input.dtype() {
            DType::F64 => (0.5_f64.powi(20), 1e-5),
            DType::F32 => (0.5_f64.powi(8), 2e-2),
            _ => return Ok(None),
        };
        let claimed = elements(gradient)?;
        let scale = claimed
            .iter()
            .filter(|value| value.is_finite())
            .fold(1.0, |scale, value| value.abs().max(scale));
        for at in (0..claimed.len()).step_by(claimed.len().div_ceil(SAMPLES).max(1)) {
            let [below, here, above] =
                [-step, 0.0, step].map(|step| self.loss(position, at, step, log));
            let (Some(below), Some(here), Some(above)) = (below?, here?, above?) else { continue };
            // At a kink, any slope between those of the two sides is right.
            let (left, right, slack) =
                ((here - below) / step, (above - here) / step, tolerance * scale);
            if (left + right).is_finite()
                && !(left.min(right) - slack..=left.max(right) + slack).contains(&claimed[at])
            {
                return Ok(Some(format!(
                    "element {at} of `{name}` is {}, and finite differences give {}",
                    claimed[at],
                    (left + right) / 2.0
                )));
            }
        }
        Ok(None)
    }
}

pub fn check(op: &Op, backward: &Op, log: &mut Log<'_>) -> Result<()> {
    let schema = op.schema();
    let dims = [3, 4, 2].into_iter().cycle().take(schema.dim_names().len()).collect();
    let sizes = Sizes { dims, batch: vec![2], ..Sizes::uniform(schema, 3) };
    let mut compared = false;
    for dtype in
        inputs::dtypes(op).into_iter().filter(|dtype| [DType::F32, DType::F64].contains(dtype))
    {
        let Some(inputs) =
            inputs::generate(op, &sizes, dtype, |_, dtype, shape| Tensor::zeros_of(dtype, shape))?
        else {
            continue;
        };
        let mut problem = Problem { op, inputs, weights: Vec::new() };
        for (name, gradient) in problem.gradients(backward, log)?.unwrap_or_default() {
            compared = true;
            if let Some(mismatch) = problem.mismatch(&name, &gradient, log)? {
                log.fault("wrong gradient", mismatch);
            }
        }
    }
    if !compared {
        log.note(
            "its gradients were not checked",
            "that needs calls in float32 or float64 on the CPU that succeed",
        );
    }
    Ok(())
}
