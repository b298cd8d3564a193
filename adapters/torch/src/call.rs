//! One call of an operator's kernel.

use crate::abi::{Handle, Torch, ask};
use crate::signature::Signature;
use crate::stack::Reader;
use crate::tensor::TorchTensor;
use opdock_adapter::{Frame, with_allocator};
use opdock_core::{
    Context, DType, Device, Result, StreamGuard, Tensor, TensorRef, TensorViewMut, Value, ensure,
    error,
};
use opdock_ops::{Executor, Op};
use smallvec::SmallVec;
use std::cell::OnceCell;
use std::sync::Arc;

/// Runs the op on the arguments on the stack, and leaves its outputs there.
///
/// # Safety
/// The stack holds the signature's arguments, which are given up, and has room for its results.
pub(crate) unsafe fn call(
    signature: &Signature,
    op: Result<Arc<Op>>,
    stack: &mut [u64],
) -> Result<()> {
    let torch = Torch::get()?;
    let place = Place { torch, entered: OnceCell::new() };
    let (mut reader, mut frame, mut failure) = (Reader::new(torch), Frame::default(), None);
    for (argument, raw) in signature.arguments.iter().zip(&*stack) {
        // SAFETY: each is read once, into the frame, which is dropped before the reader.
        let value = unsafe { reader.read(argument, *raw) };
        let value =
            value.and_then(|it| it.iter().try_for_each(|it| place.enter_that_of(it)).map(|()| it));
        match value.context(|| format!("`{}`", argument.name)) {
            Ok(value) => value.into_iter().for_each(|value| frame.push(argument.at, value)),
            Err(error) => _ = failure.get_or_insert(error),
        }
    }
    let op = op?;
    failure.map_or(Ok(()), Err).context(|| op.name())?;

    let mut outputs: SmallVec<[Option<TorchTensor>; 4]> =
        signature.results.iter().map(|_| None).collect();
    let allocate = |index: usize, dtype, shape: &[usize], device| {
        place.enter(device)?;
        outputs[index].insert(TorchTensor::empty(torch, dtype, shape, device)?).data(true)
    };
    // SAFETY: the signature tells PyTorch which inputs are written, and the outputs are new and packed.
    with_allocator(&place, || unsafe { frame.run(&op, op.invoke(), Some(&place), allocate) })?;

    for ((slot, output), is_optional) in stack.iter_mut().zip(outputs).zip(&signature.results) {
        *slot = match (output.map(TorchTensor::into_raw), is_optional) {
            (Some(tensor), true) => torch.boxed(tensor)?,
            (Some(tensor), false) => tensor,
            (None, true) => 0,
            (None, false) => {
                return Err(error!(RuntimeError, "{}: an output is missing", op.name()));
            }
        };
    }
    Ok(())
}

/// Where a call runs: in main memory, or on one device with PyTorch's stream and allocator.
struct Place {
    torch: &'static Torch,
    entered: OnceCell<(StreamGuard, DeviceGuard)>,
}

struct DeviceGuard(&'static Torch, Handle);

impl Drop for DeviceGuard {
    fn drop(&mut self) {
        // SAFETY: the guard is ours.
        unsafe { (self.0.functions.aoti_torch_delete_device_guard)(self.1) };
    }
}

impl Place {
    #[inline]
    fn enter_that_of(&self, value: &Value) -> Result<()> {
        if value.type_index() == opdock_core::abi::kTVMFFIDevice {
            return self.enter(value.get()?);
        }
        value.tensors().try_for_each(|(_, tensor)| self.enter(tensor.device()))
    }

    /// Makes the call's first device current, with PyTorch's stream for it.
    #[inline]
    fn enter(&self, device: Device) -> Result<()> {
        if device.is_cpu() || self.entered.get().is_some() {
            return Ok(());
        }
        let (torch, (_, index)) = (self.torch, self.torch.numbers_of(device)?);
        let find =
            torch.cuda_stream.ok_or_else(|| error!(RuntimeError, "this PyTorch has no CUDA"))?;
        let mut stream = std::ptr::null_mut();
        // SAFETY: both only write their results. PyTorch's streams are never destroyed.
        let guards = unsafe {
            let current = DeviceGuard(torch, ask!(torch, aoti_torch_create_device_guard(index))?);
            ensure!(
                find(index, &mut stream) == 0,
                RuntimeError,
                "PyTorch has no stream for {device}"
            );
            (StreamGuard::new(device, stream)?, current)
        };
        _ = self.entered.set(guards);
        Ok(())
    }
}

impl Executor for Place {
    fn allocate(&self, dtype: DType, shape: &[usize], device: Device) -> Result<Tensor> {
        if device.is_cpu() {
            return Tensor::zeros_of(dtype, shape);
        }
        self.enter(device)?;
        let owner = TorchTensor::empty(self.torch, dtype, shape, device)?;
        // SAFETY: the memory is new and packed, and lasts as long as its owner.
        unsafe { Tensor::from_raw_parts(owner.data(true)?, shape, None, dtype, device, owner) }
    }

    fn copy(&self, source: &TensorRef, target: &mut TensorViewMut<'_>) -> Result<()> {
        if source.device().is_cpu() && target.device().is_cpu() {
            return target.copy_from(source);
        }
        // SAFETY: a mutable view may be written.
        if source.is_empty() {
            Ok(())
        } else {
            unsafe { TorchTensor::copy(self.torch, source, target) }
        }
    }
}
