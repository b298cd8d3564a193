//! Goes through an op's cases until one shows a fault.

use super::harness::{STRAY_READ, STRAY_WRITE};
use super::{Examiner, Fault, Stop};
use crate::case::{Case, Rigour};
use crate::inputs::elements::Style;
use crate::inputs::recipe::Recipe;
use crate::inputs::survey::survey;
use crate::numbers;
use opdock::internal::listing;
use opdock::ops::Target;
use opdock::ops::schema::Param;
use opdock::{Result, TensorRef, Value};
use std::time::{Duration, Instant};

/// A case with more elements gets no finite differences, and is repeated to look for a race.
const SMALL: usize = 1024;
/// Finite differences stop after this many, for each dtype.
const GRADIENT_CHECKS: usize = 400;
/// A call that takes less is mostly overhead.
const QUICK: Duration = Duration::from_millis(3);

impl Examiner<'_> {
    /// Examines a case with and without the outputs that a caller may ask for.
    fn examine_both_ways(
        &self,
        case: &Case,
        with_gradients: bool,
        repeats: usize,
    ) -> Result<Option<String>, Stop> {
        let refusal = self.examine(case, with_gradients, repeats)?;
        if self.outputs_by_request().next().is_some() {
            self.wants_optional_outputs.set(false);
            self.examine(case, false, 0)?;
            self.wants_optional_outputs.set(true);
        }
        Ok(refusal)
    }

    /// Predicts from smaller calls whether a large one would be slow enough to be taken for a hang.
    fn would_take_long(&self, recipe: &Recipe<'_>) -> Result<bool> {
        let time = |recipe: Recipe<'_>| {
            let (inputs, mut least) = (recipe.case()?.inputs, Duration::MAX);
            for _ in 0..3 {
                let start = Instant::now();
                self.targets.iter().try_for_each(|it| self.witness(it, &inputs).map(drop))?;
                least = least.min(start.elapsed());
                if least < QUICK {
                    break;
                }
            }
            Ok::<_, opdock::Error>(least)
        };
        let Some(sixteenth) = recipe.cut_down(16).map(time).transpose()?.filter(|it| *it >= QUICK)
        else {
            return Ok(false);
        };
        let is_steep =
            recipe.cut_down(64).map(time).transpose()?.is_some_and(|it| sixteenth > 8 * it);
        let is_slow = is_steep || sixteenth > self.timeout / 32 && sixteenth < self.timeout;
        if is_slow {
            self.note("the largest calls were left out", || {
                "its time grows quickly with its sizes".into()
            });
        }
        Ok(is_slow)
    }

    fn search_made_up(&self) -> Result<Option<(Fault, Case)>> {
        let (mut dtype, mut budget, mut spares_harsh) = (None, 0, false);
        for recipe in survey(&self.op, &self.targets) {
            if spares_harsh && recipe.style == Style::Harsh || self.would_take_long(&recipe)? {
                continue;
            } else if dtype.replace(recipe.dtype) != Some(recipe.dtype) {
                budget = self.gradient_checks.get() + GRADIENT_CHECKS;
            }
            let case = recipe.case()?;
            let with_gradients = recipe.style == Style::Plain
                && case.len() <= SMALL
                && (self.gradient_checks.get() < budget || recipe.mix != 0);
            let repeats = if case.len() > SMALL { 3 } else { 0 };
            match self.examine_both_ways(&case, with_gradients, repeats) {
                Ok(_) => {}
                Err(Stop::Error(error)) => return Err(error),
                // A kernel may rightly loop 2^63 times if a parameter says so.
                Err(Stop::Found(found)) if found.kind == "hang" && recipe.has_vast_parameter() => {
                    self.note("a vast parameter took too long", || found.detail);
                    spares_harsh = true;
                }
                Err(Stop::Found(found)) => {
                    let (recipe, found) = self.shrink(recipe, found)?;
                    if ["crash", "hang", STRAY_READ, STRAY_WRITE].contains(&found.kind) {
                        self.note_open_integers(&recipe.case()?);
                    }
                    return Ok(Some((found, recipe.case()?)));
                }
            }
        }
        Ok(None)
    }

    /// Notes an integer tensor with no range in the schema, as a made-up index may be the cause.
    fn note_open_integers(&self, case: &Case) {
        let is_open = |(param, input): &(&Param, &Value)| {
            let is_integer = |(_, it): (_, &TensorRef)| {
                numbers::range_of(it.dtype()).is_some_and(|it| *it.end() > 1)
            };
            param.tensor().is_some_and(|it| it.range.is_none()) && input.tensors().any(is_integer)
        };
        if let Some((param, _)) = self.op.schema().inputs().iter().zip(&case.inputs).find(is_open) {
            let advice = "if that is too many, give it a range such as `in 0..N`, or give cases";
            self.note("the schema allows any integers", || {
                format!("in `{}`; {advice}", param.name)
            });
        }
    }

    /// Tries the author's cases, smallest first. Shrinking one could make it invalid.
    fn search_given(&self, mut cases: Vec<Case>) -> Result<Option<(Fault, Case)>> {
        cases.sort_by_key(Case::len);
        for case in cases {
            let with_gradients = case.rigour == Rigour::Full && case.len() <= 16 * SMALL;
            let found = match self.examine_both_ways(&case, with_gradients, 16) {
                Ok(None) => continue,
                Ok(Some(refusal)) => Fault::new("case refused", refusal),
                Err(Stop::Found(found)) => found,
                Err(Stop::Error(error)) => return Err(error),
            };
            return Ok(Some((found, case)));
        }
        Ok(None)
    }

    /// The first fault, with a case that shows it. Without `cases`, inputs are made up.
    pub(crate) fn search(&self, cases: Vec<Case>) -> Result<Option<(Fault, Option<Case>)>> {
        let are_given = !cases.is_empty();
        let needs_results = !are_given
            || cases.iter().any(|it| it.rigour != Rigour::Memory && !it.has_empty_tensor());
        if let Some((fault, case)) =
            if are_given { self.search_given(cases) } else { self.search_made_up() }?
        {
            return Ok(Some((fault, Some(case))));
        }
        let missed = self.targets.iter().filter(|target| !self.exercised.borrow().contains(target));
        let missed: Vec<String> = missed.map(Target::to_string).collect();
        let unchecked = if self.targets.is_empty() {
            "none of its kernels can run here: try `--backend`".to_owned()
        } else if !missed.is_empty() && !are_given {
            format!("no made-up call succeeded in {}: give it cases", listing(&missed))
        } else if self.reference.is_some() && !self.is_compared.get() && needs_results {
            "the reference took no call".to_owned()
        } else {
            if !missed.is_empty() && needs_results {
                self.note("no case reached", || listing(&missed));
            }
            if self.backward.is_some() && self.gradient_checks.get() == 0 {
                self.note("its gradients were not checked", || {
                    "that needs a pure op, and small calls in float32 or float64".into()
                });
            }
            return Ok(None);
        };
        Ok(Some((Fault::new("not checked", unchecked), None)))
    }
}
