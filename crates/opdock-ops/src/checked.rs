//! The checks that a call passes before anything is allocated or run.

use crate::bindings::Bindings;
use crate::invocation::{Arguments, Given};
use crate::rules::{Passed, find_overlap, why_not_writable};
use crate::schema::{Arity, Kind, Param};
use crate::{Op, TensorMeta};
use opdock_core::{Arg, Context, Device, Result, TensorRef, Value, ensure, error, fail};
use smallvec::SmallVec;

/// A list with an item for each input and output. Those of most ops need no allocation.
pub(crate) type PerParam<T> = SmallVec<[T; 8]>;

/// A call that is being checked.
pub(crate) struct Checked<'a> {
    pub(crate) bindings: Bindings<'a>,
    /// What the caller gave, with parameters coerced. Outputs that were not given are none.
    pub(crate) args: PerParam<Arg<'a>>,
    pub(crate) passed: PerParam<Passed<'a>>,
    /// The answer of the op's `infer` function, if it has one.
    pub(crate) inferred: Vec<TensorMeta>,
}

#[inline]
fn as_tensor<'a>(param: &Param, value: &'a Value) -> Result<&'a TensorRef> {
    let tensor = value.as_tensor().ok_or_else(|| {
        error!(TypeError, "`{}` must be a tensor, not {}", param.name, value.type_name())
    })?;
    tensor.check_memory().context(|| format!("`{}`", param.name))?;
    Ok(tensor)
}

impl<'a> Checked<'a> {
    #[inline]
    pub(crate) fn new(op: &'a Op) -> Self {
        Self {
            bindings: Bindings::new(op.schema()),
            args: SmallVec::new(),
            passed: SmallVec::new(),
            inferred: Vec::new(),
        }
    }

    /// Runs every check, and returns the device that the call is on.
    #[inline]
    pub(crate) fn take(
        &mut self,
        op: &'a Op,
        arguments: &Arguments<'a>,
        default_device: Option<Device>,
    ) -> Result<Device> {
        self.take_inputs(op, arguments)?;
        let device = self.take_outputs(op, arguments)?;
        if let Some((written, other)) = find_overlap(self.passed.iter()) {
            let [written, other] = [written, other].map(|at| &op.schema().params()[at].name);
            fail!(ValueError, "`{written}` is written, but it overlaps `{other}`");
        }
        Ok(device.or(default_device).unwrap_or(Device::CPU))
    }

    #[inline(always)]
    fn take_tensor(&mut self, op: &Op, at: usize, given: Given<'a>) -> Result<&'a TensorRef> {
        let param = &op.schema().params()[at];
        let tensor = as_tensor(param, given.value)?;
        // The call to the kernel checks those that are only read, but takes this for an output.
        if param.is_written() && at < op.schema().inputs().len() {
            tensor.check_bools().context(|| format!("`{}`", param.name))?;
        }
        let passed = Passed::new(op.declaration(), at, tensor, param.is_written());
        self.args.push(if !param.is_written() {
            Arg::new(given.value)?
        } else if let Some(reason) = why_not_writable(given, &passed) {
            fail!(ValueError, "`{}` is written, but {reason}", param.name);
        } else {
            // SAFETY: the caller allows writing, and no kernel runs if another argument overlaps.
            unsafe { Arg::writable(given.value) }
        });
        self.passed.push(passed);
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
                    self.take_tensor(op, at, given)?;
                }
                (Kind::Tensor(declared), _) => {
                    for item in input.tensor_values(declared, value)? {
                        let tensor = as_tensor(input, item)?;
                        self.passed.push(Passed::new(op.declaration(), at, tensor, false));
                    }
                    self.args.push(value.map_or_else(|| Arg::new(()), Arg::new)?);
                }
            }
        }
        self.bindings.add_inputs(self.passed.iter().filter_map(|passed| {
            Some((passed.at, op.schema().params()[passed.at].tensor()?, passed.tensor.into()))
        }))
    }

    /// Returns the device that the call is on, if anything in it says.
    #[inline]
    fn take_outputs(&mut self, op: &'a Op, arguments: &Arguments<'a>) -> Result<Option<Device>> {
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
                self.args.push(Arg::new(())?);
                continue;
            };
            let (name, tensor) = (&output.name, self.take_tensor(op, first + index, given)?);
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
        Ok(device)
    }
}
