//! Runs a call: picks the kernel, allocates and copies what it needs, and launches it.

use crate::bindings::Bindings;
use crate::checked::{Checked, PerParam};
use crate::instance::State;
use crate::invocation::Arguments;
use crate::rules::fits;
use crate::schema::Param;
use crate::{Executor, Instance, Op, TensorMeta};
use opdock_core::{
    Arg, Context, DType, Device, Function, Result, Tensor, TensorRef, TensorViewMut, Value, ensure,
    fail,
};

/// Where the kernel runs, and where the caller's tensors are. They differ in a fallback.
#[derive(Clone, Copy)]
struct Site<'a, E: ?Sized> {
    op: &'a Op,
    executor: &'a E,
    caller_device: Device,
    kernel_device: Device,
}

impl<E: Executor + ?Sized> Site<'_, E> {
    /// Whether the kernel can take what the caller passed for an input or an output as it is.
    #[inline]
    fn suits(&self, checked: &Checked<'_>, at: usize) -> bool {
        let mut passed = checked.passed.iter().filter(|passed| passed.at == at);
        passed.all(|passed| passed.fits && self.is_in_place(passed.tensor))
    }

    #[inline]
    fn is_in_place(&self, tensor: &TensorRef) -> bool {
        self.place(tensor.device()) == tensor.device()
    }

    /// Where the kernel needs a tensor that the caller has on `device`.
    #[inline]
    fn place(&self, device: Device) -> Device {
        if device == self.caller_device { self.kernel_device } else { device }
    }

    /// Kernels check nothing, so the executor's answer is checked here.
    fn allocate(&self, dtype: DType, shape: &[usize], device: Device) -> Result<Tensor> {
        let tensor = self.executor.allocate(dtype, shape, device)?;
        let is_right = (tensor.dtype(), tensor.shape(), tensor.device()) == (dtype, shape, device);
        ensure!(
            is_right && tensor.is_contiguous() && fits(self.op.declaration(), &tensor),
            RuntimeError,
            "asked for a packed and aligned {dtype}{shape:?} on {device}, the allocator gave {tensor:?}"
        );
        Ok(tensor)
    }

    fn copy_of(&self, tensor: &TensorRef, device: Device) -> Result<Tensor> {
        let mut copy = self.allocate(tensor.dtype(), tensor.shape(), device)?;
        self.executor.copy(tensor, &mut copy.view_mut()?)?;
        Ok(copy)
    }

    /// What the kernel gets in place of an input that is only read.
    fn stand_in(&self, value: &Value) -> Result<Value> {
        match (value.as_tensor(), value.items()) {
            (Some(tensor), _)
                if !fits(self.op.declaration(), tensor) || !self.is_in_place(tensor) =>
            {
                self.copy_of(tensor, self.place(tensor.device())).map(Value::from)
            }
            (_, Some(items)) => items
                .iter()
                .map(|item| self.stand_in(item))
                .collect::<Result<Vec<_>>>()
                .map(Value::from),
            _ => Ok(value.clone()),
        }
    }

    /// Runs the kernel between its hooks, with the arguments in the order that it declares.
    #[inline]
    fn launch(&self, kernel: &Function, args: &mut PerParam<Arg<'_>>) -> Result<()> {
        if let Some(order) = &self.op.0.plan.order {
            let mut places: PerParam<_> = args.drain(..).map(Some).collect();
            args.extend(order.iter().filter_map(|at| places[*at].take()));
        }
        let declared = self.op.declaration();
        if let Some(before) = &declared.before {
            before.call(&mut args[..])?;
        }
        self.executor.launch(self.op, kernel, args)?;
        declared.after.as_ref().map_or(Ok(()), |after| after.call(&mut args[..]).map(drop))
    }

    /// The tensor that the kernel writes for the input or output at `at`, if not the caller's own.
    #[inline]
    fn scratch(&self, checked: &Checked<'_>, at: usize, param: &Param) -> Result<Option<Tensor>> {
        let Some(declared) = param.tensor().filter(|declared| declared.written) else {
            return Ok(None);
        };
        let first_output = self.op.schema().inputs().len();
        let TensorMeta { dtype, shape, device } = match checked.args[at].value().as_tensor() {
            Some(_) if self.suits(checked, at) => return Ok(None),
            Some(tensor) if at < first_output => {
                return self.copy_of(tensor, self.place(tensor.device())).map(Some);
            }
            Some(tensor) => tensor.into(),
            None if at < first_output => return Ok(None),
            None if !checked.inferred.is_empty() => checked.inferred[at - first_output].clone(),
            None => {
                let (dtype, shape) = checked.bindings.output(at, declared)?;
                TensorMeta { shape, dtype, device: self.caller_device }
            }
        };
        self.allocate(dtype, &shape, self.place(device))
            .map(Some)
            .context(|| format!("`{}`", param.name))
    }

    fn workspace(&self, bindings: &Bindings<'_>) -> Result<Option<Tensor>> {
        let Some(size) = &self.op.0.plan.workspace else { return Ok(None) };
        let Some(bytes) = bindings.size(size) else {
            fail!(ValueError, "its workspace of {size} bytes is not a valid size here")
        };
        self.allocate(DType::U8, &[bytes], self.kernel_device).map(Some).context(|| "its workspace")
    }

    /// Runs the kernel. It leaves in `scratch` each output that it made, by position.
    #[inline]
    fn run(
        &self,
        kernel: &Function,
        checked: &Checked<'_>,
        instance: Option<&Instance>,
        scratch: &mut PerParam<Option<Tensor>>,
    ) -> Result<()> {
        for (at, param) in self.op.schema().params().iter().enumerate() {
            scratch.push(self.scratch(checked, at, param)?);
        }
        let mut workspace = self.workspace(&checked.bindings)?;
        let own_state = if instance.is_none() {
            State::set_up(self.op, |at| checked.args[at].value())?
        } else {
            None
        };
        let state = instance.map_or(own_state.as_ref(), Instance::state);

        let mut args = PerParam::new();
        for (at, (arg, scratch)) in checked.args.iter().zip(&mut *scratch).enumerate() {
            args.push(match scratch {
                Some(scratch) => Arg::new(scratch)?,
                // SAFETY: this takes the place of `arg`, which is not used during the call.
                None if arg.is_writable() => unsafe { Arg::writable(arg.value()) },
                None if !self.suits(checked, at) => Arg::new(self.stand_in(arg.value())?)?,
                None => Arg::new(arg.value())?,
            });
        }
        if let Some(workspace) = &mut workspace {
            args.push(Arg::new(workspace)?);
        }
        if let Some(state) = state {
            args.push(Arg::new(state.value())?);
        }
        self.launch(kernel, &mut args)?;
        drop(args);

        for (arg, scratch) in checked.args.iter().zip(scratch) {
            let Some(written) = scratch.take() else { continue };
            match arg.value().as_tensor() {
                Some(target) => {
                    // SAFETY: the caller allows writing, and no other argument overlaps this one.
                    let mut target = unsafe { TensorViewMut::from_ref(target) }?;
                    self.executor.copy(&written, &mut target)?;
                }
                None if self.caller_device == self.kernel_device => *scratch = Some(written),
                None => *scratch = Some(self.copy_of(&written, self.caller_device)?),
            }
        }
        Ok(())
    }
}

