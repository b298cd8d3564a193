//! The tensors that a framework lends to one call.

use crate::memory::{Memory, Pointer, packed_bytes};
use opdock::ops::{Executor, Invocation, Op};
use opdock::{Arg, DType, Device, Error, Result, TensorViewMut, Value, error};
use std::cell::{Cell, RefCell};
use std::ffi::c_void;

/// The tensors that are lent to one call. See [`lending`].
#[derive(Default)]
pub struct Loans(RefCell<Lent>);

#[derive(Default)]
struct Lent {
    /// Each with the schema position that it was last lent for. The first `count` are in use.
    pointers: Vec<(Pointer, usize)>,
    count: usize,
    /// The arrays that hold the tensors of variadic inputs.
    arrays: Vec<Value>,
}

thread_local! {
    static SPARE: Cell<Option<Box<Loans>>> = const { Cell::new(None) };
}

/// Lets `body` lend tensors to `op`.
///
/// A framework reuses its memory without asking, so the tensors are taken back afterwards. Fails if
/// `body` does, and with a `RuntimeError` if a kernel has kept a tensor.
#[inline(always)]
pub fn lending<T>(op: &Op, body: impl FnOnce(&Loans) -> Result<T>) -> Result<T> {
    let mut loans = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let outcome = body(&loans);
    let kept = loans.0.get_mut().take_back();
    _ = SPARE.try_with(|spare| spare.set(Some(loans)));
    match kept {
        Some(at) => outcome.and(Err(was_kept(op, at))),
        None => outcome,
    }
}

#[cold]
fn was_kept(op: &Op, at: usize) -> Error {
    let (op, name) = (op.name(), op.schema().params().get(at).map_or("", |param| &param.name));
    error!(
        RuntimeError,
        "{op}: its kernel kept `{name}`, which the framework lends only for the call"
    )
}

impl Lent {
    /// Gives the position of a tensor that was kept, if one was.
    #[inline(always)]
    fn take_back(&mut self) -> Option<usize> {
        self.arrays.clear();
        let (mut kept, mut can_serve_again) = (None, true);
        for (pointer, at) in &mut self.pointers[..std::mem::take(&mut self.count)] {
            // SAFETY: whatever ran the kernel borrowed the loans, and has ended.
            kept = kept.or(unsafe { pointer.take_back() }.then_some(*at));
            can_serve_again &= !pointer.is_read_only();
        }
        if kept.is_some() || !can_serve_again {
            self.pointers.clear();
        }
        kept
    }

    /// # Safety
    /// The memory lasts until the tensors are taken back.
    #[inline(always)]
    unsafe fn next(&mut self, at: usize, memory: &Memory<'_>) -> Result<&Value> {
        let rank = memory.shape.len();
        if !self.pointers.get(self.count).is_some_and(|(it, _)| it.has_room(rank)) {
            self.pointers.truncate(self.count);
            self.pointers.push((Pointer::new(rank)?, at));
        }
        let (pointer, position) = &mut self.pointers[self.count];
        (*position, self.count) = (at, self.count + 1);
        // SAFETY: one that is not in use has no other reference, and the memory lasts.
        unsafe { pointer.point_to(memory) }.map(|()| pointer.tensor())
    }
}

impl Drop for Lent {
    /// Only a panic leaves any in use.
    fn drop(&mut self) {
        self.take_back();
    }
}

