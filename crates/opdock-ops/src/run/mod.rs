//! Running: checks what depends on a call's data, provides its memory, and launches its kernel.

mod bounded;
mod elements;
mod memory;
mod returned;
mod sources;
mod stand_ins;
mod workspace;

pub(crate) use sources::Source;

use crate::arguments::{Arguments, ForKernel, INLINE};
use crate::executor::InPlace;
use crate::plan::{Decisions, Output};
use crate::schema::KernelArg;
use crate::state::State;
use crate::{Executor, Op};
use opdock_core::{Arg, Args, Context, DType, Device, Result, Tensor, TensorRef, Value, ensure};
use smallvec::SmallVec;

/// One run of a plan.
pub(crate) struct Run<'a> {
    pub(crate) op: &'a Op,
    pub(crate) decisions: &'a Decisions,
    pub(crate) executor: Option<&'a dyn Executor>,
    /// The state of an instance or a kept plan. Without one, an op's set-up runs for this call.
    pub(crate) state: Option<&'a State>,
}

impl Run<'_> {
    /// Leaves each output among the arguments, cut to the sizes that the data decides. With
    /// `sizes`, those go there instead, and the caller must have given each output.
    #[inline(always)]
    pub(crate) fn run(
        &self,
        arguments: &mut Arguments<'_>,
        sizes: Option<&mut Vec<usize>>,
    ) -> Result<()> {
        let mut is_plain = memory::is_plainly_fine(self.decisions, arguments);
        if !is_plain {
            self.check_memory(arguments)?;
        }
        if !self.decisions.caller_device.is_cpu() && !self.op.schema().bounds().is_empty() {
            self.check_not_captured()?;
        }
        if self.op.rules().checks_elements {
            self.check_elements(arguments.values())?;
        }
        if self.op.rules().workspace.is_some() {
            is_plain &= self.provide_workspace(arguments)?;
        }
        if self.op.declaration().returns {
            // SAFETY: the checks above found no overlap, and a workspace that was allocated is new.
            return unsafe { self.launch_for_outputs(arguments, is_plain, sizes) };
        }
        for output in &self.decisions.outputs {
            if arguments.values()[output.at].as_tensor().is_none() {
                if sizes.is_some() {
                    return Err(self.op.missing(output.at));
                }
                self.allocate_output(output, arguments)?;
            }
        }
        // SAFETY: the checks above found no overlap, and what was allocated since is new.
        let answer = unsafe {
            if is_plain { self.launch(arguments) } else { self.launch_on_stand_ins(arguments) }
        }?;
        if self.op.schema().bounds().is_empty() {
            return Ok(());
        }
        self.take_sizes(&answer, arguments, sizes)
    }

    #[inline]
    fn executor(&self) -> &dyn Executor {
        self.executor.unwrap_or(&InPlace)
    }

    /// Where the kernel needs a tensor that the caller has on `device`.
    #[inline]
    fn place(&self, device: Device) -> Device {
        if device == self.decisions.caller_device { self.decisions.kernel_device } else { device }
    }

    #[inline(never)]
    fn allocate_output(&self, output: &Output, arguments: &mut Arguments<'_>) -> Result<()> {
        let Output { at, dtype, device, shape } = output;
        let made = self.allocate(*dtype, shape, self.place(*device));
        made.and_then(|it| arguments.replace_with_new(*at, it)).context(|| self.op.quoted_name(*at))
    }

    #[inline]
    fn allocate(&self, dtype: DType, shape: &[usize], device: Device) -> Result<Tensor> {
        if self.executor.is_none() && device.is_cpu() {
            return Tensor::zeros_of(dtype, shape);
        }
        // Kernels check nothing, so what an executor allocates is checked here.
        let tensor = self.executor().allocate(dtype, shape, device)?;
        let of_element = usize::from(dtype.bits() / 8).clamp(1, 8);
        let alignment = self.op.declaration().alignment.unwrap_or(1).max(of_element);
        let is_aligned = !device.has_addresses() || tensor.data_ptr().addr() & (alignment - 1) == 0;
        ensure!(
            (tensor.dtype(), tensor.shape(), tensor.device()) == (dtype, shape, device)
                && tensor.is_contiguous()
                && (is_aligned && tensor.as_raw().byte_offset == 0 || tensor.is_empty()),
            RuntimeError,
            "asked for a packed and aligned {dtype}{shape:?} on {device}, the allocator gave {tensor:?}"
        );
        Ok(tensor)
    }

    fn copy_of(&self, tensor: &TensorRef, device: Device) -> Result<Tensor> {
        let mut copy = self.allocate(tensor.dtype(), tensor.shape(), device)?;
        self.executor().copy(tensor, &mut copy.view_mut()?)?;
        Ok(copy)
    }

    /// # Safety
    /// No tensor that the kernel writes shares memory with another argument.
    #[inline(always)]
    unsafe fn launch(&self, arguments: &Arguments<'_>) -> Result<Value> {
        let rules = self.op.rules();
        // SAFETY: the caller has checked that no written tensor overlaps another argument.
        let args = unsafe { arguments.for_kernel(rules.written) };
        match (&rules.kernel_args, self.executor) {
            (None, None) => self.call_kernel(args),
            (None, Some(executor)) => executor.launch(self.op, &mut || self.call_kernel(args)),
            (Some(order), _) => self.launch_in_order(order, args, arguments.values()),
        }
    }

    #[inline(always)]
    fn call_kernel(&self, args: impl Args) -> Result<Value> {
        self.op.declaration().kernels[self.decisions.kernel].1.call(args)
    }

    /// Runs the kernel between its hooks, with the arguments in the order that it declares.
    #[inline(never)]
    fn launch_in_order(
        &self,
        order: &[KernelArg],
        given: ForKernel<'_>,
        values: &[Value],
    ) -> Result<Value> {
        let own_state = if self.state.is_none() { State::set_up(self.op, values)? } else { None };
        let mut args = SmallVec::<[Arg<'_>; INLINE]>::new();
        for arg in order {
            args.push(match (arg, self.state.or(own_state.as_ref())) {
                (KernelArg::Param(at), _) => given.arg(*at),
                (KernelArg::Size(slot), _) => Arg::new(self.decisions.bindings.dim(*slot)),
                (KernelArg::Workspace, _) => given.arg(values.len() - 1),
                (KernelArg::State, Some(state)) => Arg::new(&state.value),
                (KernelArg::State, None) => Arg::new(()),
            }?);
        }
        let declared = self.op.declaration();
        declared.before.iter().try_for_each(|before| before.call(&mut args[..]).map(drop))?;
        let answer = self.executor().launch(self.op, &mut || self.call_kernel(&mut args[..]))?;
        declared.after.iter().try_for_each(|after| after.call(&mut args[..]).map(drop))?;
        Ok(answer)
    }
}
