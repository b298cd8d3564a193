//! A call that is being put together. Every way to call an op makes one, and runs it.

use crate::arguments::Arguments;
use crate::observation::{is_observed, observe};
use crate::plan::Decisions;
use crate::run::{Run, Source};
use crate::schema::Arity;
use crate::state::State;
use crate::{Executor, Op, Plan, TensorMeta, meta};
use opdock_core::internal::did_you_mean;
use opdock_core::{
    Arg, Array, Call, Context, DType, Device, Error, IntoArg, Result, Value, ensure, error, fail,
};
use std::sync::Arc;

/// A call that is being put together. An argument that cannot be passed fails the call.
///
/// ```no_run
/// # use opdock_core::Tensor;
/// # let (x, weight) = (Tensor::zeros::<f32>(&[2, 8])?, Tensor::zeros::<f32>(&[8])?);
/// let rms_norm = opdock_ops::get("nn.rms_norm")?;
/// let y: Tensor = rms_norm.invoke().arg(&x).arg(&weight).named("eps", 1e-5).call()?.get()?;
/// # Ok::<(), opdock_core::Error>(())
/// ```
#[must_use = "nothing happens until `call`, `plan` or `infer`"]
pub struct Invocation<'a> {
    op: &'a Op,
    state: Option<&'a Arc<State>>,
    plan: Option<&'a Plan>,
    executor: Option<&'a dyn Executor>,
    arguments: Arguments<'a>,
    /// The error of the first argument that could not be passed.
    pub(crate) failure: Option<Error>,
}

impl<'a> Invocation<'a> {
    #[inline(always)]
    pub(crate) fn new(op: &'a Op) -> Self {
        let arguments = Arguments::new(op.rules().slot_count);
        Self { op, state: None, plan: None, executor: None, arguments, failure: None }
    }

    /// Takes the parameters and the state of an instance or a plan.
    #[inline(always)]
    pub(crate) fn fix(
        &mut self,
        params: &'a [(usize, Value)],
        state: Option<&'a Arc<State>>,
        plan: Option<&'a Plan>,
    ) {
        params.iter().for_each(|(at, value)| self.arguments.lend(*at, value));
        (self.state, self.plan) = (state, plan);
    }

    /// Passes the first input or output that has no value yet.
    #[inline(always)]
    pub fn arg(mut self, value: impl IntoArg<'a>) -> Self {
        match self.next_place().and_then(|at| Ok((at, value.into_arg()?))) {
            Ok((at, arg)) => self.arguments.pass(at, arg),
            Err(error) => _ = self.failure.get_or_insert(error),
        }
        self
    }

    /// Passes an input, an output or the `workspace` by name.
    #[inline(always)]
    pub fn named(mut self, name: &'a str, value: impl IntoArg<'a>) -> Self {
        let arg = || value.into_arg().context(|| format!("`{name}`"));
        match self.op.place_of(name).and_then(|at| Ok((self.unfilled(at)?, arg()?))) {
            Ok((at, arg)) => self.arguments.pass(at, arg),
            Err(error) => _ = self.failure.get_or_insert(error),
        }
        self
    }

    /// Passes the input or output at a position among the schema's `params`.
    #[inline(always)]
    pub fn set(&mut self, at: usize, value: impl IntoArg<'a>) {
        let place =
            if at < self.op.rules().slot_count { self.unfilled(at) } else { Err(too_many()) };
        match place.and_then(|_| value.into_arg()) {
            Ok(arg) => self.arguments.pass(at, arg),
            Err(error) => _ = self.failure.get_or_insert(error),
        }
    }

    /// Runs on a backend, and not simply wherever the inputs are.
    #[inline(always)]
    pub fn on(mut self, executor: &'a dyn Executor) -> Self {
        self.executor = Some(executor);
        self
    }

    #[inline(always)]
    fn next_place(&self) -> Result<usize> {
        match self.arguments.free_before(self.op.rules().slot_count) {
            0 => Err(too_many()),
            free => Ok(free.trailing_zeros() as usize),
        }
    }

    #[inline(always)]
    fn unfilled(&self, at: usize) -> Result<usize> {
        if self.arguments.is_given(at) { Err(self.op.given_twice(at)) } else { Ok(at) }
    }

    /// Takes a call's first `positional` arguments. Any others are the marker of keyword arguments,
    /// and then names and values in turn.
    #[inline(always)]
    pub(crate) fn pass_call(&mut self, call: &Call<'a>, positional: usize) {
        let rules = self.op.rules();
        let free = self.arguments.free_before(rules.slot_count);
        if !self.arguments.pass_from(call, 0..positional, free, rules.written) {
            self.failure = Some(too_many());
        } else if positional < call.len() {
            self.failure = self.pass_by_name(call, positional + 1).err();
        }
    }

