//! An op with its parameters fixed, and the state that its set-up made of them.

use crate::arguments::Arguments;
use crate::entries::Callee;
use crate::state::State;
use crate::{Invocation, Op};
use opdock_core::internal::did_you_mean;
use opdock_core::{Arg, Args, Result, Value, ensure, fail};
use std::fmt;
use std::sync::Arc;

/// An op with its parameters fixed. Its set-up has run, and its tear-down runs when it is dropped.
pub struct Instance {
    op: Op,
    /// Each parameter, by position.
    params: Vec<(usize, Value)>,
    /// Shared with the plans that are made from the instance.
    state: Option<Arc<State>>,
}

impl Op {
    /// Fixes the parameters, and runs the op's set-up. Those left out take their defaults. Fails if
    /// a parameter is unknown, repeated, missing or wrong, or if the set-up fails.
    pub fn instance<'a>(
        &self,
        params: impl IntoIterator<Item = (&'a str, Value)>,
    ) -> Result<Instance> {
        Instance::new(self, params).map_err(|error| self.blame(error))
    }
}

impl Instance {
    fn new<'a>(op: &Op, given: impl IntoIterator<Item = (&'a str, Value)>) -> Result<Self> {
        let places = op.rules().parameters.iter().map(|parameter| parameter.at);
        let name_at = |at: usize| &op.schema().params()[at].name;
        let mut arguments = Arguments::new(op.rules().slot_count);
        for (name, value) in given {
            let Some(at) = places.clone().find(|at| name_at(*at) == name) else {
                let hint = did_you_mean(name, places.map(name_at));
                fail!(TypeError, "it has no parameter `{name}`{hint}");
            };
            ensure!(!arguments.is_given(at), TypeError, "`{name}` is given twice");
            arguments.pass(at, Arg::new(value)?);
        }
        op.convert_parameters(&mut arguments)?;
        let params = places.map(|at| (at, arguments.values()[at].clone())).collect();
        let state = State::set_up(op, arguments.values())?.map(Arc::new);
        Ok(Self { op: op.clone(), params, state })
    }

    /// The op.
    pub fn op(&self) -> &Op {
        &self.op
    }

    /// Each parameter's name and value.
    pub fn params(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.params.iter().map(|(at, value)| (self.op.schema().inputs()[*at].name.as_str(), value))
    }

    /// Like [`Op::call`], with only the tensors. Fails as that does.
    #[inline]
    pub fn call(&self, tensors: impl Args) -> Result<Value> {
        self.call_in_order(tensors)
    }

    /// Like [`Op::invoke`], with the parameters already given.
    #[inline]
    pub fn invoke(&self) -> Invocation<'_> {
        self.invocation()
    }
}

impl Callee for Instance {
    #[inline(always)]
    fn op(&self) -> &Op {
        &self.op
    }

    #[inline(always)]
    fn fix<'a>(&'a self, invocation: &mut Invocation<'a>) {
        invocation.fix(&self.params, self.state.as_ref(), None);
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.op.name())?;
        f.debug_map().entries(self.params()).finish()
    }
}
