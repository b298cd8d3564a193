//! What an op needs from the place where it runs.

use crate::{Isa, Op};
use opdock_core::internal::{calls, status};
use opdock_core::{
    Context, DType, Device, Object, Result, Tensor, TensorRef, TensorViewMut, Value, abi, error,
    registry,
};

/// The place where ops run, and the source of their outputs. A backend is one.
///
/// A plan asks the methods up to [`Executor::admits`], and a run the others. The defaults run an op
/// wherever its inputs are.
pub trait Executor {
    /// The device that inputs must be on, if there is only one.
    fn device(&self) -> Option<Device> {
        None
    }

    /// The best instruction set that a CPU kernel may use.
    fn isa(&self) -> Isa {
        Isa::best()
    }

    /// That of a CUDA device, as 90 for 9.0.
    fn compute_capability(&self, device: Device) -> Result<u32> {
        let name = format!("opdock.architecture.{}", device.kind_name().unwrap_or_default());
        let ask = registry::find(&name)
            .ok_or_else(|| error!(RuntimeError, "no backend serves it; create one first"));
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

    /// Whether the op's kernels for the device may be used.
    fn admits(&self, _op: &Op) -> Result<bool> {
        Ok(true)
    }

    /// Whether tensors on a device are read back to check their `in` and `sorted`.
    fn checks_ranges_on_device(&self) -> bool {
        false
    }

    /// A contiguous tensor, aligned to 64 bytes, that nothing else uses.
    fn allocate(&self, dtype: DType, shape: &[usize], device: Device) -> Result<Tensor> {
        if device.is_cpu() {
            return Tensor::zeros_of(dtype, shape);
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

    /// Copies between tensors of one dtype and shape.
    fn copy(&self, source: &TensorRef, target: &mut TensorViewMut<'_>) -> Result<()> {
        target.copy_from(source)
    }

    /// Calls `kernel` once, which runs one of `op`'s kernels on its arguments.
    fn launch(&self, _op: &Op, kernel: &mut dyn FnMut() -> Result<Value>) -> Result<Value> {
        kernel()
    }
}

/// Runs an op wherever its inputs are.
pub(crate) struct InPlace;

impl Executor for InPlace {}
