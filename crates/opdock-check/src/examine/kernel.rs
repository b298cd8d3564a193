//! The checks of one kernel on one case, which need nothing to compare with.

use super::compare::{Slack, difference, index};
use super::harness::Setting;
use super::trial::{Outcome, Results};
use super::{Examiner, Fault, Stop};
use crate::case::{Case, Rigour};
use opdock::ops::Target;
use opdock::ops::schema::Layout;
use opdock::{DType, Result};

/// Outputs are filled with each in turn. An element that keeps both was never written.
const FILLERS: [u8; 2] = [0xa5, 0x5a];
pub(super) const USUAL: Setting = Setting { filler: FILLERS[0], is_at_end: true, has_gaps: false };
const REFILLED: Setting = Setting { filler: FILLERS[1], ..USUAL };
const AT_START: Setting = Setting { is_at_end: false, ..USUAL };
const WITH_GAPS: Setting = Setting { has_gaps: true, ..USUAL };

/// The name of the first result whose bytes differ.
fn first_unlike<'a>(one: &'a Results, other: &Results) -> Option<&'a String> {
    let mut pairs = one.iter().zip(other);
    pairs.find(|((_, a), (_, b))| a.as_bytes().ok() != b.as_bytes().ok()).map(|((name, _), _)| name)
}

impl Examiner<'_> {
    fn unwritten(&self, first: &Results, second: &Results) -> Result<Option<String>> {
        let is_output =
            |name: &String| self.op.schema().outputs().iter().any(|it| it.name == *name);
        for ((name, a), (_, b)) in first.iter().zip(second).filter(|((name, _), _)| is_output(name))
        {
            let mask = if a.dtype() == DType::BOOL { 1 } else { u8::MAX };
            let kept =
                |element: &[u8], filler: u8| element.iter().all(|byte| *byte == filler & mask);
            let size = a.dtype().size().max(1);
            let pairs = a.as_bytes()?.chunks(size).zip(b.as_bytes()?.chunks(size)).enumerate();
            let mut unwritten =
                pairs.filter(|(_, (a, b))| kept(a, FILLERS[0]) && kept(b, FILLERS[1]));
            if let Some((at, _)) = unwritten.next() {
                let (count, first) = (1 + unwritten.count(), index(a.shape(), at));
                return Ok(Some(format!(
                    "{count} of {} elements of `{name}`, from `{name}{first}`",
                    a.len()
                )));
            }
        }
        Ok(None)
    }

    /// Calls a kernel in each setting, and gives its first outcome. `repeats` more calls look for a race.
    pub(super) fn try_kernel(
        &self,
        target: &Target,
        case: &Case,
        repeats: usize,
    ) -> Result<Outcome, Stop> {
        let fault = |kind, detail: String| Err(self.fault(kind, &detail, target, &case.inputs));
        let first = match self.trial(target, USUAL, &case.inputs)? {
            Outcome::Done(first) => first,
            other => return Ok(other),
        };
        let run = |setting| -> Result<Results, Stop> {
            match self.trial(target, setting, &case.inputs)? {
                Outcome::Done(results) => Ok(results),
                Outcome::Refused(why) if self.op.is_pure() => Err(Fault::new(
                    "not repeatable",
                    format!("it took a call, and then refused it: {why}"),
                )
                .into()),
                _ => Ok(Results::new()),
            }
        };
        let takes_gaps = self.arguments.iter().any(|it| it.layout != Layout::Packed);
        let moves = [(AT_START, true, "at other addresses"), (WITH_GAPS, takes_gaps, "with gaps")];
        let moves = moves.into_iter().filter(|(_, applies, _)| *applies && target.device.is_cpu());
        let moved = moves
            .map(|(setting, _, how)| Ok((run(setting)?, how)))
            .collect::<Result<Vec<_>, Stop>>()?;
        if case.rigour == Rigour::Memory {
            return Ok(Outcome::Done(first));
        }
        let refilled = run(REFILLED)?;
        if let Some(detail) = self.unwritten(&first, &refilled)? {
            return fault("output left unwritten", detail);
        } else if !self.op.declaration().pure {
            return Ok(Outcome::Done(first));
        }
        let refill_shows = first_unlike(&first, &refilled);
        for _ in 0..if refill_shows.is_some() { 8 } else { repeats } {
            let again = first_unlike(&first, &run(USUAL)?);
            let other = refill_shows.map(|_| run(REFILLED)).transpose()?;
            if let Some(name) = again.or(other.and_then(|it| first_unlike(&refilled, &it))) {
                return fault(
                    "not repeatable",
                    format!(
                        "`{name}` differs between two calls that are alike, but the op does not say `pure = false`"
                    ),
                );
            }
        }
        if let Some(name) = refill_shows {
            return fault(
                "output left unwritten",
                format!("`{name}` depends on what an output or the workspace held before"),
            );
        }
        // Another address or stride may rightly change the order of a sum.
        for (results, how) in &moved {
            for ((name, ours), (_, theirs)) in first.iter().zip(results) {
                if ours.shape() != theirs.shape() {
                    return fault(
                        "layout matters",
                        format!(
                            "`{name}` has shape {:?}, but {:?} {how}",
                            ours.shape(),
                            theirs.shape()
                        ),
                    );
                } else if let Some(found) = difference(name, theirs, ours, Slack::of(case))? {
                    let [moved, usual] = found.values;
                    return fault(
                        "layout matters",
                        format!("{} is {usual}, but {moved} {how}", found.element),
                    );
                }
            }
        }
        Ok(Outcome::Done(first))
    }
}