impl Loans {
    /// A tensor for the input or output at a position in the schema. Fails with a `ValueError` if
    /// the strides and the shape differ in length.
    ///
    /// # Safety
    /// The memory lasts until [`lending`] returns. The tensor goes only to that op, and if the op
    /// writes it, nothing else uses it meanwhile.
    #[inline(always)]
    pub unsafe fn lend(&self, at: usize, memory: Memory<'_>) -> Result<Arg<'_>> {
        // SAFETY: the caller keeps the memory alive, and an op writes only what its schema says. An
        // `Arg` borrows only the object, which stays until the loans are taken back.
        unsafe {
            self.0.borrow_mut().next(at, &memory).map(|it| Arg::writable(&*std::ptr::from_ref(it)))
        }
    }

    /// The tensors of a variadic input. Fails as [`Loans::lend`] does.
    ///
    /// # Safety
    /// As for [`Loans::lend`], of each.
    pub unsafe fn lend_all(&self, at: usize, memories: &[Memory<'_>]) -> Result<Arg<'_>> {
        let lent = &mut *self.0.borrow_mut();
        // SAFETY: the caller keeps each memory alive until `lending` takes the tensors back.
        let tensors = memories.iter().map(|memory| unsafe { lent.next(at, memory) }.cloned());
        let array = Value::from(tensors.collect::<Result<Vec<_>>>()?);
        // SAFETY: an op writes only what its schema says, and the array is kept below.
        let arg = unsafe { Arg::writable(&*std::ptr::from_ref(&array)) };
        lent.arrays.push(array);
        Ok(arg)
    }

    /// An output, which is cleared if it is in main memory. Kernels get zeros from opdock's own
    /// allocator, and safe Rust may read what it gets. Fails as [`Loans::lend`] does, and with a
    /// `ValueError` if it is too large to address.
    ///
    /// # Safety
    /// As for [`Loans::lend`], and it is packed.
    #[inline(always)]
    pub unsafe fn lend_output(&self, at: usize, memory: Memory<'_>) -> Result<Arg<'_>> {
        let bytes = packed_bytes(memory.dtype, memory.shape)?;
        // SAFETY: a packed tensor has this many bytes, and they are the call's to write.
        unsafe {
            if memory.device.is_cpu() && bytes > 0 && !memory.data.is_null() {
                memory.data.cast::<u8>().write_bytes(0, bytes);
            }
            self.lend(at, memory)
        }
    }

    /// Runs an invocation that has its inputs, and is on `executor` if there is one. `allocate`
    /// gives the address of each output, from its index, dtype, final shape and device. Fails if
    /// the call or `allocate` does.
    ///
    /// # Safety
    /// Each address is of packed memory for that output, which nothing else uses until [`lending`]
    /// has returned.
    #[inline(always)]
    pub unsafe fn run<'a>(
        &'a self,
        op: &'a Op,
        invocation: &mut Invocation<'a>,
        executor: Option<&dyn Executor>,
        mut allocate: impl FnMut(usize, DType, &[usize], Device) -> Result<*mut c_void>,
    ) -> Result<()> {
        let mut source = |index: usize, dtype: DType, shape: &[usize], device: Device| {
            packed_bytes(dtype, shape)?;
            let (at, data) =
                (op.schema().inputs().len() + index, allocate(index, dtype, shape, device)?);
            // SAFETY: the memory is packed, and is the call's alone.
            unsafe { self.lend_output(at, Memory { data, shape, strides: None, dtype, device }) }
        };
        match op.schema().bounds() {
            [] => invocation.sizes_with(&mut source).map(drop),
            _ => run_and_copy(std::mem::replace(invocation, op.invoke()), executor, &mut source),
        }
    }
}

/// The data decides the outputs' sizes, so the framework can be asked for them only afterwards.
#[inline(never)]
fn run_and_copy<'a>(
    invocation: Invocation<'a>,
    executor: Option<&dyn Executor>,
    source: &mut impl FnMut(usize, DType, &[usize], Device) -> Result<Arg<'a>>,
) -> Result<()> {
    for (index, made) in invocation.outputs()?.iter().enumerate() {
        let Some(made) = made.as_tensor() else { continue };
        let output = source(index, made.dtype(), made.shape(), made.device())?;
        for (_, output) in output.value().tensors() {
            // SAFETY: the output is new, and is the call's to write.
            let mut output = unsafe { TensorViewMut::from_ref(output) }?;
            match executor {
                Some(executor) => executor.copy(made, &mut output),
                None => output.copy_from(made),
            }?;
        }
    }
    Ok(())
}