impl Op {
    /// Runs a call, and adds each output to `outputs` if the caller wants them.
    #[inline]
    pub(crate) fn run<'a, E: Executor + ?Sized>(
        &'a self,
        arguments: &Arguments<'a>,
        instance: Option<&Instance>,
        executor: &E,
        outputs: Option<&mut Vec<Value>>,
    ) -> Result<()> {
        let mut checked = Checked::new(self);
        let caller_device = checked.take(self, arguments, executor.device())?;
        if let Some(device) = executor.device() {
            ensure!(
                caller_device == device,
                ValueError,
                "its tensors are on {caller_device}, but the backend runs on {device}"
            );
        }

        let dtype = checked.bindings.dispatch_dtype();
        let on = |device| self.kernel(device, dtype, executor.isa()).map(|kernel| (kernel, device));
        let is_admitted = executor.admits(self)?;
        let can_fall_back = executor.falls_back_to_cpu() && !caller_device.is_cpu();
        ensure!(is_admitted || can_fall_back, NotImplementedError, "the backend refuses it");
        let found = on(caller_device)
            .filter(|_| is_admitted)
            .or_else(|| can_fall_back.then(|| on(Device::CPU))?);
        let (kernel, kernel_device) = found.ok_or_else(|| self.no_kernel(caller_device, dtype))?;

        let site = Site { op: self, executor, caller_device, kernel_device };
        let mut made = PerParam::new();
        site.run(kernel, &checked, instance, &mut made)?;

        if let Some(outputs) = outputs {
            outputs.extend((self.schema().inputs().len()..checked.args.len()).map(|at| {
                let made = made[at].take();
                Value::from(
                    made.or_else(|| checked.args[at].value().downcast_ref::<Tensor>().cloned()),
                )
            }));
        }
        Ok(())
    }
}
