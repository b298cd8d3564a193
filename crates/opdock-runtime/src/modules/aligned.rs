//! TVM's kernels assume that their tensors are aligned, and crash on less. So a tensor that is not
//! reaches them as an aligned copy, and what they change in the copy is brought back.

use opdock_core::{
    Arg, Array, Call, Context, DType, Function, Result, Tensor, TensorRef, Value, ensure,
};
use std::ops::Range;

const CPU_ALIGNMENT: usize = 64;
/// TVM's code for other devices relies only on the width of a vector load.
const DEVICE_ALIGNMENT: usize = 16;
/// How far into nested arrays tensors are looked for.
const MAX_DEPTH: u32 = 8;

/// `function`, for callers whose tensors may have any alignment.
pub(crate) fn with_aligned_tensors(function: Function) -> Function {
    Function::variadic(move |call| {
        if call.iter().any(|value| has_misaligned(value, MAX_DEPTH)) {
            return call_on_copies(&function, call);
        }
        // SAFETY: nothing that was taken from the arguments is still in use.
        unsafe { call.forward(&function) }
    })
}

#[inline]
fn is_misaligned(tensor: &TensorRef) -> bool {
    let device = tensor.device();
    let alignment = if device.is_cpu() { CPU_ALIGNMENT } else { DEVICE_ALIGNMENT };
    !tensor.data_ptr().addr().is_multiple_of(alignment)
        && device.has_addresses()
        && !tensor.is_empty()
}

#[inline]
fn has_misaligned(value: &Value, depth: u32) -> bool {
    let in_array = |array: &Array| array.iter().any(|item| has_misaligned(item, depth - 1));
    match value.as_tensor() {
        Some(tensor) => is_misaligned(tensor),
        None => depth > 0 && value.downcast_ref().is_some_and(in_array),
    }
}

/// An aligned copy of all the bytes that a tensor spans, so that its strides stay as they are.
struct Copied {
    /// The addresses of the caller's bytes.
    original: Range<*mut u8>,
    /// The address of the caller's first element.
    first: *mut u8,
    buffer: Tensor,
    /// Where the bytes start in the buffer. With negative strides, padding comes before them.
    start: usize,
    /// The bytes before the call. Comparing with the caller's would undo other threads' writes.
    before: Tensor,
    element_size: usize,
    may_write: bool,
    argument: usize,
}

fn addresses(tensor: &TensorRef) -> Range<*mut u8> {
    let (data, span) = (tensor.as_raw().data.cast::<u8>(), tensor.span());
    data.wrapping_offset(span.start)..data.wrapping_offset(span.end)
}

/// Writes to `target` each group of `N` bytes that differs between `before` and `after`.
///
/// # Safety
/// Those groups may be written at `target`.
unsafe fn write_changes<const N: usize>(before: &[u8], after: &[u8], target: *mut u8) {
    let pairs = before.as_chunks::<N>().0.iter().zip(after.as_chunks::<N>().0);
    for (at, (_, new)) in pairs.enumerate().filter(|(_, (old, new))| old != new) {
        // SAFETY: the caller's promise, and an array of bytes needs no alignment.
        unsafe { target.cast::<[u8; N]>().add(at).write(*new) };
    }
}

impl Copied {
    fn of(tensor: &TensorRef, argument: usize) -> Result<Self> {
        ensure!(
            tensor.device().is_cpu(),
            ValueError,
            "a kernel that TVM compiled needs {tensor:?} to start at a multiple of {DEVICE_ALIGNMENT} bytes: pass a copy"
        );
        ensure!(!tensor.as_raw().data.is_null(), ValueError, "the tensor's data is null");
        let (original, first) = (addresses(tensor), tensor.data_ptr().cast::<u8>());
        let len = original.end.addr().wrapping_sub(original.start.addr());
        let start = original.start.addr().wrapping_sub(first.addr()) % CPU_ALIGNMENT;
        let before = Tensor::zeros_of(DType::U8, &[len])?;
        let buffer = Tensor::zeros_of(DType::U8, &[start + len])?;
        // SAFETY: a tensor's span is readable, and both targets are new and large enough.
        unsafe {
            let snapshot = before.data_ptr().cast::<u8>();
            snapshot.copy_from_nonoverlapping(original.start, len);
            buffer.data_ptr().cast::<u8>().add(start).copy_from_nonoverlapping(snapshot, len);
        }
        let element_size = tensor.dtype().size();
        Ok(Self {
            original,
            first,
            buffer,
            start,
            before,
            element_size,
            may_write: false,
            argument,
        })
    }

