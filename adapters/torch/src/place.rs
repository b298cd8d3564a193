//! PyTorch's device, stream and allocator, for one call.

use opdock_core::{DType, Device, Result, StreamGuard, Tensor, ensure, error};
use opdock_ops::Executor;
use opdock_torch_abi::{Handle, Torch, TorchTensor, ask};
use std::cell::OnceCell;

/// Where a call runs: in main memory, or on one device with PyTorch's stream and allocator.
pub(crate) struct Place {
    torch: &'static Torch,
    entered: OnceCell<(StreamGuard, DeviceGuard)>,
}

struct DeviceGuard(&'static Torch, Handle);

impl Drop for DeviceGuard {
    fn drop(&mut self) {
        // SAFETY: `enter_first` created this guard, and only this deletes it.
        unsafe { (self.0.functions.aoti_torch_delete_device_guard)(self.1) };
    }
}

impl Place {
    #[inline]
    pub(crate) fn new(torch: &'static Torch) -> Self {
        Self { torch, entered: OnceCell::new() }
    }

    /// Makes the call's first device current, with PyTorch's stream for it.
    #[inline(always)]
    pub(crate) fn enter(&self, device: Device) -> Result<()> {
        if device.is_cpu() || self.entered.get().is_some() {
            Ok(())
        } else {
            self.enter_first(device)
        }
    }

    #[inline(never)]
    fn enter_first(&self, device: Device) -> Result<()> {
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
}
