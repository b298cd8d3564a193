//! Matches what a caller passes, by position and by name, to a schema's inputs and outputs.

use crate::executor::InPlace;
use crate::op::pack;
use crate::{Executor, Instance, Op, Schema, TensorMeta};
use opdock_core::internal::did_you_mean;
use opdock_core::{Arg, Call, Context, IntoArg, Result, Value, ensure, fail};
use smallvec::SmallVec;

/// What the caller passed for one input or output.
#[derive(Clone, Copy)]
pub(crate) struct Given<'a> {
    pub(crate) value: &'a Value,
    pub(crate) writable: bool,
}

/// One place for each of a schema's inputs and outputs.
pub(crate) struct Arguments<'a> {
    schema: &'a Schema,
    slots: SmallVec<[Option<Given<'a>>; 8]>,
}

impl<'a> Arguments<'a> {
    #[inline]
    pub(crate) fn new(schema: &'a Schema) -> Self {
        let count = schema.params().len();
        let slots = if count <= 8 {
            SmallVec::from_buf_and_len([None; 8], count)
        } else {
            vec![None; count].into()
        };
        Self { schema, slots }
    }

    #[inline]
    pub(crate) fn slots(&self) -> &[Option<Given<'a>>] {
        &self.slots
    }

    #[inline]
    fn given(call: Call<'a>) -> impl Iterator<Item = Given<'a>> {
        call.args()
            .iter()
            .enumerate()
            .map(move |(at, value)| Given { value, writable: call.may_write(at) })
    }

    #[inline]
    pub(crate) fn fill_inputs_and_outputs(
        &mut self,
        inputs: Call<'a>,
        outputs: Call<'a>,
    ) -> Result<()> {
        let (input_slots, output_slots) = self.slots.split_at_mut(self.schema.inputs().len());
        ensure!(
            inputs.len() <= input_slots.len(),
            TypeError,
            "it takes at most {} inputs, but got {}",
            input_slots.len(),
            inputs.len()
        );
        ensure!(
            outputs.len() == output_slots.len(),
            TypeError,
            "it has {} outputs, but got {}",
            output_slots.len(),
            outputs.len()
        );
        input_slots
            .iter_mut()
            .zip(Self::given(inputs))
            .for_each(|(slot, given)| *slot = Some(given));
        output_slots
            .iter_mut()
            .zip(Self::given(outputs))
            .for_each(|(slot, given)| *slot = Some(given));
        Ok(())
    }

    /// Takes `positional` arguments, skips a marker, and takes names and values in turn.
    pub(crate) fn fill(
        &mut self,
        call: Call<'a>,
        positional: usize,
        instance: Option<&'a Instance>,
    ) -> Result<()> {
        self.fix_parameters(instance);
        let mut given = Self::given(call);
        given.by_ref().take(positional).try_for_each(|given| self.push(given))?;
        given.next();
        while let Some(name) = given.next() {
            let name = name.value.to_str().context(|| "an argument's name")?;
            let Some(given) = given.next() else {
                fail!(TypeError, "the name `{name}` has no value after it")
            };
            self.set(name, given)?;
        }
        Ok(())
    }

    fn fix_parameters(&mut self, instance: Option<&'a Instance>) {
        for (at, value) in instance.into_iter().flat_map(Instance::fixed) {
            self.slots[at] = Some(Given { value, writable: false });
        }
    }

    fn push(&mut self, given: Given<'a>) -> Result<()> {
        let Some(slot) = self.slots.iter_mut().find(|slot| slot.is_none()) else {
            fail!(TypeError, "it got too many arguments")
        };
        *slot = Some(given);
        Ok(())
    }

    fn set(&mut self, name: &str, given: Given<'a>) -> Result<()> {
        let Some(at) = self.schema.position(name) else {
            let hint = did_you_mean(name, self.schema.params().iter().map(|param| &param.name));
            fail!(TypeError, "it has no input or output `{name}`{hint}");
        };
        ensure!(self.slots[at].replace(given).is_none(), TypeError, "`{name}` is given twice");
        Ok(())
    }
}

/// A call that is being put together. An argument that cannot be passed fails the call.
///
/// ```no_run
/// # use opdock_core::Tensor;
/// # let (x, weight) = (Tensor::zeros::<f32>(&[2, 8])?, Tensor::zeros::<f32>(&[8])?);
/// let rms_norm = opdock_ops::get("nn.rms_norm")?;
/// let y: Tensor = rms_norm.invoke().arg(&x).arg(&weight).named("eps", 1e-5).call()?.get()?;
/// # Ok::<(), opdock_core::Error>(())
/// ```
#[must_use = "nothing happens until `call` or `infer`"]
pub struct Invocation<'a> {
    op: &'a Op,
    instance: Option<&'a Instance>,
    executor: &'a dyn Executor,
    args: Vec<(Option<&'a str>, Result<Arg<'a>>)>,
}

impl<'a> Invocation<'a> {
    pub(crate) fn new(op: &'a Op, instance: Option<&'a Instance>) -> Self {
        Self { op, instance, executor: &InPlace, args: Vec::new() }
    }

    /// Passes the first input or output that has no value yet.
    pub fn arg(mut self, value: impl IntoArg<'a>) -> Self {
        self.args.push((None, value.into_arg()));
        self
    }

    /// Passes an input or an output by name.
    pub fn named(mut self, name: &'a str, value: impl IntoArg<'a>) -> Self {
        self.args.push((Some(name), value.into_arg().context(|| format!("`{name}`"))));
        self
    }

    /// Runs on a backend, and not simply wherever the inputs are.
    pub fn on(self, executor: &'a dyn Executor) -> Self {
        Self { executor, ..self }
    }

    fn arguments(&self) -> Result<Arguments<'_>> {
        let mut arguments = Arguments::new(self.op.schema());
        arguments.fix_parameters(self.instance);
        for (name, arg) in &self.args {
            let arg = arg.as_ref().map_err(Clone::clone)?;
            let given = Given { value: arg.value(), writable: arg.is_writable() };
            match name {
                Some(name) => arguments.set(name, given)?,
                None => arguments.push(given)?,
            }
        }
        Ok(arguments)
    }

    /// Runs the op. The result is its one output, an array of its outputs, or none.
    pub fn call(self) -> Result<Value> {
        self.outputs().map(pack)
    }

    /// Runs the op, and gives each output. One that was passed as a view is none.
    pub fn outputs(self) -> Result<Vec<Value>> {
        let mut outputs = Vec::new();
        let outcome = self.arguments().and_then(|arguments| {
            self.op.run(&arguments, self.instance, self.executor, Some(&mut outputs))
        });
        outcome.map(|()| outputs).map_err(|error| self.op.blame(error))
    }

    /// Checks the inputs and describes the outputs, without running a kernel. A [`TensorMeta`] may
    /// stand for any tensor.
    pub fn infer(self) -> Result<Vec<TensorMeta>> {
        self.arguments()
            .and_then(|arguments| self.op.infer(&arguments))
            .map_err(|error| self.op.blame(error))
    }
}
