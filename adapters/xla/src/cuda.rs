//! XLA's stream and allocator, for one call on a GPU.

use crate::abi::CallFrame;
use opdock_adapter::with_allocator;
use opdock_core::{DType, Device, Result, StreamGuard, Tensor, ensure};
use opdock_ops::Executor;
use std::cell::RefCell;
use std::ffi::c_void;

/// Runs `body` on XLA's stream, with XLA's allocator. What it allocates is freed when it returns,
/// and XLA reuses that only after the work on the stream.
pub(crate) fn on_gpu<T>(
    call: &CallFrame,
    device: Device,
    body: impl FnOnce(&dyn Executor) -> Result<T>,
) -> Result<T> {
    // SAFETY: XLA is using this stream for the device throughout the call.
    let _stream = unsafe { StreamGuard::new(device, call.stream()?) }?;
    let scratch = Scratch { call, device, blocks: RefCell::default() };
    with_allocator(&scratch, || body(&scratch))
}

struct Scratch<'a> {
    call: &'a CallFrame,
    device: Device,
    blocks: RefCell<Vec<(*mut c_void, usize)>>,
}

impl Executor for Scratch<'_> {
    fn allocate(&self, dtype: DType, shape: &[usize], device: Device) -> Result<Tensor> {
        if device.is_cpu() {
            return Tensor::zeros_of(dtype, shape);
        }
        ensure!(
            device == self.device,
            ValueError,
            "a call on {} cannot allocate on {device}",
            self.device
        );
        let bytes = Tensor::without_data(shape, None, dtype, device)?.byte_len().max(1);
        let data = self.call.allocate(bytes, 64)?;
        self.blocks.borrow_mut().push((data, bytes));
        // SAFETY: the memory is new, and is a device's, which only this call's kernels reach.
        unsafe { Tensor::from_raw_parts(data, shape, None, dtype, device, ()) }
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        for (data, bytes) in self.blocks.take() {
            // SAFETY: the call has put all its work on the stream.
            _ = unsafe { self.call.free(data, bytes) };
        }
    }
}
