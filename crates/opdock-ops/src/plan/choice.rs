//! Picks the kernel for a call.

use super::Decisions;
use super::bindings::CallFacts;
use crate::executor::InPlace;
use crate::schema::join;
use crate::{Executor, Isa, Op, Target};
use opdock_core::{DType, Device, Error, Result, Value, ensure, error};

/// What a kernel's target is compared with.
struct Situation<'a> {
    op: &'a Op,
    values: &'a [Value],
    decisions: &'a Decisions,
    executor: &'a dyn Executor,
    isa: Isa,
}

impl Op {
    #[inline(always)]
    pub(super) fn choose_kernel(
        &self,
        values: &[Value],
        executor: Option<&dyn Executor>,
        decisions: &mut Decisions,
    ) -> Result<()> {
        let device = decisions.caller_device;
        let (kernel, kernel_device) = match executor {
            None => {
                let situation =
                    Situation { op: self, values, decisions, executor: &InPlace, isa: Isa::best() };
                (situation.kernel_on(device)?.ok_or_else(|| situation.no_kernel())?, device)
            }
            Some(executor) => {
                let isa = executor.isa();
                let chosen =
                    Situation { op: self, values, decisions, executor, isa }.on_executor()?;
                if chosen.1 != device {
                    decisions.footprints.give_up();
                }
                chosen
            }
        };
        (decisions.kernel, decisions.kernel_device) = (kernel, kernel_device);
        Ok(())
    }
}

impl Situation<'_> {
    #[inline(never)]
    fn on_executor(&self) -> Result<(usize, Device)> {
        let (device, executor) = (self.decisions.caller_device, self.executor);
        if let Some(own) = executor.device() {
            ensure!(
                device == own,
                ValueError,
                "its tensors are on {device}, but the backend runs on {own}"
            );
        }
        let is_admitted = executor.admits(self.op)?;
        let can_fall_back = executor.falls_back_to_cpu() && !device.is_cpu();
        ensure!(is_admitted || can_fall_back, NotImplementedError, "the backend refuses it");
        for place in
            is_admitted.then_some(device).into_iter().chain(can_fall_back.then_some(Device::CPU))
        {
            if let Some(kernel) = self.kernel_on(place)? {
                return Ok((kernel, place));
            }
        }
        Err(self.no_kernel())
    }

    /// The position of the first kernel that applies. They are in order of preference.
    #[inline(always)]
    fn kernel_on(&self, device: Device) -> Result<Option<usize>> {
        for (at, (target, _)) in self.op.declaration().kernels.iter().enumerate() {
            if target.device.kind() == device.kind()
                && self.isa.includes(target.isa)
                && (target.dtype.is_none() || target.dtype == self.dtype())
                && (target.architecture.is_none() && target.when.is_none()
                    || self.meets(at, target, device)?)
            {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    #[inline(never)]
    fn meets(&self, at: usize, target: &Target, device: Device) -> Result<bool> {
        let holds =
            self.op.rules().conditions[at].as_ref().is_none_or(|it| it.holds(&self.facts()));
        match target.architecture.filter(|_| holds) {
            Some(needed) => Ok(needed.runs_on(self.executor.compute_capability(device)?)),
            None => Ok(holds),
        }
    }

    fn facts(&self) -> CallFacts<'_> {
        CallFacts { bindings: &self.decisions.bindings, values: self.values }
    }

    /// The dtype that picks the kernel: the first variable's, or else the first tensor's.
    #[inline]
    fn dtype(&self) -> Option<DType> {
        let dtype_at = |at: usize| match self.values[at].tensors().next() {
            Some((_, tensor)) => Some(tensor.dtype()),
            None => Some(self.decisions.outputs.iter().find(|output| output.at == at)?.dtype),
        };
        let of_first = || self.op.rules().tensors.iter().find_map(|rule| dtype_at(rule.at));
        self.decisions.bindings.dtype(0).or_else(of_first)
    }

    #[cold]
    fn no_kernel(&self) -> Error {
        let (op, device) = (self.op, self.decisions.caller_device);
        let targets = join(op.targets(), ", ");
        if op.declaration().isolated && !device.is_cpu() {
            return error!(
                NotImplementedError,
                "its tensors are on {device}, but it is isolated, and an isolated op takes only CPU tensors"
            );
        } else if op.declaration().isolated && targets.is_empty() {
            return error!(
                NotImplementedError,
                "it is isolated, and has no kernel for this processor"
            );
        } else if targets.is_empty() {
            return error!(NotImplementedError, "none of its kernels can run on this processor");
        }
        let dtype = self.dtype().map(|dtype| format!(" with {dtype}")).unwrap_or_default();
        let values = match self.facts().explain(op.schema(), op.rules().conditions.iter().flatten())
        {
            values if values.is_empty() => values,
            values => format!(" when {values}"),
        };
        error!(
            NotImplementedError,
            "it has no kernel for {device}{dtype}{values}; it has kernels for {targets}"
        )
    }
}