    fn pass_by_name(&mut self, call: &Call<'a>, first: usize) -> Result<()> {
        for index in (first..call.len()).step_by(2) {
            let name = call[index].to_str().context(|| "an argument's name")?;
            ensure!(index + 1 < call.len(), TypeError, "the name `{name}` has no value after it");
            let at = self.unfilled(self.op.place_of(name)?)?;
            self.arguments.pass_from(call, index + 1..index + 2, 1 << at, self.op.rules().written);
        }
        Ok(())
    }

    /// Takes the inputs, and every output. The workspace may follow those.
    #[inline(always)]
    pub(crate) fn pass_inputs_and_outputs(
        &mut self,
        inputs: &Call<'a>,
        outputs: &Call<'a>,
    ) -> Result<()> {
        let (rules, first_output) = (self.op.rules(), self.op.schema().inputs().len());
        let (free, got) = (self.arguments.free_before(first_output), inputs.len());
        if !self.arguments.pass_from(inputs, 0..got, free, rules.written) {
            fail!(TypeError, "it takes at most {} inputs, but got {got}", free.count_ones());
        }
        let (wanted, got) = (rules.outputs().len(), outputs.len());
        let room = rules.slot_count - first_output;
        ensure!(got == wanted || got == room, TypeError, "it has {wanted} outputs, but got {got}");
        self.arguments.pass_from(outputs, 0..got, u64::MAX << first_output, u64::MAX);
        Ok(())
    }

    /// Runs the op. The result is its one output, an array of its outputs, or none. Fails as
    /// [`Op::call`] does, and if an argument could not be passed.
    #[inline(always)]
    pub fn call(mut self) -> Result<Value> {
        self.call_in_place()
    }

    #[inline]
    pub(crate) fn call_in_place(&mut self) -> Result<Value> {
        self.run(None)?;
        let mut outputs = self.op.rules().outputs().iter().map(|it| self.arguments.take(it.at));
        match outputs.len() {
            0 | 1 => Ok(outputs.next().unwrap_or_default()),
            _ => Array::try_from_items(outputs.map(Ok)).map(Value::from),
        }
    }

    /// Runs the op, and gives each output, or `None` for one that was passed as a view. Fails as
    /// [`Invocation::call`] does.
    pub fn outputs(mut self) -> Result<Vec<Value>> {
        self.run(None)?;
        Ok(self.op.rules().outputs().iter().map(|it| self.arguments.take(it.at)).collect())
    }

    /// Runs the op on outputs that were all passed, and gives the sizes that the data decided.
    /// Fails as [`Invocation::call`] does, and with a `TypeError` if an output is missing.
    pub fn sizes(mut self) -> Result<Vec<usize>> {
        let mut sizes = Vec::new();
        self.run(Some(&mut sizes)).map(|()| sizes)
    }

    /// Like [`Invocation::sizes`], with each output that was not passed coming from `source`. That
    /// gets the output's index, dtype, shape and device, and answers with `&mut` of such a tensor.
    /// Fails also if `source` does, or gives another tensor than it was asked for.
    #[inline(always)]
    pub fn sizes_with(
        &mut self,
        mut source: impl FnMut(usize, DType, &[usize], Device) -> Result<Arg<'a>>,
    ) -> Result<Vec<usize>> {
        let (op, mut sizes) = (self.op, Vec::new());
        let mut run = || self.try_run_with(&mut source, &mut sizes).map_err(|it| op.blame(it));
        let outcome = if is_observed() { observe(op, &mut run) } else { run() };
        outcome.map(|()| sizes)
    }

    fn try_run_with(&mut self, source: &mut Source<'_, 'a>, sizes: &mut Vec<usize>) -> Result<()> {
        let Self { op, executor, ref mut arguments, .. } = *self;
        self.failure.take().map_or(Ok(()), Err)?;
        let mut own = Decisions::new();
        let decisions = match self.plan {
            Some(plan) => {
                let decisions = plan.decisions_for(arguments, executor)?;
                op.ask_for_outputs(&decisions.outputs, arguments, source, |_, _| Ok(()))?;
                decisions
            }
            None => {
                op.decide(arguments, executor, &mut own)?;
                let note = |rule: &_, tensor: &_| own.footprints.add(rule, tensor);
                op.ask_for_outputs(&own.outputs, arguments, source, note)?;
                &own
            }
        };
        let state = self.state.map(|state| &**state);
        Run { op, decisions, executor, state }.run(arguments, Some(sizes))
    }

