//! An op with its parameters fixed, and the state that its set-up made of them.

use crate::executor::InPlace;
use crate::invocation::Arguments;
use crate::op::pack;
use crate::{Invocation, Op};
use opdock_core::internal::did_you_mean;
use opdock_core::{Args, Call, Context, Function, Result, Value, ensure, fail};
use std::fmt;

/// What an op's set-up returned. Its tear-down runs when this is dropped.
pub(crate) struct State {
    value: Value,
    teardown: Option<Function>,
}

impl State {
    /// `param` gives the value of the parameter at each position.
    pub(crate) fn set_up<'a>(op: &Op, param: impl Fn(usize) -> &'a Value) -> Result<Option<Self>> {
        let Some(setup) = &op.0.declared.setup else { return Ok(None) };
        let inputs = op.schema().inputs().iter().enumerate();
        let params: Vec<Value> = inputs
            .filter(|(_, input)| input.scalar().is_some())
            .map(|(at, _)| param(at).clone())
            .collect();
        let value = setup.call(&params[..]).context(|| "its set-up failed")?;
        Ok(Some(Self { value, teardown: op.0.declared.teardown.clone() }))
    }

    pub(crate) fn value(&self) -> &Value {
        &self.value
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // There is no caller left to tell of a failure.
        _ = self.teardown.as_ref().map(|teardown| teardown.call((&self.value,)));
    }
}

/// An op with its parameters fixed. Its set-up has run, and its tear-down runs when it is dropped.
pub struct Instance {
    op: Op,
    /// For each input, its value if it is a parameter.
    params: Vec<Option<Value>>,
    state: Option<State>,
}

impl Instance {
    pub(crate) fn new<'a>(
        op: &Op,
        given: impl IntoIterator<Item = (&'a str, Value)>,
    ) -> Result<Self> {
        let inputs = op.schema().inputs();
        let mut params = vec![None; inputs.len()];
        for (name, value) in given {
            let Some(at) =
                inputs.iter().position(|input| input.name == name && input.scalar().is_some())
            else {
                let names =
                    inputs.iter().filter(|input| input.scalar().is_some()).map(|input| &input.name);
                fail!(TypeError, "it has no parameter `{name}`{}", did_you_mean(name, names));
            };
            ensure!(params[at].replace(value).is_none(), TypeError, "`{name}` is given twice");
        }
        for (input, value) in inputs.iter().zip(&mut params) {
            *value = input
                .scalar()
                .map(|scalar| input.scalar_value(scalar, value.as_ref()))
                .transpose()?;
        }
        let none = Value::NONE;
        let state = State::set_up(op, |at| params[at].as_ref().unwrap_or(&none))?;
        Ok(Self { op: op.clone(), params, state })
    }

    /// The op.
    pub fn op(&self) -> &Op {
        &self.op
    }

    /// Each parameter's name and value.
    pub fn params(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.fixed().map(|(at, value)| (self.op.schema().inputs()[at].name.as_str(), value))
    }

    pub(crate) fn fixed(&self) -> impl Iterator<Item = (usize, &Value)> {
        self.params.iter().enumerate().filter_map(|(at, value)| Some((at, value.as_ref()?)))
    }

    pub(crate) fn state(&self) -> Option<&State> {
        self.state.as_ref()
    }

    /// Like [`Op::call`], with only the tensors.
    pub fn call(&self, tensors: impl Args) -> Result<Value> {
        Call::with(tensors, |call| {
            let (mut arguments, mut outputs) = (Arguments::new(self.op.schema()), Vec::new());
            let filled = arguments.fill(call, call.len(), Some(self));
            let outcome = filled
                .and_then(|()| self.op.run(&arguments, Some(self), &InPlace, Some(&mut outputs)));
            outcome.map(|()| pack(outputs)).map_err(|error| self.op.blame(error))
        })
    }

    /// Like [`Op::invoke`], with the parameters already given.
    pub fn invoke(&self) -> Invocation<'_> {
        Invocation::new(&self.op, Some(self))
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.op.name())?;
        f.debug_map().entries(self.params()).finish()
    }
}
