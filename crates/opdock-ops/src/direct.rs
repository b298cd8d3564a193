//! The short way to a kernel, for a call that needs nothing allocated, copied or reordered.
//!
//! It only ever says yes. Any other call, wrong ones included, goes the whole way through `run`.

use crate::bindings::Bindings;
use crate::declaration::Plan;
use crate::invocation::Given;
use crate::rules::{Passed, find_overlap, why_not_writable};
use crate::schema::{Arity, Kind, ScalarType, TensorType};
use crate::{Declaration, Isa, Op};
use opdock_core::abi::{TVMFFIAny, kTVMFFIObjectRValueRef};
use opdock_core::{Args, Call, Function, Result, Value};

const MAX_ARGS: usize = 8;

/// A kernel's arguments, borrowed from the caller or from the schema's defaults.
struct Prepared {
    values: [TVMFFIAny; MAX_ARGS],
    count: usize,
    written: u64,
}

// SAFETY: `prepare` fills it with values that outlive the call, and marks only those that the
// caller lets be written and that overlap no other.
unsafe impl Args for &Prepared {
    #[inline]
    fn apply<R>(self, call: impl FnOnce(&[TVMFFIAny], u64) -> Result<R>) -> Result<R> {
        call(&self.values[..self.count], self.written)
    }
}

/// Whether any call of an op could go the short way.
pub(crate) fn is_possible(declared: &Declaration<Function>, plan: &Plan) -> bool {
    let is_simple = |kind: &Kind| match kind {
        Kind::Tensor(TensorType { arity, .. }) => *arity != Arity::Variadic,
        // A parameter that names a dimension, a dtype or a device must be seen before any tensor.
        Kind::Scalar(scalar) => scalar.binds.is_none() && scalar.item != ScalarType::Device,
    };
    let params = declared.schema.params();
    params.len() <= MAX_ARGS
        && params.iter().all(|param| is_simple(&param.kind))
        && [&declared.infer, &declared.before, &declared.after].iter().all(|hook| hook.is_none())
        && plan.order.is_none()
        && plan.workspace.is_none()
}

impl Op {
    #[inline(always)]
    fn prepare<'a>(
        &'a self,
        inputs: &Call<'a>,
        outputs: &Call<'a>,
        prepared: &mut Prepared,
    ) -> Option<&'a Function> {
        let schema = self.schema();
        let first_output = schema.inputs().len();
        let (mut bindings, mut passed) = (Bindings::new(schema), [const { None }; MAX_ARGS]);
        let mut device = None;
        for (at, param) in schema.params().iter().enumerate() {
            let (call, index) =
                if at < first_output { (inputs, at) } else { (outputs, at - first_output) };
            let value = call.args().get(index);
            prepared.values[at] = match &param.kind {
                Kind::Scalar(scalar) => *value
                    .or(scalar.default.as_ref())
                    .filter(|value| scalar.is_exactly(value))?
                    .as_raw(),
                Kind::Tensor(declared)
                    if declared.arity == Arity::Optional && value.is_none_or(Value::is_none) =>
                {
                    continue;
                }
                Kind::Tensor(declared) => {
                    let value = value.filter(|it| it.type_index() != kTVMFFIObjectRValueRef)?;
                    let tensor = value.as_tensor().filter(|it| it.check_memory().is_ok())?;
                    let given = || Given { value, writable: call.may_write(index) };
                    let one = Passed::new(self.declaration(), at, tensor, declared.written);
                    if *device.get_or_insert(tensor.device()) != tensor.device()
                        || !one.fits
                        || declared.written && at < first_output && tensor.check_bools().is_err()
                        || declared.written && why_not_writable(given(), &one).is_some()
                    {
                        return None;
                    }
                    bindings.add_whole(at, declared, tensor.into()).ok()?;
                    passed[at] = Some(one);
                    prepared.written |= u64::from(declared.written) << at;
                    *value.as_raw()
                }
            };
        }
        let device =
            device.filter(|_| find_overlap(passed[..prepared.count].iter().flatten()).is_none())?;
        self.kernel(device, bindings.dispatch_dtype(), Isa::best())
    }

    /// Runs the call, if it can go the short way.
    #[inline]
    pub(crate) fn run_directly(&self, inputs: &Call<'_>, outputs: &Call<'_>) -> Option<Result<()>> {
        let schema = self.schema();
        if !self.0.is_direct
            || inputs.len() > schema.inputs().len()
            || outputs.len() != schema.outputs().len()
        {
            return None;
        }
        let count = schema.params().len();
        let mut prepared = Prepared { values: [TVMFFIAny::NONE; _], count, written: 0 };
        Some(self.prepare(inputs, outputs, &mut prepared)?.call(&prepared).map(drop))
    }
}
