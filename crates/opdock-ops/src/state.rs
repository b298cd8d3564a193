//! The state that an op's set-up makes of its parameters.

use crate::Op;
use opdock_core::{Context, Function, Result, Value};

/// What an op's set-up returned. Its tear-down runs when this is dropped.
pub(crate) struct State {
    pub(crate) value: Value,
    teardown: Option<Function>,
}

impl State {
    /// `values` are a call's arguments, with its parameters converted.
    pub(crate) fn set_up(op: &Op, values: &[Value]) -> Result<Option<Self>> {
        let Some(setup) = &op.declaration().setup else { return Ok(None) };
        let params: Vec<Value> =
            op.rules().parameters.iter().map(|it| values[it.at].clone()).collect();
        let value = setup.call(&params[..]).context(|| "its set-up failed")?;
        Ok(Some(Self { value, teardown: op.declaration().teardown.clone() }))
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // There is no caller left to tell of a failure.
        _ = self.teardown.as_ref().map(|teardown| teardown.call((&self.value,)));
    }
}