    /// Plans the call unless it has a plan, and runs it.
    #[inline(always)]
    pub(crate) fn run(&mut self, sizes: Option<&mut Vec<usize>>) -> Result<()> {
        if is_observed() { self.run_observed(sizes) } else { self.run_unobserved(sizes) }
    }

    #[cold]
    #[inline(never)]
    fn run_observed(&mut self, mut sizes: Option<&mut Vec<usize>>) -> Result<()> {
        observe(self.op, &mut || self.run_unobserved(sizes.take()))
    }

    fn run_unobserved(&mut self, sizes: Option<&mut Vec<usize>>) -> Result<()> {
        self.try_run(sizes).map_err(|error| self.op.blame(error))
    }

    #[inline(always)]
    fn try_run(&mut self, sizes: Option<&mut Vec<usize>>) -> Result<()> {
        let Self { op, executor, ref mut arguments, .. } = *self;
        self.failure.take().map_or(Ok(()), Err)?;
        let state = self.state.map(|state| &**state);
        if let Some(plan) = self.plan {
            let decisions = plan.decisions_for(arguments, executor)?;
            return Run { op, decisions, executor, state }.run(arguments, sizes);
        }
        let mut decisions = Decisions::new();
        op.decide(arguments, executor, &mut decisions)?;
        Run { op, decisions: &decisions, executor, state }.run(arguments, sizes)
    }

    /// Checks the call and picks its kernel, for many runs on tensors of the same layouts.
    /// A [`TensorMeta`] may stand for any tensor. Fails as [`Op::call`] does before it looks at any
    /// data, and if the op's set-up fails.
    pub fn plan(mut self) -> Result<Plan> {
        let Self { op, executor, state, .. } = self;
        let plan =
            self.drop_data().and_then(|()| Plan::new(op, &mut self.arguments, executor, state));
        plan.map_err(|error| op.blame(error))
    }

    /// Checks the call and describes the outputs that it would give, without needing a kernel.
    /// A [`TensorMeta`] may stand for any tensor. Fails if the arguments do not fit the schema, and
    /// with a `NotImplementedError` if only a run of the kernel tells the outputs.
    pub fn infer(self) -> Result<Vec<TensorMeta>> {
        Ok(self.infer_each()?.into_iter().flatten().collect())
    }

    /// Like [`Invocation::infer`], with `None` for each optional output that the call leaves out.
    /// Fails as that does.
    pub fn infer_each(mut self) -> Result<Vec<Option<TensorMeta>>> {
        let (op, mut decisions) = (self.op, Decisions::new());
        (op.declaration().check_outputs_are_known().and_then(|()| self.drop_data()))
            .and_then(|()| op.check(&mut self.arguments, self.executor, &mut decisions))
            .map_err(|error| op.blame(error))?;
        Ok(decisions.describe_outputs(op, self.arguments.values()))
    }

    /// Puts a tensor without data in place of each tensor, and of each description of one.
    fn drop_data(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        for rule in &self.op.rules().tensors {
            let value = &self.arguments.values()[rule.at];
            let prototype = match (rule.declared.arity, value.items()) {
                (Arity::Variadic, Some(items)) => {
                    items.iter().map(meta::prototype).collect::<Result<Vec<_>>>().map(Value::from)
                }
                // Planning says what is wrong with any other value.
                (_, None) if value.as_tensor().is_none() => continue,
                _ => meta::prototype(value).map(Value::from),
            };
            self.arguments.replace(rule.at, prototype.context(|| self.op.quoted_name(rule.at))?);
        }
        Ok(())
    }
}

#[cold]
fn too_many() -> Error {
    error!(TypeError, "it got too many arguments")
}

impl Op {
    /// The position of an input, an output or the workspace.
    #[inline]
    fn place_of(&self, name: &str) -> Result<usize> {
        match self.schema().params().iter().position(|param| param.name == name) {
            Some(at) => Ok(at),
            None => self.place_of_workspace(name),
        }
    }

    #[cold]
    fn place_of_workspace(&self, name: &str) -> Result<usize> {
        let params = self.schema().params();
        if name == "workspace" && self.rules().workspace.is_some() {
            return Ok(params.len());
        }
        let hint = did_you_mean(name, params.iter().map(|param| &param.name));
        fail!(TypeError, "it has no input or output `{name}`{hint}")
    }

    #[cold]
    fn given_twice(&self, at: usize) -> Error {
        error!(TypeError, "{} is given twice", self.quoted_name(at))
    }
}
