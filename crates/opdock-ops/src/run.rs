//! One call of an op: validate, infer, allocate, dispatch.

use crate::bindings::Bindings;
use crate::instance::State;
use crate::invocation::{Arguments, Given};
use crate::schema::{Arity, Kind, Param, TensorType};
use crate::{Executor, Instance, Op, TensorMeta};
use opdock_core::{
    Arg, Context, DType, Device, Function, Result, Tensor, TensorRef, TensorViewMut, Value, ensure,
    error, fail,
};
use smallvec::SmallVec;

/// A tensor that the caller passed, and the position of its input or output.
#[derive(Clone, Copy)]
struct Passed<'a> {
    at: usize,
    declared: &'a TensorType,
    tensor: &'a TensorRef,
}

type ArgList<'a> = SmallVec<[Arg<'a>; 8]>;

/// A call that has passed every check.
struct Checked<'a> {
    bindings: Bindings<'a>,
    /// For each input and output, what the kernel gets. Outputs that were not given are none.
    args: ArgList<'a>,
    passed: SmallVec<[Passed<'a>; 8]>,
    /// The answer of the op's `infer` function, if it has one.
    inferred: Vec<TensorMeta>,
    has_all_outputs: bool,
}

#[inline]
fn as_tensor<'a>(param: &Param, value: &'a Value) -> Result<&'a TensorRef> {
    value.as_tensor().ok_or_else(|| {
        error!(TypeError, "`{}` must be a tensor, not {}", param.name, value.type_name())
    })
}

/// The argument for a tensor that the op writes, if the caller allows that.
#[inline]
fn written_arg<'a>(param: &Param, given: Given<'a>, tensor: &TensorRef) -> Result<Arg<'a>> {
    let name = &param.name;
    ensure!(
        !given.value.downcast_ref().is_some_and(Tensor::is_read_only),
        ValueError,
        "`{name}` is written, but it is read-only"
    );
    ensure!(given.writable, ValueError, "`{name}` is written, but it was not passed as `&mut`");
    ensure!(
        tensor.is_contiguous() || !tensor.overlaps_itself(),
        ValueError,
        "`{name}` is written, but its elements overlap each other"
    );
    // SAFETY: the caller allows writing, and no kernel runs if another argument overlaps this one.
    Ok(unsafe { Arg::writable(given.value) })
}

impl<'a> Checked<'a> {
    #[inline]
    fn new(op: &'a Op) -> Self {
        Self {
            bindings: Bindings::new(op.schema()),
            args: SmallVec::new(),
            passed: SmallVec::new(),
            inferred: Vec::new(),
            has_all_outputs: true,
        }
    }

