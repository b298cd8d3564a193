//! The short way to a kernel, for a call that needs nothing allocated, copied or reordered.
//!
//! It only ever says yes. Any other call, wrong ones included, goes the whole way through `run`.

use crate::bindings::{Bindings, Layout};
use crate::schema::{Arity, Kind, ScalarType, TensorType};
use crate::{Isa, Op};
use opdock_core::abi::TVMFFIAny;
use opdock_core::{Args, Call, Device, Function, Result, Tensor, TensorRef, Value};
use std::ops::Range;

const MAX_ARGS: usize = 8;

/// A kernel's arguments, borrowed from the caller or from the schema's defaults.
struct Prepared {
    values: [TVMFFIAny; MAX_ARGS],
    /// The addresses that each tensor covers.
    memory: [Range<usize>; MAX_ARGS],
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

impl Prepared {
    #[inline]
    fn has_overlap(&self) -> bool {
        let memory = &self.memory[..self.count];
        let overlaps = |a: &Range<usize>, b: &Range<usize>| a.start.max(b.start) < a.end.min(b.end);
        (0..memory.len()).filter(|at| self.written >> at & 1 == 1).any(|at| {
            memory
                .iter()
                .enumerate()
                .any(|(other, range)| other != at && overlaps(&memory[at], range))
        })
    }
}

/// The addresses of a tensor that is packed, aligned and without a byte offset.
#[inline(always)]
fn plain_memory(tensor: &TensorRef, alignment: usize) -> Option<Range<usize>> {
    let (raw, size) = (tensor.as_raw(), tensor.dtype().size());
    let misaligned = raw.data.addr() & (alignment.max(size.next_power_of_two()) - 1);
    let is_plain = misaligned as u64 | raw.byte_offset == 0 && tensor.is_contiguous();
    is_plain.then(|| raw.data.addr()..raw.data.addr().wrapping_add(tensor.len().wrapping_mul(size)))
}

impl Op {
    /// Whether any call of this op could go the short way.
    pub(crate) fn can_be_direct(
        declared: &crate::Declaration<Function>,
        plan: &crate::declaration::Plan,
    ) -> bool {
        let is_simple = |kind: &Kind| match kind {
            Kind::Tensor(TensorType { arity, .. }) => *arity != Arity::Variadic,
            // A parameter that names a dimension, a dtype or a device must be seen before any tensor.
            Kind::Scalar(scalar) => scalar.binds.is_none() && scalar.item != ScalarType::Device,
        };
        let params = declared.schema.params();
        params.len() <= MAX_ARGS
            && params.iter().all(|param| is_simple(&param.kind))
            && [&declared.infer, &declared.before, &declared.after]
                .iter()
                .all(|hook| hook.is_none())
            && plan.order.is_none()
            && plan.workspace.is_none()
    }

    #[inline(always)]
    fn prepare<'a>(
        &'a self,
        inputs: &Call<'a>,
        outputs: &Call<'a>,
        prepared: &mut Prepared,
    ) -> Option<&'a Function> {
        let schema = self.schema();
        let (first_output, mut device) = (schema.inputs().len(), None::<Device>);
        let mut bindings = Bindings::new(schema);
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
                    let value = value.filter(|value| {
                        value.type_index() != opdock_core::abi::kTVMFFIObjectRValueRef
                    })?;
                    let tensor = value.as_tensor()?;
                    let may_write = || {
                        call.may_write(index)
                            && !value.downcast_ref().is_some_and(Tensor::is_read_only)
                    };
                    if *device.get_or_insert(tensor.device()) != tensor.device()
                        || declared.written && !may_write()
                    {
                        return None;
                    }
                    prepared.memory[at] = plain_memory(tensor, self.0.declared.alignment)?;
                    prepared.written |= u64::from(declared.written) << at;
                    bindings.add_whole(at, declared, Layout::from(tensor)).ok()?;
                    *value.as_raw()
                }
            };
        }
        let device = device.filter(|device| device.has_addresses() && !prepared.has_overlap())?;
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
        let mut prepared = Prepared {
            values: [TVMFFIAny::NONE; _],
            memory: [const { 0..0 }; _],
            count,
            written: 0,
        };
        Some(self.prepare(inputs, outputs, &mut prepared)?.call(&prepared).map(drop))
    }
}
