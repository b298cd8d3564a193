//! One call of one kernel, in the worker.

use super::harness::{HARNESS, INPUT_CHANGED, STRAY_READ, STRAY_WRITE, Setting};
use super::{Examiner, Fault, Stop};
use crate::case::map_tensors;
use crate::numbers;
use opdock::internal::excerpt;
use opdock::ops::schema::{Param, join};
use opdock::ops::{Executor, Op, Target};
use opdock::{Arg, Device, Error, Result, Tensor, TensorRef, Value};
use opdock_worker::isolate;
use std::cell::Cell;

/// The inputs that the op writes and its outputs, each with its name.
pub(super) type Results = Vec<(String, Tensor)>;

pub(super) enum Outcome {
    Done(Results),
    /// The op would not choose this kernel for these inputs.
    Inapplicable,
    /// The call returned an error, as a kernel may for inputs that its schema cannot rule out.
    Refused(String),
}

/// Notes whether a call got as far as its kernel, and whether that succeeded.
#[derive(Default)]
struct Launches {
    has_started: Cell<bool>,
    has_returned: Cell<bool>,
}

impl Executor for Launches {
    fn launch(&self, _: &Op, kernel: &mut dyn FnMut() -> Result<Value>) -> Result<Value> {
        self.has_started.set(true);
        kernel().inspect(|_| self.has_returned.set(true))
    }
}

pub(super) fn named<'a>(values: impl Iterator<Item = (&'a Param, &'a Value)>) -> Results {
    let each = |(param, value): (&'a Param, &'a Value)| {
        value.tensors().filter_map(|(item, _)| Some((param.name.clone(), item.get().ok()?)))
    };
    values.flat_map(each).collect()
}

/// A value, with the elements of a tensor that has few.
fn show(value: &Value) -> String {
    let Some(tensor) = value.as_tensor() else {
        return excerpt(format!("{value:?}").replace(" on cpu:0", ""));
    };
    let elements = || match numbers::integers(tensor).ok()? {
        Some(all) => Some(join(all, ", ")),
        None => Some(join(
            numbers::floats(tensor).ok()??.into_iter().map(|it| format!("{:?}", it as f32)),
            ", ",
        )),
    };
    let form = format!("{}{:?}", tensor.dtype(), tensor.shape());
    match (1..=8).contains(&tensor.len()).then(elements).flatten() {
        Some(elements) => format!("{form} ({elements})"),
        None => form,
    }
}

impl Examiner<'_> {
    /// The op with one kernel, in its harness. Its target is the CPU, as the harness uploads.
    fn harnessed(&self, target: &Target, setting: Setting) -> Result<Op> {
        let mut declared = self.op.declaration().clone();
        declared.kernels.retain(|(own, _)| own == target);
        for (own, _) in &mut declared.kernels {
            (own.device, own.architecture) = (Device::CPU, None);
        }
        let alignment = declared.alignment.unwrap_or(1);
        let harness = |kernel| {
            self.pool.function(
                &HARNESS,
                setting.for_harness(kernel, !target.device.is_cpu(), alignment, &self.arguments),
            )
        };
        Op::new(self.op.plugin(), self.op.version(), isolate(self.op.plugin(), declared, harness)?)
    }

    /// The outputs that the op gives only if its caller asks.
    pub(super) fn outputs_by_request(&self) -> impl Iterator<Item = &Param> {
        self.op.schema().outputs().iter().filter(|it| it.is_by_request())
    }

    /// As in ``in `cpu` with x=float32[3], eps=0.5``.
    pub(super) fn describe_call(&self, target: &Target, inputs: &[Value]) -> String {
        let each = self.op.schema().inputs().iter().zip(inputs);
        let inputs = join(each.map(|(input, it)| format!("{}={}", input.name, show(it))), ", ");
        format!("in `{target}`{}{inputs}", if inputs.is_empty() { "" } else { " with " })
    }

    /// A fault whose detail ends with the call that showed it.
    pub(super) fn fault(
        &self,
        kind: &'static str,
        what: &str,
        target: &Target,
        inputs: &[Value],
    ) -> Stop {
        Fault::new(kind, format!("{what}, {}", self.describe_call(target, inputs))).into()
    }

    pub(super) fn trial(
        &self,
        target: &Target,
        setting: Setting,
        given: &[Value],
    ) -> Result<Outcome, Stop> {
        let (op, launches, deaths) =
            (self.harnessed(target, setting)?, Launches::default(), self.pool.deaths());
        let params = op.schema().inputs();
        let fresh = |(param, input): (&Param, &Value)| match param.is_written() {
            true => map_tensors(input, TensorRef::to_contiguous),
            false => Ok(input.clone()),
        };
        let inputs = params.iter().zip(given).map(fresh).collect::<Result<Vec<_>>>()?;
        let mut call = op.invoke().on(&launches);
        for (param, input) in params.iter().zip(&inputs) {
            call = call.arg(if param.is_written() {
                // SAFETY: each input that is written has just been copied.
                unsafe { Arg::writable(input) }
            } else {
                Arg::new(input)?
            });
        }
        for output in self.outputs_by_request() {
            call = call.named(&output.name, self.wants_optional_outputs.get());
        }
        let outputs = call.outputs();
        self.calls.set(self.calls.get() + usize::from(launches.has_started.get()));
        let error = match outputs {
            Ok(outputs) => {
                let written = params.iter().zip(&inputs).filter(|(param, _)| param.is_written());
                let results = named(written.chain(op.schema().outputs().iter().zip(&outputs)));
                let Some((name, _)) = results.iter().find(|(_, it)| it.check_bools().is_err())
                else {
                    return Ok(Outcome::Done(results));
                };
                let detail = format!("`{name}` has a byte that is neither 0 nor 1");
                return Err(self.fault("invalid bool", &detail, target, given));
            }
            Err(error) => error,
        };
        let gaps = if setting.has_gaps { ", with gaps" } else { "" };
        let detail = format!("{}, {}{gaps}", self.gist(&error), self.describe_call(target, given));
        let kind = match error.kind() {
            "KeyboardInterrupt" => return Err(error.into()),
            "TimeoutError" if self.pool.deaths() != deaths => "hang",
            _ if self.pool.deaths() != deaths || opdock::internal::is_panic(&error) => "crash",
            STRAY_WRITE => STRAY_WRITE,
            STRAY_READ => STRAY_READ,
            INPUT_CHANGED => INPUT_CHANGED,
            "NotImplementedError" if !launches.has_started.get() => {
                return Ok(Outcome::Inapplicable);
            }
            _ if launches.has_returned.get() && op.declaration().after.is_none() => {
                "schema contradicted"
            }
            _ => return Ok(Outcome::Refused(detail)),
        };
        Err(Fault::new(kind, detail).into())
    }

    /// An error's first line, without the op's name.
    fn gist(&self, error: &Error) -> String {
        let message = error.message();
        let line = message.lines().next().unwrap_or_default();
        let rest = line.strip_prefix(self.op.name()).unwrap_or(line);
        rest.strip_prefix(": ").map_or_else(|| format!("it{rest}"), str::to_owned)
    }
}