    /// A tensor over the copy, with the layout of one that spans the original.
    fn like(&self, tensor: &TensorRef) -> Result<Tensor> {
        let skipped = self.start + (self.first.addr() - self.original.start.addr());
        let mut raw = *tensor.as_raw();
        (raw.data, raw.byte_offset) = (self.buffer.data_ptr().wrapping_byte_add(skipped), 0);
        // SAFETY: the shape and strides are the tensor's, and the buffer holds all that they reach.
        unsafe { Ok(self.buffer.with_layout(TensorRef::borrow_raw(&raw)?)) }
    }

    fn write_back(&self) -> Result<()> {
        let (before, after) = (self.before.as_bytes()?, &self.buffer.as_bytes()?[self.start..]);
        if before == after {
            return Ok(());
        }
        ensure!(
            self.may_write,
            ValueError,
            "the function writes to it, but it is read-only or was not passed as `&mut`"
        );
        // SAFETY: the caller allows writing, and the function changed only the tensor's elements.
        unsafe {
            match self.element_size.trailing_zeros() {
                0 => write_changes::<1>(before, after, self.original.start),
                1 => write_changes::<2>(before, after, self.original.start),
                2 => write_changes::<4>(before, after, self.original.start),
                _ => write_changes::<8>(before, after, self.original.start),
            }
        }
        Ok(())
    }
}

/// What the function gets in place of `value`, which is the argument at `at` or a part of it.
fn stand_in(
    value: &Value,
    (call, at): (Call<'_>, usize),
    depth: u32,
    copies: &mut Vec<Copied>,
) -> Result<Value> {
    if !has_misaligned(value, depth) {
        return Ok(value.clone());
    }
    let Some(tensor) = value.as_tensor() else {
        let items = value.expect_ref::<Array>()?.iter();
        let items = items.map(|item| stand_in(item, (call, at), depth - 1, copies));
        return items.collect::<Result<Vec<_>>>().map(Value::from);
    };
    // A tensor that is passed twice has one copy, so that a function may work in place.
    let memory = (addresses(tensor), tensor.data_ptr().cast());
    let known = copies.iter().position(|copy| (copy.original.clone(), copy.first) == memory);
    let index = known.unwrap_or(copies.len());
    if known.is_none() {
        copies.push(Copied::of(tensor, at)?);
    }
    let is_read_only = value.downcast_ref().is_some_and(Tensor::is_read_only);
    copies[index].may_write |= call.may_write(at) && !is_read_only;
    let copy = copies[index].like(tensor)?;
    Ok(if is_read_only { copy.into_read_only() } else { copy }.into())
}

/// Passes the call on, with a stand-in for some of its arguments.
fn call_with(function: &Function, call: Call<'_>, stand_ins: &[Option<Value>]) -> Result<Value> {
    let passed = call.iter().zip(stand_ins).map(|(given, stand_in)| match stand_in {
        // A tensor that was only lent stays so.
        Some(copy) if given.as_object().is_none() => Arg::new(&**copy.expect_ref::<Tensor>()?),
        _ => Arg::new(stand_in.as_ref().unwrap_or(given)),
    });
    let passed = passed.collect::<Result<Vec<_>>>()?;
    let args = passed.iter().enumerate().map(|(at, arg)| match call.may_write(at) {
        // SAFETY: the caller allows writing to this argument, and so to its copy.
        true => Ok(unsafe { Arg::writable(arg.value()) }),
        false => Arg::new(arg.value()),
    });
    let args = args.collect::<Result<Vec<_>>>()?;
    match call.is_from_safe_code() {
        true => function.call(args),
        // SAFETY: the caller is not safe code, and vouches for the call.
        false => unsafe { function.call_unchecked(args) },
    }
}

#[cold]
fn call_on_copies(function: &Function, call: Call<'_>) -> Result<Value> {
    let (mut copies, mut stand_ins) = (Vec::new(), Vec::new());
    for (at, value) in call.iter().enumerate() {
        let copy = || stand_in(value, (call, at), MAX_DEPTH, &mut copies);
        let copy = has_misaligned(value, MAX_DEPTH).then(copy).transpose();
        stand_ins.push(copy.context(|| format!("argument {at}"))?);
    }
    let result = call_with(function, call, &stand_ins).map(|result| {
        let is_result = |copy: &Value| copy.as_object() == result.as_object();
        let at = stand_ins.iter().position(|copy| copy.as_ref().is_some_and(is_result));
        at.map_or(result, |at| call[at].clone())
    });
    drop(stand_ins);
    let mut written = Ok(());
    for copy in &copies {
        written = written.and(copy.write_back().context(|| format!("argument {}", copy.argument)));
    }
    let result = result?;
    written?;
    for Copied { buffer, argument, .. } in &copies {
        ensure!(
            buffer.as_object().is_unique(),
            ValueError,
            "argument {argument}: the function keeps it, but got a copy; align it to {CPU_ALIGNMENT} bytes"
        );
    }
    Ok(result)
}
