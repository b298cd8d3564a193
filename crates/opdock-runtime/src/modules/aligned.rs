//! TVM's kernels assume that their tensors are aligned, and crash on less. So a tensor that is not
//! reaches them as an aligned copy, and what they change in the copy is brought back.

use opdock_core::abi::DLTensor;
use opdock_core::{
    Arg, Array, Call, Context, DType, Function, Result, Tensor, TensorRef, TensorViewMut, Value,
    ensure,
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

/// An aligned copy of a tensor, with room for all that it spans, so that its strides stay the same.
struct Copied {
    /// The addresses of the caller's bytes.
    original: Range<*mut u8>,
    /// The address of the caller's first element.
    first: *mut u8,
    buffer: Tensor,
    /// The buffer before the call. Diffing against the original would undo other threads' writes.
    before: Tensor,
    /// Where the bytes start in the buffer. With negative strides, padding comes before them.
    start: usize,
    /// What is compared and written back as a whole: an element, or a byte if elements share them.
    unit: DType,
    may_write: bool,
    argument: usize,
}

fn addresses(tensor: &TensorRef) -> Range<*mut u8> {
    let (data, span) = (tensor.as_raw().data.cast::<u8>(), tensor.span());
    data.wrapping_offset(span.start)..data.wrapping_offset(span.end)
}

impl Copied {
    fn room_for(tensor: &TensorRef, argument: usize) -> Result<Self> {
        ensure!(
            tensor.device().is_cpu(),
            ValueError,
            "a kernel that TVM compiled needs {tensor:?} to start at a multiple of {DEVICE_ALIGNMENT} bytes: pass a copy"
        );
        ensure!(!tensor.as_raw().data.is_null(), ValueError, "the tensor's data is null");
        tensor.check_memory()?;
        let (original, first) = (addresses(tensor), tensor.data_ptr().cast::<u8>());
        let len = original.end.addr().wrapping_sub(original.start.addr());
        let start = original.start.addr().wrapping_sub(first.addr()) % CPU_ALIGNMENT;
        let before = Tensor::zeros_of(DType::U8, &[start + len])?;
        let buffer = Tensor::zeros_of(DType::U8, &[start + len])?;
        let unit = if has_whole_bytes(tensor.dtype()) { tensor.dtype() } else { DType::U8 };
        Ok(Self { original, first, buffer, before, start, unit, may_write: false, argument })
    }

    /// A tensor over one of the two buffers, with the layout of one that spans the original.
    fn like(&self, tensor: &TensorRef, buffer: &Tensor) -> Result<Tensor> {
        let skipped = self.start + (self.first.addr() - self.original.start.addr());
        let mut raw = *tensor.as_raw();
        (raw.data, raw.byte_offset) = (buffer.data_ptr().wrapping_byte_add(skipped), 0);
        // SAFETY: the shape and strides are the tensor's, and the buffer holds all that they reach.
        unsafe { Ok(buffer.with_layout(TensorRef::borrow_raw(&raw)?)) }
    }

    /// Calls `work` with the original, `before` and `buffer`, each as a flat tensor of `unit`s.
    fn with_spans(&self, work: impl FnOnce([&TensorRef; 3]) -> Result<()>) -> Result<()> {
        let mut len = ((self.buffer.len() - self.start) / self.unit.size()) as i64;
        let (shape, strides, dtype) = (&raw mut len, std::ptr::null_mut(), self.unit.into());
        let inside = |buffer: &Tensor| buffer.data_ptr().wrapping_byte_add(self.start);
        let [original, before, after] =
            [self.original.start.cast(), inside(&self.before), inside(&self.buffer)]
                .map(|data| DLTensor { data, dtype, shape, strides, ..*self.buffer.as_raw() });
        // SAFETY: each describes `len` units of memory that lasts as long as the call.
        let borrow = |raw| unsafe { TensorRef::borrow_raw(raw) };
        work([borrow(&original)?, borrow(&before)?, borrow(&after)?])
    }

    /// Copies a tensor that spans the original. What lies between its elements may be another
    /// thread's, so it is not read.
    fn fill(&self, tensor: &TensorRef) -> Result<()> {
        let copy = |[original, before, after]: [&TensorRef; 3]| {
            // SAFETY: both buffers are our own, and no function has been given them yet.
            unsafe { before.copy_bits_from(original).and_then(|()| after.copy_bits_from(before)) }
        };
        match has_whole_bytes(tensor.dtype()) {
            true => copy([
                tensor,
                &*self.like(tensor, &self.before)?,
                &*self.like(tensor, &self.buffer)?,
            ]),
            false => self.with_spans(copy),
        }
    }

    fn write_back(&self) -> Result<()> {
        self.with_spans(|[original, before, after]| {
            if self.may_write {
                // SAFETY: the caller allows writing, and only what the function changed is touched.
                return unsafe { TensorViewMut::from_ref(original) }?.write_changes(before, after);
            }
            ensure!(
                before.as_bytes()? == after.as_bytes()?,
                ValueError,
                "the function writes to it, but it is read-only or was not passed as `&mut`"
            );
            Ok(())
        })
    }
}

fn has_whole_bytes(dtype: DType) -> bool {
    dtype.size() > 0 && dtype.bytes_for(8) == Some(8 * dtype.size())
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
        copies.push(Copied::room_for(tensor, at)?);
    }
    copies[index].fill(tensor)?;
    let is_read_only = value.downcast_ref().is_some_and(Tensor::is_read_only);
    copies[index].may_write |= call.may_write(at) && !is_read_only;
    let copy = copies[index].like(tensor, &copies[index].buffer)?;
    Ok(if is_read_only { copy.into_read_only() } else { copy }.into())
}

/// Passes the call on, with a stand-in for some of its arguments.
fn call_with(function: &Function, call: Call<'_>, stand_ins: &[Option<Value>]) -> Result<Value> {
    let passed = call.iter().zip(stand_ins).map(|(given, stand_in)| match stand_in {
        // An argument that came as a bare `DLTensor*` is passed on as one.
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
        // SAFETY: the caller is not safe code, so it has sole use of each tensor that is written.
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
