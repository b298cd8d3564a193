//! Outputs that the kernel makes itself, and returns.

use super::Run;
use crate::arguments::Arguments;
use crate::rules::TensorRule;
use opdock_core::{Context, Result, Tensor, TensorViewMut, Value, ensure, error};
use smallvec::SmallVec;

impl Run<'_> {
    /// Like the end of [`Run::run`]. No output is touched unless all agree with the schema.
    ///
    /// # Safety
    /// No tensor that is written shares memory with another argument.
    #[inline(never)]
    pub(super) unsafe fn launch_for_outputs(
        &self,
        arguments: &mut Arguments<'_>,
        is_plain: bool,
        sizes: Option<&mut Vec<usize>>,
    ) -> Result<()> {
        let rules = self.op.rules().outputs();
        let is_given = |at: usize| arguments.values()[at].as_tensor().is_some();
        if sizes.is_some() || rules.iter().any(|rule| is_given(rule.at)) {
            self.op.declaration().check_outputs_are_known()?;
        }
        if sizes.is_some()
            && let Some(absent) = self.decisions.outputs.iter().find(|it| !is_given(it.at))
        {
            return Err(self.op.missing(absent.at));
        }
        // SAFETY: the caller has checked that no written tensor overlaps another argument.
        let answer = unsafe {
            if is_plain { self.launch(arguments) } else { self.launch_on_stand_ins(arguments) }
        }?;
        let returned = self.wanted(answer, arguments.values())?;
        let decided = self.op.check_returned(arguments, self.decisions, &returned);
        let decided = decided.context(|| "its kernel contradicts the schema")?;
        sizes.into_iter().for_each(|sizes| sizes.extend_from_slice(&decided));
        for (rule, tensor) in rules.iter().zip(returned) {
            let delivered = tensor.map_or(Ok(()), |it| self.deliver(rule, it, arguments));
            delivered.context(|| self.op.quoted_name(rule.at))?;
        }
        Ok(())
    }

    /// A tensor for each output that the call gives. An op without outputs ignores the answer.
    fn wanted(&self, answer: Value, values: &[Value]) -> Result<SmallVec<[Option<Tensor>; 4]>> {
        let rules = self.op.rules().outputs();
        let items = answer.items();
        let items = items.as_deref().unwrap_or(std::slice::from_ref(&answer));
        let (wanted, count) = (rules.len(), items.len());
        ensure!(
            wanted == 0 || wanted == count,
            RuntimeError,
            "it has {wanted} outputs, but its kernel returned {count}"
        );
        let take = |(rule, item): (&TensorRule, &Value)| {
            let is_planned = values[rule.at].as_tensor().is_some()
                || self.decisions.outputs.iter().any(|it| it.at == rule.at);
            match item.downcast_ref::<Tensor>() {
                _ if !is_planned && (!self.op.rules().are_outputs_open || item.is_none()) => {
                    Ok(None)
                }
                Some(tensor) => Ok(Some(tensor.clone())),
                None => Err(error!(
                    RuntimeError,
                    "its kernel returned {item:?} for {}",
                    self.op.quoted_name(rule.at)
                )),
            }
        };
        rules.iter().zip(items).map(take).collect()
    }

    /// Gives the caller a packed tensor that nothing else shares, or copies the result into the
    /// start of the output that the caller passed.
    fn deliver(
        &self,
        rule: &TensorRule,
        mut tensor: Tensor,
        arguments: &mut Arguments<'_>,
    ) -> Result<()> {
        let given = &arguments.values()[rule.at];
        let Some(whole) = given.as_tensor() else {
            let is_moved = !rule.declared.on_cpu && tensor.device() == self.decisions.kernel_device;
            let device = if is_moved { self.decisions.caller_device } else { tensor.device() };
            let is_ready =
                tensor.device() == device && tensor.is_contiguous() && tensor.view_mut().is_ok();
            arguments.replace(
                rule.at,
                if is_ready { tensor } else { self.copy_of(&tensor, device)? }.into(),
            );
            return Ok(());
        };
        let mut sizes = tensor.shape().iter().enumerate();
        // SAFETY: the caller lets an output be written, and the kernel has never had it.
        let part = sizes
            .try_fold(unsafe { TensorViewMut::from_ref(whole) }?, |it, (axis, size)| {
                it.narrow(axis, ..*size)
            });
        self.executor().copy(&tensor, &mut part?)?;
        if whole.shape() != tensor.shape() {
            arguments.replace(rule.at, tensor.into());
        }
        Ok(())
    }
}
