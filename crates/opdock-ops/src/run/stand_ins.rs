//! Gives a kernel a stand-in for each tensor that it cannot take as it is, and brings back what it
//! wrote there.

use super::Run;
use crate::arguments::Arguments;
use crate::layout::without_offset;
use crate::rules::TensorRule;
use crate::schema::Arity;
use opdock_core::abi::DLTensor;
use opdock_core::{Arg, Context, Result, Tensor, TensorRef, TensorViewMut, Value, ensure};
use smallvec::SmallVec;

/// What the kernel gets for the input or output at a position.
enum StandIn {
    /// A view of the original's own elements: without its byte offset, or the start of a workspace.
    /// Its shape and strides last as long as the run.
    Lent(DLTensor),
    Owned {
        value: Value,
        /// For each tensor that is copied and written, what it held before. Only
        /// what differs from that is brought back, so that other threads' writes stay.
        before: Vec<Option<Tensor>>,
    },
}

impl Run<'_> {
    /// Whether the kernel needs a copy of a tensor. Fails if so, and the op may make none.
    pub(crate) fn needs_copy(&self, rule: &TensorRule, tensor: &TensorRef) -> Result<bool> {
        let is_moved = self.place(tensor.device()) != tensor.device();
        let reason = is_moved.then_some("the kernel runs on the CPU");
        let Some(reason) = reason.or_else(|| rule.why_copied(tensor)) else { return Ok(false) };
        ensure!(
            self.op.may_copy(),
            ValueError,
            "{} would be copied, as {reason}, and copies are forbidden",
            self.op.quoted_name(rule.at)
        );
        Ok(true)
    }

    /// # Safety
    /// No tensor that the kernel writes shares memory with another argument.
    #[inline(never)]
    pub(super) unsafe fn launch_on_stand_ins(
        &self,
        arguments: &mut Arguments<'_>,
    ) -> Result<Value> {
        let (values, mut stand_ins) = (arguments.values(), SmallVec::<[_; 2]>::new());
        let rules = self.op.rules();
        for rule in if self.op.declaration().returns { rules.inputs() } else { &rules.tensors } {
            stand_ins.extend(self.stand_in(rule, &values[rule.at])?.map(|it| (rule.at, it)));
        }
        let workspace = self.declared_part_of_workspace(values);
        stand_ins.extend(workspace.map(|part| (values.len() - 1, StandIn::Lent(part))));

        let mut replaced = arguments.reborrow();
        for (at, stand_in) in &stand_ins {
            let arg = match stand_in {
                // SAFETY: its pointers are the original's or the plan's, which outlive the launch.
                StandIn::Lent(raw) => Arg::new(unsafe { TensorRef::borrow_raw(raw) }?),
                StandIn::Owned { value, .. } => Arg::new(value),
            };
            // SAFETY: a stand-in is new, or describes its original's own elements.
            unsafe { replaced.stand_in(*at, arg?) };
        }
        // SAFETY: the caller found no overlap, and each stand-in is new or within its original.
        let answer = unsafe { self.launch(&replaced) };
        drop(replaced);

        // What a kernel wrote before it failed would have stayed in a packed tensor too.
        let brought = stand_ins.iter().map(|(at, stand_in)| {
            self.bring_back(&values[*at], stand_in).context(|| self.op.quoted_name(*at))
        });
        let brought = brought.fold(Ok(()), Result::and);
        drop(stand_ins);
        let answer = answer.and_then(|answer| brought.map(|()| answer))?;
        self.move_outputs_back(arguments).map(|()| answer)
    }

    fn stand_in(&self, rule: &TensorRule, given: &Value) -> Result<Option<StandIn>> {
        let (mut copies_any, mut has_offset) = (false, false);
        for (_, tensor) in given.tensors() {
            copies_any |= self.needs_copy(rule, tensor)?;
            has_offset |= rule.minds_offset(tensor);
        }
        match given.as_tensor().filter(|_| given.as_object().is_none()) {
            _ if !copies_any && !has_offset => return Ok(None),
            Some(lent) if !copies_any => {
                return Ok(Some(StandIn::Lent(without_offset(lent))));
            }
            _ => {}
        }
        let (mut made, mut before) = (Vec::new(), Vec::new());
        for (item, tensor) in given.tensors() {
            let (stand_in, contents) = match self.needs_copy(rule, tensor)? {
                true => self.copy_in(rule, tensor).context(|| self.op.quoted_name(rule.at))?,
                // Reshaping moves a byte offset into the address.
                false => (item.get::<Tensor>()?.reshape(tensor.shape())?, None),
            };
            made.push(stand_in);
            before.push(contents);
        }
        let value =
            if rule.declared.arity == Arity::Variadic { made.into() } else { made.pop().into() };
        Ok(Some(StandIn::Owned { value, before }))
    }

    /// A copy for the kernel, and another if that one will be written. Outputs are copied in too,
    /// as a kernel need not write all of one.
    fn copy_in(&self, rule: &TensorRule, tensor: &TensorRef) -> Result<(Tensor, Option<Tensor>)> {
        if rule.at >= self.op.schema().inputs().len() && tensor.check_bools().is_err() {
            // SAFETY: the caller lets an output be written, and it overlaps no other argument.
            let mut unset = unsafe { TensorViewMut::from_ref(tensor) }?;
            unset.copy_from(&*Tensor::zeros_of(tensor.dtype(), tensor.shape())?)?;
        }
        let copy = self.copy_of(tensor, self.place(tensor.device()))?;
        let before =
            rule.declared.written.then(|| self.copy_of(&copy, copy.device())).transpose()?;
        Ok((copy, before))
    }

    fn bring_back(&self, given: &Value, stand_in: &StandIn) -> Result<()> {
        let StandIn::Owned { value, before } = stand_in else { return Ok(()) };
        for (((_, original), (_, copy)), before) in given.tensors().zip(value.tensors()).zip(before)
        {
            let Some(before) = before else { continue };
            // SAFETY: the caller lets it be written, and it overlaps no other argument.
            let mut target = unsafe { TensorViewMut::from_ref(original) }?;
            self.executor().write_changes(before, copy, &mut target)?;
        }
        Ok(())
    }

    /// Moves what a fallback allocated on the CPU to the caller's device.
    fn move_outputs_back(&self, arguments: &mut Arguments<'_>) -> Result<()> {
        for output in &self.decisions.outputs {
            let made = arguments.values()[output.at].as_tensor();
            if let Some(made) = made.filter(|made| made.device() != output.device) {
                arguments.replace(output.at, self.copy_of(made, output.device)?.into());
            }
        }
        Ok(())
    }
}
