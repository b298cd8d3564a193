//! What an op needs from the place where it runs.

use crate::{Isa, Op};
use opdock_core::internal::{calls, status};
use opdock_core::{
    Arg, DType, Device, Function, Object, Result, Tensor, TensorRef, TensorViewMut, Value, abi,
};

/// Allocates, copies and launches for ops. A backend is one.
///
/// The defaults run an op wherever its inputs are.
pub trait Executor {
    /// The device that inputs must be on, if there is only one.
    fn device(&self) -> Option<Device> {
        None
    }

    /// The best instruction set that a CPU kernel may use.
    fn isa(&self) -> Isa {
        Isa::best()
    }

    /// Whether an op that cannot run on the device is run on the CPU, through copies.
    fn falls_back_to_cpu(&self) -> bool {
        false
    }

    /// Whether the op's kernels for the device may be used.
    fn admits(&self, _op: &Op) -> Result<bool> {
        Ok(true)
    }

    /// A contiguous tensor, aligned to 64 bytes, that nothing else uses.
    fn allocate(&self, dtype: DType, shape: &[usize], device: Device) -> Result<Tensor> {
        if device.is_cpu() {
            return Tensor::zeros_of(dtype, shape);
        }
        let mut prototype = abi::DLTensor {
            data: std::ptr::null_mut(),
            device: device.into(),
            ndim: shape.len() as i32,
            dtype: dtype.into(),
            shape: shape.as_ptr().cast_mut().cast(),
            strides: std::ptr::null_mut(),
            byte_offset: 0,
        };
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

    /// Runs one of `op`'s kernels.
    #[inline]
    fn launch(&self, _op: &Op, kernel: &Function, args: &mut [Arg<'_>]) -> Result<()> {
        kernel.call(args).map(drop)
    }
}

/// Runs an op wherever its inputs are.
pub(crate) struct InPlace;

impl Executor for InPlace {}
