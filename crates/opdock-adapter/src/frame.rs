//! The arguments of a call whose tensors a framework lends.

use opdock::abi::DLTensor;
use opdock::internal::body;
use opdock::ops::{Executor, Invocation, Op};
use opdock::{Arg, DType, Device, Result, Tensor, TensorRef, TensorViewMut, Value, fail};
use smallvec::SmallVec;
use std::ffi::c_void;

/// Where a framework keeps a tensor.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    /// The address of the first element.
    pub data: *mut c_void,
    /// The extent of each axis.
    pub shape: &'a [usize],
    /// In elements. Without them, the order is row-major.
    pub strides: Option<&'a [isize]>,
    /// The type of the elements.
    pub dtype: DType,
    /// Where the elements are.
    pub device: Device,
}

impl Memory<'_> {
    /// A tensor for a [`Frame`]. It is an object, since a kernel may ask for one.
    ///
    /// # Safety
    /// The tensor goes only into a frame, and the memory lasts until the frame has taken it back.
    #[inline]
    pub unsafe fn lend(self) -> Result<Value> {
        let tensor =
            Tensor::without_data(self.shape, self.strides, self.dtype, self.device)?.into();
        // SAFETY: the tensor is new, and the memory lasts while it points there.
        unsafe { point(&tensor, self.data) };
        Ok(tensor)
    }
}

/// # Safety
/// Nothing is using the tensor, and `data` is null or holds its elements.
#[inline(always)]
unsafe fn point(tensor: &Value, data: *mut c_void) {
    if let Some(tensor) = tensor.downcast_ref::<Tensor>() {
        // SAFETY: a tensor's body starts with its description, which nothing is reading.
        unsafe { (*body::<DLTensor>(tensor.as_object().as_raw())).data = data };
    }
}

/// # Safety
/// The tensor is packed, and its memory is there to be written.
#[inline(always)]
unsafe fn clear(tensor: &TensorRef) {
    // A kernel gets zeros from opdock's own allocator, and safe Rust may read what it gets.
    if tensor.device().is_cpu() && !tensor.data_ptr().is_null() {
        // SAFETY: a packed tensor has this many bytes.
        unsafe { tensor.data_ptr().cast::<u8>().write_bytes(0, tensor.byte_len()) };
    }
}

/// The inputs and outputs of one call, each with its position in the schema.
///
/// A framework reuses its memory without asking. So the tensors are taken back after each run, and
/// a kernel that has kept one makes its call fail.
#[derive(Default)]
pub struct Frame(SmallVec<[(usize, Value); 8]>);

impl Frame {
    /// Adds a parameter, a tensor from [`Memory::lend`], or an array of those.
    #[inline]
    pub fn push(&mut self, at: usize, value: Value) {
        self.0.push((at, value));
    }

