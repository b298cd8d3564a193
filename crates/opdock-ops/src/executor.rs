//! What an op needs from the place where it runs.

use crate::{Isa, Op};
use opdock_core::internal::{calls, status};
use opdock_core::registry::service;
use opdock_core::{
    Context, DType, Device, Object, Result, Tensor, TensorRef, TensorViewMut, Value, abi, error,
};

/// The place where ops run, and the source of their outputs. A backend is one.
///
/// Planning calls the methods up to [`Executor::admits`], and running calls the others. The
/// defaults run an op wherever its inputs are. An error from any method fails the op's call.
pub trait Executor {
    /// The device that inputs must be on, if there is only one.
    fn device(&self) -> Option<Device> {
        None
    }

    /// The best instruction set that a CPU kernel may use.
    fn isa(&self) -> Isa {
        Isa::best()
    }

    /// A CUDA device's compute capability, as 90 for 9.0. Fails if no backend can tell it.
    fn compute_capability(&self, device: Device) -> Result<u32> {
        let ask = service("architecture", device);
        let name: String = ask.and_then(|ask| ask.call_as((device,))).context(|| {
            format!("its kernels depend on the architecture of {device}, which is unknown")
        })?;
        let number = name.strip_prefix("sm_").and_then(|number| number.parse().ok());
        number.ok_or_else(|| error!(RuntimeError, "{device} has the unknown architecture `{name}`"))
    }

    /// Whether an op that cannot run on the device is run on the CPU, through copies.
    fn falls_back_to_cpu(&self) -> bool {
        false
    }

    /// Whether the op's kernels for the device may be used. The default never fails.
    fn admits(&self, _op: &Op) -> Result<bool> {
        Ok(true)
    }

    /// Whether tensors on a device are read back to check their `in` and `sorted`.
    fn checks_ranges_on_device(&self) -> bool {
        false
    }

    /// A contiguous tensor, aligned to 64 bytes, that nothing else uses. Fails if there is no room,
    /// or if no backend or allocator serves the device.
    fn allocate(&self, dtype: DType, shape: &[usize], device: Device) -> Result<Tensor> {
        if device.is_cpu() {
            return Tensor::zeros_of(dtype, shape);
        }
        // SAFETY: it only reads this thread's setting.
        if unsafe { calls::TVMFFIEnvGetDLPackManagedTensorAllocator() }?.is_none() {
            // Another runtime has no allocator of its own to fall back on.
            let mut made: Tensor = service("allocate", device)?.call_as((shape, dtype, device))?;
            made.view_mut()?;
            return Ok(made);
        }
        let described = Tensor::without_data(shape, None, dtype, device)?;
        let mut prototype = abi::DLTensor { strides: std::ptr::null_mut(), ..*described.as_raw() };
        let mut handle = std::ptr::null_mut();
        // SAFETY: the prototype is only read, and the handle is then ours, to new memory.
        unsafe {
            status(calls::TVMFFIEnvTensorAlloc(&mut prototype, &mut handle)?)?;
            Ok(Value::from(Object::from_raw(handle)).get::<Tensor>()?.assume_exclusive())
        }
    }

    /// Copies between tensors of one dtype and shape. Fails if they differ in those, or if no
    /// backend serves their device.
    fn copy(&self, source: &TensorRef, target: &mut TensorViewMut<'_>) -> Result<()> {
        match [source.device(), target.device()].into_iter().find(|it| !it.is_cpu()) {
            Some(device) => service("copy", device)?.call_as((source, target)),
            None => target.copy_from(source),
        }
    }

    /// Writes to `target` each element of `after` that differs from `before`, and leaves the
    /// others. Fails as [`Executor::copy`] does.
    fn write_changes(
        &self,
        before: &TensorRef,
        after: &TensorRef,
        target: &mut TensorViewMut<'_>,
    ) -> Result<()> {
        match target.device() {
            device if device.is_cpu() => target.write_changes(before, after),
            device => service("write_changes", device)?.call_as((before, after, target)),
        }
    }

    /// Whether the work on a device's current stream goes into a graph. Fails if its backend does.
    fn is_capturing(&self, device: Device) -> Result<bool> {
        service("is_capturing", device).map_or(Ok(false), |ask| ask.call_as((device,)))
    }

    /// Calls `kernel` once, which runs one of `op`'s kernels on its arguments. Fails if it does.
    fn launch(&self, _op: &Op, kernel: &mut dyn FnMut() -> Result<Value>) -> Result<Value> {
        kernel()
    }
}

/// Runs an op wherever its inputs are.
pub(crate) struct InPlace;

impl Executor for InPlace {}
