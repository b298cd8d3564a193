//! All the checks of one op on one case.

mod agreement;
mod compare;
mod gradients;
mod guard;
mod harness;
mod kernel;
pub(crate) mod reference;
mod search;
mod shrink;
mod trial;

use crate::author::Reference;
use crate::author::reference::Compute;
use crate::case::{Case, Rigour};
use crate::report::Fault;
use opdock::internal::listing;
use opdock::ops::{Isa, Op, Target};
use opdock::{Device, Error, Result};
use opdock_worker::{Argument, Pool, kernel_arguments};
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;
use trial::{Outcome, Results};

/// The device whose kernels are checked besides the CPU's, with its compute capability.
pub(crate) struct Place(Device, Option<u32>);

/// Readies a pool's workers for checks.
pub(crate) fn prepare(pool: &Pool, backend: Option<&str>) -> Result<Place> {
    let (device, capability) = pool.prepare(&harness::PREPARE, vec![backend.into()])?.get()?;
    Ok(Place(device, capability))
}

/// Why the examination of a case has ended early.
enum Stop {
    Found(Fault),
    Error(Error),
}

impl From<Fault> for Stop {
    fn from(found: Fault) -> Self {
        Self::Found(found)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub(crate) struct Examiner<'a> {
    pool: &'a Pool,
    timeout: Duration,
    /// Its functions are the worker's, with no harness.
    pub(crate) op: Op,
    arguments: Vec<Argument>,
    /// Those whose kernels can run here.
    targets: Vec<Target>,
    pub(crate) backward: Option<Box<Self>>,
    reference: Option<Arc<Compute>>,
    wants_optional_outputs: Cell<bool>,

    calls: Cell<usize>,
    /// The targets whose kernels have succeeded on a call for which `is_telling` holds.
    exercised: RefCell<Vec<Target>>,
    is_compared: Cell<bool>,
    gradient_checks: Cell<usize>,
    /// The first note of each kind.
    notes: RefCell<Vec<(&'static str, String)>>,
}

impl<'a> Examiner<'a> {
    pub(crate) fn new(
        pool: &'a Pool,
        Place(device, capability): &Place,
        op: Op,
        timeout: Duration,
    ) -> Result<Self> {
        let can_run = |target: &Target| match target.device.is_cpu() {
            true => Isa::best().includes(target.isa),
            false => {
                let fits = target
                    .architecture
                    .is_none_or(|it| capability.is_some_and(|own| it.runs_on(own)));
                target.device.kind() == device.kind() && fits
            }
        };
        let (mut targets, others): (Vec<_>, Vec<_>) = op.targets().partition(can_run);
        // The other kernels are compared with the first, so a CPU kernel goes first.
        targets.sort_by_key(|target| !target.device.is_cpu());
        let left_out = listing(others.iter().map(Target::to_string));
        let notes = (!others.is_empty()).then_some(("these kernels were not run", left_out));
        Ok(Self {
            pool,
            timeout,
            arguments: kernel_arguments(op.declaration())?,
            op,
            targets,
            backward: None,
            reference: None,
            wants_optional_outputs: true.into(),
            calls: 0.into(),
            exercised: RefCell::default(),
            is_compared: false.into(),
            gradient_checks: 0.into(),
            notes: Vec::from_iter(notes).into(),
        })
    }

    pub(crate) fn compare_with(&mut self, reference: &Reference) {
        let name = self.op.schema().name();
        self.reference = reference.functions.get(name).cloned();
        if self.reference.is_none() {
            self.note("its results were not compared", || {
                format!("the reference has no function `{name}`")
            });
        }
    }

    pub(crate) fn calls(&self) -> usize {
        self.calls.get() + self.backward.as_ref().map_or(0, |it| it.calls())
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        self.notes.borrow().iter().map(|(kind, detail)| format!("{kind}: {detail}")).collect()
    }

    fn note(&self, kind: &'static str, detail: impl FnOnce() -> String) {
        if self.notes.borrow().iter().all(|(known, _)| *known != kind) {
            let note = (kind, detail());
            self.notes.borrow_mut().push(note);
        }
    }

    /// Whether a successful call tested the results: it had elements, and not `Rigour::Memory`.
    fn is_telling(&self, case: &Case, results: &Results) -> bool {
        let may_be_empty = !self.op.schema().bounds().is_empty() || results.is_empty();
        let has_elements = may_be_empty || results.iter().any(|(_, it)| !it.is_empty());
        has_elements && !case.has_empty_tensor() && case.rigour != Rigour::Memory
    }

    /// Calls each kernel that the op could choose for a case. Gives why the last one refused, if all did.
    fn examine(
        &self,
        case: &Case,
        with_gradients: bool,
        repeats: usize,
    ) -> Result<Option<String>, Stop> {
        let (mut answers, mut witnesses, mut taken, mut refusal) =
            (Vec::new(), Vec::new(), Vec::new(), None);
        for target in &self.targets {
            // The op would pick an earlier kernel here, so this one need not handle the case.
            if taken.contains(&target.place()) {
                if let Outcome::Done(results) = self.witness(target, &case.inputs)? {
                    witnesses.push((target, results));
                }
                continue;
            }
            match self.try_kernel(target, case, repeats)? {
                Outcome::Inapplicable => continue,
                Outcome::Refused(why) => {
                    self.note("some calls were refused", || why.clone());
                    refusal = Some(why);
                }
                Outcome::Done(results) => {
                    let mut exercised = self.exercised.borrow_mut();
                    let is_new = self.is_telling(case, &results) && !exercised.contains(target);
                    exercised.extend(is_new.then(|| target.clone()));
                    answers.push((target, results));
                }
            }
            taken.push(target.place());
        }
        if answers.is_empty() {
            return Ok(Some(refusal.unwrap_or_else(|| "no kernel takes it".to_owned())));
        } else if case.rigour != Rigour::Memory {
            self.check_reference(&answers, case)?;
            if self.op.declaration().pure {
                answers.extend(witnesses);
                self.check_kernels_agree(&answers, case)?;
                if with_gradients {
                    self.check_gradients(answers[0].0, &answers[0].1, case)?;
                }
            }
        }
        Ok(None)
    }
}