    /// Passes all that it has, for a plan.
    pub fn describe<'a>(&'a self, invocation: &mut Invocation<'a>) {
        self.0.iter().for_each(|(at, value)| invocation.set(*at, value));
    }

    /// # Safety
    /// Nothing else uses the memory of a tensor that the op writes.
    #[inline(always)]
    unsafe fn pass<'a>(&'a self, invocation: &mut Invocation<'a>) {
        // SAFETY: an op writes only what its schema says, and that is the caller's to write.
        self.0.iter().for_each(|(at, value)| invocation.set(*at, unsafe { Arg::writable(value) }));
    }

    /// Runs the op on the frame's inputs. `allocate` gives the address of each output, from its
    /// index, dtype, final shape and device. `start` is `op.invoke()` or its like.
    ///
    /// # Safety
    /// Nothing else uses a tensor that the op writes. Each address is of packed memory for that
    /// output, which lasts until this returns. Unless that is main memory, there is an executor.
    #[inline(always)]
    pub unsafe fn run<'s>(
        &mut self,
        op: &Op,
        start: Invocation<'s>,
        executor: Option<&'s dyn Executor>,
        mut allocate: impl FnMut(usize, DType, &[usize], Device) -> Result<*mut c_void>,
    ) -> Result<()> {
        let (first_output, mut outputs) = (op.schema().inputs().len(), SmallVec::<[_; 4]>::new());
        let mut source = |index: usize, dtype: DType, shape: &[usize], device: Device| {
            let data = allocate(index, dtype, shape, device)?;
            // SAFETY: it goes into this frame below, and the memory lasts until this returns.
            let output = unsafe { Memory { data, shape, strides: None, dtype, device }.lend() }?;
            // SAFETY: the output is packed, and is the call's to write.
            output.as_tensor().into_iter().for_each(|it| unsafe { clear(it) });
            // SAFETY: an `Arg` borrows only the object, which `outputs` keeps past the call.
            let arg = unsafe { Arg::writable(&*std::ptr::from_ref(&output)) };
            outputs.push((first_output + index, output));
            Ok(arg)
        };
        let outcome = {
            let mut invocation = match executor {
                Some(executor) => start.on(executor),
                None => start,
            };
            // SAFETY: the tensors that the op writes are the call's alone.
            unsafe { self.pass(&mut invocation) };
            match op.schema().bounds() {
                [] => invocation.sizes_with(&mut source).map(drop),
                _ => run_and_copy(invocation, executor, &mut source),
            }
        };
        self.0.extend(outputs);
        self.take_back(op, outcome)
    }

    /// Runs a frame that has its outputs, on new memory. It gives the sizes that the data decided.
    ///
    /// # Safety
    /// There is an address for each tensor, in order, of memory that fits its description and lasts
    /// until this returns. Nothing else uses one that the op writes. Outputs are packed. No earlier
    /// run of this frame has failed.
    #[inline(always)]
    pub unsafe fn run_again(
        &mut self,
        op: &Op,
        start: Invocation<'_>,
        mut addresses: impl Iterator<Item = *mut c_void>,
    ) -> Result<Vec<usize>> {
        for (at, value) in &self.0 {
            for item in items(value) {
                // SAFETY: the last run took the tensor back, and the address is of its elements.
                unsafe { point(item, addresses.next().unwrap_or_default()) };
            }
            if let Some(output) = value.as_tensor().filter(|_| *at >= op.schema().inputs().len()) {
                // SAFETY: the output is packed, and is the call's to write.
                unsafe { clear(output) };
            }
        }
        let mut invocation = start;
        // SAFETY: the tensors that the op writes are the call's alone.
        unsafe { self.pass(&mut invocation) };
        let outcome = invocation.sizes();
        self.take_back(op, outcome)
    }

    /// Leaves each tensor without data, so that one which was kept cannot reach the memory.
    #[inline(always)]
    fn take_back<T>(&self, op: &Op, outcome: Result<T>) -> Result<T> {
        let is_shared = |value: &Value| value.as_object().is_some_and(|it| !it.is_unique());
        let mut kept = None;
        for (at, value) in &self.0 {
            if op.schema().params().get(*at).is_some_and(|param| param.tensor().is_some()) {
                for item in items(value) {
                    kept = kept.or((is_shared(item) || is_shared(value)).then_some(*at));
                    // SAFETY: the kernel has returned, so nothing may be using the tensor.
                    unsafe { point(item, std::ptr::null_mut()) };
                }
            }
        }
        let (Some(at), Ok(_)) = (kept, &outcome) else { return outcome };
        let (op, name) = (op.name(), &op.schema().params()[at].name);
        fail!(
            RuntimeError,
            "{op}: its kernel kept `{name}`, which the framework lends only for the call"
        )
    }
}

/// A value itself, or the items of an array.
#[inline(always)]
fn items(value: &Value) -> &[Value] {
    value.downcast_ref::<opdock::Array>().map_or(std::slice::from_ref(value), |array| array)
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