    #[inline]
    fn take_tensor(
        &mut self,
        at: usize,
        param: &Param,
        declared: &'a TensorType,
        given: Given<'a>,
    ) -> Result<&'a TensorRef> {
        let tensor = as_tensor(param, given.value)?;
        self.passed.push(Passed { at, declared, tensor });
        self.args.push(if declared.written {
            written_arg(param, given, tensor)?
        } else {
            Arg::new(given.value)?
        });
        Ok(tensor)
    }

    #[inline]
    fn take_inputs(&mut self, op: &'a Op, arguments: &Arguments<'a>) -> Result<()> {
        for (at, (input, given)) in op.schema().inputs().iter().zip(arguments.slots()).enumerate() {
            let value = given.map(|given| given.value);
            match (&input.kind, *given) {
                (Kind::Scalar(scalar), _) => {
                    let value = input.scalar_value(scalar, value)?;
                    self.bindings.add_scalar(at, scalar, &value)?;
                    self.args.push(Arg::new(value)?);
                }
                (Kind::Tensor(declared), Some(given))
                    if declared.arity == Arity::One
                        || declared.written && !given.value.is_none() =>
                {
                    self.take_tensor(at, input, declared, given)?;
                }
                (Kind::Tensor(declared), _) => {
                    for item in input.tensor_values(declared, value)? {
                        self.passed.push(Passed { at, declared, tensor: as_tensor(input, item)? });
                    }
                    self.args.push(value.map_or_else(|| Arg::new(()), Arg::new)?);
                }
            }
        }
        self.bindings.add_inputs(
            self.passed.iter().map(|passed| (passed.at, passed.declared, passed.tensor.into())),
        )
    }

    /// Returns the device that the call is on.
    #[inline]
    fn take_outputs(
        &mut self,
        op: &'a Op,
        arguments: &Arguments<'a>,
        default_device: Option<Device>,
    ) -> Result<Device> {
        let mut device = self.bindings.device();
        let first = op.schema().inputs().len();
        if op.0.declared.infer.is_some() {
            self.inferred = op.infer(arguments)?;
            device = device.or(self.inferred.first().map(|meta| meta.device));
        }
        for (index, (output, given)) in
            op.schema().outputs().iter().zip(&arguments.slots()[first..]).enumerate()
        {
            let (Some(declared), given) =
                (output.tensor(), given.filter(|given| !given.value.is_none()))
            else {
                continue;
            };
            let inferred = self.inferred.get(index).map(|meta| meta.dtype);
            if given.is_none() || inferred.is_some() {
                self.bindings.add_output_dtype(first + index, declared, inferred)?;
            }
            let Some(given) = given else {
                self.has_all_outputs = false;
                self.args.push(Arg::new(())?);
                continue;
            };
            let (name, tensor) =
                (&output.name, self.take_tensor(first + index, output, declared, given)?);
            if let Some(meta @ TensorMeta { shape, dtype, device }) = self.inferred.get(index) {
                ensure!(
                    TensorMeta::from(tensor) == *meta,
                    ValueError,
                    "`{name}` is {tensor:?}, but must be {dtype}{shape:?} on {device}"
                );
                continue;
            }
            self.bindings.add_whole(first + index, declared, tensor.into())?;
            let device = *device.get_or_insert(tensor.device());
            ensure!(
                tensor.device() == device,
                ValueError,
                "`{name}` is on {}, but the call is on {device}",
                tensor.device()
            );
        }
        Ok(device.or(default_device).unwrap_or(Device::CPU))
    }

    #[inline]
    fn check_overlap(&self, op: &Op) -> Result<()> {
        for written in self.passed.iter().filter(|passed| passed.declared.written) {
            if let Some(other) = self
                .passed
                .iter()
                .find(|other| other.at != written.at && written.tensor.overlaps(other.tensor))
            {
                let [written, other] =
                    [written, other].map(|passed| &op.schema().params()[passed.at].name);
                fail!(ValueError, "`{written}` is written, but it overlaps `{other}`");
            }
        }
        Ok(())
    }
}

/// Where the kernel runs, and where the caller's tensors are. They differ in a fallback.
#[derive(Clone, Copy)]
struct Site<'a, E: ?Sized> {
    op: &'a Op,
    executor: &'a E,
    caller_device: Device,
    kernel_device: Device,
}

