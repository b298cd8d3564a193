//! Launching device code, through whichever backend serves the device.

use crate::launch::call_launcher;
use crate::{KernelArg, Launch, claim_driver};
use opdock_core::internal::lock;
use opdock_core::{Bytes, Context, Device, Function, Result};
use std::borrow::Cow;
use std::sync::Mutex;

/// Device code, which is compiled for each device at its first launch there.
///
/// ```
/// use opdock_backend::{Code, Launch};
/// use opdock_core::{Result, TensorViewMut};
///
/// static FILL: Code = Code::new("cl", b"
///     kernel void fill(global float *y, float value) { y[get_global_id(0)] = value; }");
///
/// fn fill(y: TensorViewMut<'_>, value: f32) -> Result<()> {
///     opdock_core::ensure!(y.dtype().to_string() == "float32", TypeError, "expected float32");
///     let args = [(&y).into(), value.into()];
///     // SAFETY: one thread writes each element of `y`.
///     unsafe { FILL.launch(y.device(), "fill", Launch::new(y.len(), 1), &args) }
/// }
/// ```
#[derive(Debug)]
pub struct Code {
    format: Cow<'static, str>,
    bytes: Cow<'static, [u8]>,
    launchers: Mutex<Vec<(Device, Function)>>,
}

impl Code {
    /// `format` is `cl` for OpenCL C, or `cuda`, `ptx`, `cubin` or `fatbin`.
    pub const fn new(format: &'static str, bytes: &'static [u8]) -> Self {
        let (format, bytes) = (Cow::Borrowed(format), Cow::Borrowed(bytes));
        Self { format, bytes, launchers: Mutex::new(Vec::new()) }
    }

    /// Like [`Code::new`], for code that is made at run time.
    pub fn owned(format: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        let (format, bytes) = (format.into().into(), bytes.into().into());
        Self { format, bytes, launchers: Mutex::default() }
    }

    /// Queues a kernel on the device's current stream. A grid without blocks does nothing. Fails if
    /// no backend serves the device, the code does not load, it has no such kernel, or the backend
    /// refuses the sizes or the arguments.
    ///
    /// # Safety
    /// The arguments have the types of the kernel's parameters. The kernel stays within its
    /// tensors, and writes only those that the caller may write. Binary code is well formed.
    pub unsafe fn launch(
        &self,
        device: Device,
        kernel: &str,
        launch: Launch,
        args: &[KernelArg<'_>],
    ) -> Result<()> {
        let run = || {
            // SAFETY: the caller guarantees that binary code is well formed.
            let launcher = unsafe { self.launcher(device) }?;
            if launch.grid.contains(&0) {
                return Ok(());
            }
            // SAFETY: the caller guarantees the arguments' types, and which memory the kernel uses.
            unsafe { call_launcher(&launcher, kernel, launch, args) }
        };
        run().context(|| format!("cannot launch `{kernel}` on {device}"))
    }

    /// # Safety
    /// Binary code is well formed.
    unsafe fn launcher(&self, device: Device) -> Result<Function> {
        // Before the lock, which the child of a `fork` could find taken.
        claim_driver(device)?;
        let mut launchers = lock(&self.launchers);
        if let Some((_, launcher)) = launchers.iter().find(|(known, _)| *known == device) {
            return Ok(launcher.clone());
        }
        let load = opdock_core::registry::service("load_code", device)?;
        let args = (device, &*self.format, Bytes::new(&self.bytes));
        // SAFETY: the name is reserved, so this is a backend's function. The code is well formed.
        let launcher: Function = unsafe { load.call_unchecked(args) }?.get()?;
        launchers.push((device, launcher.clone()));
        Ok(launcher)
    }
}
