//! One call of an operator's kernel.

use crate::place::Place;
use crate::signature::{Argument, TorchSchema};
use crate::stack::{Item, read};
use opdock_adapter::{Loans, Memory, lending, with_allocator};
use opdock_core::abi::kTVMFFIDevice;
use opdock_core::{Context, Result, error, fail};
use opdock_ops::{Invocation, Op};
use opdock_torch_abi::{Elements, Torch, TorchTensor};
use smallvec::SmallVec;
use std::sync::Arc;

/// Runs the op on the arguments on the stack, and leaves its outputs there.
///
/// # Safety
/// The stack holds the signature's arguments, which are given up, and has room for its results.
#[inline(always)]
pub(crate) unsafe fn call(
    torch: &'static Torch,
    signature: &TorchSchema,
    op: Result<Arc<Op>>,
    stack: &mut [u64],
) -> Result<()> {
    let mut items = SmallVec::<[Result<Item>; 8]>::new();
    for (argument, raw) in signature.arguments.iter().zip(&*stack) {
        // SAFETY: each is of its argument's type, and is read once.
        items.push(unsafe { read(torch, argument, *raw) });
    }
    let (op, place) = (&*op?, Place::new(torch));
    let mut outputs = SmallVec::<[Option<TorchTensor>; 4]>::new();
    outputs.resize_with(signature.results.len(), || None);
    lending(op, |loans| {
        let mut invocation = op.invoke().on(&place);
        for (argument, item) in signature.arguments.iter().zip(&items) {
            // SAFETY: the items outlive the loans, and PyTorch knows which of them the op writes.
            let passed = item
                .as_ref()
                .map_err(Clone::clone)
                .and_then(|it| unsafe { pass(argument, it, loans, &place, &mut invocation) });
            passed.context(|| format!("{}: `{}`", op.name(), argument.name))?;
        }
        let allocate = |index: usize, dtype, shape: &[usize], device| {
            place.enter(device)?;
            outputs[index].insert(TorchTensor::empty(torch, dtype, shape, device)?).data(true)
        };
        // SAFETY: the outputs are new and packed, and outlive the loans.
        with_allocator(&place, || unsafe { loans.run(op, &mut invocation, Some(&place), allocate) })
    })?;

    for ((slot, output), is_optional) in stack.iter_mut().zip(&mut outputs).zip(&signature.results)
    {
        *slot = match (output.take().map(TorchTensor::into_raw), is_optional) {
            (Some(tensor), true) => torch.boxed(tensor)?,
            (Some(tensor), false) => tensor,
            (None, true) => 0,
            (None, false) => fail!(RuntimeError, "{}: an output is missing", op.name()),
        };
    }
    Ok(())
}

#[inline(always)]
fn memory_of(tensor: &TorchTensor, is_written: bool) -> Result<Option<Memory<'_>>> {
    Ok(tensor.elements(is_written)?.map(|Elements { data, shape, strides, dtype, device }| {
        Memory { data, shape, strides: Some(strides), dtype, device }
    }))
}

/// # Safety
/// As for [`Loans::lend`], of the item's tensors.
#[inline(always)]
unsafe fn pass<'a>(
    argument: &Argument,
    item: &'a Item,
    loans: &'a Loans,
    place: &Place,
    invocation: &mut Invocation<'a>,
) -> Result<()> {
    let Argument { at, is_written, .. } = *argument;
    match item {
        Item::Default => {}
        Item::Plain(value) => {
            if value.type_index() == kTVMFFIDevice {
                place.enter(value.get()?)?;
            }
            invocation.set(at, value);
        }
        Item::Tensor(tensor) => match memory_of(tensor, is_written)? {
            // SAFETY: the item owns this memory, and the caller keeps it until the loans end.
            Some(memory) => invocation.set(
                at,
                place.enter(memory.device).and_then(|()| unsafe { loans.lend(at, memory) })?,
            ),
            None => invocation.set(at, ()),
        },
        Item::Tensors(tensors) => {
            let undefined = || error!(TypeError, "each of its items must be a tensor");
            let memories =
                tensors.iter().map(|it| memory_of(it, is_written)?.ok_or_else(undefined));
            let memories = memories.collect::<Result<Vec<_>>>()?;
            memories.iter().try_for_each(|it| place.enter(it.device))?;
            // SAFETY: the item owns each memory, and the caller keeps it until the loans end.
            invocation.set(at, unsafe { loans.lend_all(at, &memories) }?);
        }
    }
    Ok(())
}