impl<E: Executor + ?Sized> Site<'_, E> {
    /// Whether the kernel can take the tensor as it is.
    #[inline]
    fn suits(&self, tensor: &TensorRef) -> bool {
        self.has_usable_layout(tensor) && self.place(tensor.device()) == tensor.device()
    }

    #[inline]
    fn has_usable_layout(&self, tensor: &TensorRef) -> bool {
        let declared = &self.op.0.declared;
        let alignment = declared
            .alignment
            .max(usize::from(tensor.dtype().bits() / 8).next_power_of_two().min(8));
        // Many kernels ignore the byte offset, so one that is not strided never sees any.
        let is_plain =
            declared.strided || tensor.as_raw().byte_offset == 0 && tensor.is_contiguous();
        let is_aligned = tensor.data_ptr().addr() & (alignment - 1) == 0
            || !tensor.device().has_addresses()
            || tensor.is_empty();
        is_plain && is_aligned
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
            is_right && tensor.is_contiguous() && self.has_usable_layout(&tensor),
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
            (Some(tensor), _) if !self.suits(tensor) => {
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

    #[inline]
    fn launch(&self, kernel: &Function, args: &mut [Arg<'_>]) -> Result<()> {
        let declared = &self.op.0.declared;
        if let Some(before) = &declared.before {
            before.call(&mut *args)?;
        }
        self.executor.launch(self.op, kernel, args)?;
        declared.after.as_ref().map_or(Ok(()), |after| after.call(args).map(drop))
    }

    fn launch_in_order(&self, kernel: &Function, mut args: Vec<Arg<'_>>) -> Result<()> {
        if let Some(order) = &self.op.0.plan.order {
            let mut places: Vec<_> = args.into_iter().map(Some).collect();
            args = order.iter().filter_map(|at| places[*at].take()).collect();
        }
        self.launch(kernel, &mut args)
    }

    /// The tensors that the kernel writes in place of the caller's, or where there are none.
    fn scratch(&self, checked: &Checked<'_>) -> Result<Vec<Option<Tensor>>> {
        let schema = self.op.schema();
        let first_output = schema.inputs().len();
        let make = |(at, param): (usize, &Param)| {
            let Some(declared) = param.tensor().filter(|declared| declared.written) else {
                return Ok(None);
            };
            let TensorMeta { dtype, shape, device } = match checked.args[at].value().as_tensor() {
                Some(tensor) if self.suits(tensor) => return Ok(None),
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
        };
        schema.params().iter().enumerate().map(make).collect()
    }

    fn workspace(&self, bindings: &Bindings<'_>) -> Result<Option<Tensor>> {
        let Some(size) = &self.op.0.plan.workspace else { return Ok(None) };
        let Some(bytes) = bindings.size(size) else {
            fail!(ValueError, "its workspace of {size} bytes is not a valid size here")
        };
        self.allocate(DType::U8, &[bytes], self.kernel_device).map(Some).context(|| "its workspace")
    }

    /// A call that needs more than the caller's own arguments. Returns the outputs that it made.
    fn launch_with_copies(
        &self,
        kernel: &Function,
        checked: &mut Checked<'_>,
        instance: Option<&Instance>,
    ) -> Result<Vec<Option<Tensor>>> {
        let (mut scratch, mut workspace) =
            (self.scratch(checked)?, self.workspace(&checked.bindings)?);
        let own_state = if instance.is_none() {
            State::set_up(self.op, |at| checked.args[at].value())?
        } else {
            None
        };
        let state = instance.map_or(own_state.as_ref(), Instance::state);

        let mut args = Vec::new();
        for (at, (arg, scratch)) in checked.args.iter().zip(&mut scratch).enumerate() {
            let needs_copy =
                checked.passed.iter().any(|passed| passed.at == at && !self.suits(passed.tensor));
            args.push(match scratch {
                Some(scratch) => Arg::new(scratch)?,
                // SAFETY: this takes the place of `arg`, which is not used during the call.
                None if arg.is_writable() => unsafe { Arg::writable(arg.value()) },
                None if needs_copy => Arg::new(self.stand_in(arg.value())?)?,
                None => Arg::new(arg.value())?,
            });
        }
        args.extend(workspace.as_mut().map(Arg::new).transpose()?);
        args.extend(state.map(|state| Arg::new(state.value())).transpose()?);
        self.launch_in_order(kernel, args)?;

        for (arg, scratch) in checked.args.iter().zip(&mut scratch) {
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
        Ok(scratch)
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
        checked.take_inputs(self, arguments)?;
        let caller_device = checked.take_outputs(self, arguments, executor.device())?;
        checked.check_overlap(self)?;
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
        let is_direct = checked.has_all_outputs
            && self.0.plan.order.is_none()
            && self.0.plan.workspace.is_none()
            && checked.passed.iter().all(|passed| site.suits(passed.tensor));
        let mut made = if is_direct {
            site.launch(kernel, &mut checked.args).map(|()| Vec::new())?
        } else {
            site.launch_with_copies(kernel, &mut checked, instance)?
        };

        if let Some(outputs) = outputs {
            outputs.extend((self.schema().inputs().len()..checked.args.len()).map(|at| {
                let made = made.get_mut(at).and_then(Option::take);
                Value::from(
                    made.or_else(|| checked.args[at].value().downcast_ref::<Tensor>().cloned()),
                )
            }));
        }
        Ok(())
    }
}
