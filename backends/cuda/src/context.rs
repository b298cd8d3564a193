//! The driver's devices, and their primary contexts.

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::{self, CUcontext, CUdevice, CUresult, CUstream};
use opdock_backend::{DeviceInfo, claim_driver};
use opdock_core::internal::lock;
use opdock_core::{Device, Result, ensure, fail};
use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex};

/// Turns the driver's status codes into errors.
pub(crate) trait Status {
    fn of(self, call: &str) -> Result<()>;
}

impl Status for CUresult {
    fn of(self, call: &str) -> Result<()> {
        match self {
            Self::CUDA_SUCCESS => Ok(()),
            Self::CUDA_ERROR_OUT_OF_MEMORY => fail!(MemoryError, "out of device memory in {call}"),
            _ => fail!(RuntimeError, "{call} failed with {self:?}"),
        }
    }
}

/// The text that the driver wrote into a buffer.
pub(crate) fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().trim().to_owned()
}

pub(crate) struct Found {
    device: Device,
    id: CUdevice,
    context: Mutex<Option<&'static Context>>,
}

/// A primary context. It is never released, as that could destroy memory that others still use.
pub(crate) struct Context {
    pub(crate) device: Device,
    /// Such as `sm_90`.
    pub(crate) architecture: String,
    /// New memory is cleared here, so that allocating does not wait for kernels.
    pub(crate) zeroing: CUstream,
    raw: CUcontext,
}

// SAFETY: contexts and streams may be used from any thread.
unsafe impl Sync for Context {}

/// Every device. There is at least one.
pub(crate) fn devices() -> Result<&'static [Found]> {
    static DEVICES: LazyLock<Result<Vec<Found>>> = LazyLock::new(find_devices);
    // Without a driver, the reason is the same in the child of a `fork`.
    if !LazyLock::get(&DEVICES).is_some_and(Result::is_err) {
        claim_driver(Device::cuda(0))?;
    }
    DEVICES.as_deref().map_err(Clone::clone)
}

fn find_devices() -> Result<Vec<Found>> {
    // SAFETY: this loads the system's driver, and each call is given room for its result.
    unsafe {
        let is_present = sys::is_culib_present();
        ensure!(is_present, RuntimeError, "no NVIDIA driver is installed: libcuda was not found");
        let mut count = 0;
        match sys::cuInit(0) {
            CUresult::CUDA_ERROR_NO_DEVICE => {}
            status => {
                status.of("starting the NVIDIA driver")?;
                sys::cuDeviceGetCount(&mut count).of("cuDeviceGetCount")?;
            }
        }
        ensure!(count > 0, RuntimeError, "the NVIDIA driver has no devices");
        let find = |index| {
            let mut id = 0;
            sys::cuDeviceGet(&mut id, index).of("cuDeviceGet")?;
            Ok(Found { device: Device::cuda(index), id, context: None.into() })
        };
        (0..count).map(find).collect()
    }
}

impl Found {
    fn attribute(&self, which: sys::CUdevice_attribute) -> Result<i32> {
        let mut value = 0;
        // SAFETY: the device exists, and there is room for the result.
        unsafe { sys::cuDeviceGetAttribute(&mut value, which, self.id) }
            .of("cuDeviceGetAttribute")?;
        Ok(value)
    }

    fn architecture(&self) -> Result<String> {
        let major = self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok(format!("sm_{major}{}", self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?))
    }

    pub(crate) fn info(&self) -> Result<DeviceInfo> {
        let (mut name, mut memory) = ([0_u8; 256], 0);
        // SAFETY: the device exists, and there is room for the results.
        unsafe {
            sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.id).of("cuDeviceGetName")?;
            sys::cuDeviceTotalMem_v2(&mut memory, self.id).of("cuDeviceTotalMem")?;
        }
        let max_threads = self.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        Ok(DeviceInfo::new(self.device, text(&name))
            .with("type", "gpu")
            .with("memory_bytes", memory)
            .with("compute_units", self.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?)
            .with("max_threads_per_block", max_threads)
            .with("architecture", self.architecture()?))
    }

    pub(crate) fn context(&self) -> Result<&'static Context> {
        let mut slot = lock(&self.context);
        if let Some(context) = *slot {
            return Ok(context);
        }
        let (architecture, mut raw) = (self.architecture()?, null_mut());
        // SAFETY: the device exists, and there is room for the result.
        unsafe { sys::cuDevicePrimaryCtxRetain(&mut raw, self.id) }
            .of("cuDevicePrimaryCtxRetain")?;
        let mut context = Context { device: self.device, architecture, zeroing: null_mut(), raw };
        context.zeroing = context.new_stream()?;
        Ok(slot.insert(Box::leak(Box::new(context))))
    }
}

/// Brings back the context that was current before.
///
/// # Safety
/// This undoes the thread's last [`Context::push`].
pub(crate) unsafe fn pop() {
    // SAFETY: the caller's promise.
    unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
}

impl Context {
    pub(crate) fn push(&self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { sys::cuCtxPushCurrent_v2(self.raw) }.of("cuCtxPushCurrent")
    }

    /// Runs driver calls with this context current.
    pub(crate) fn run<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        self.push()?;
        let result = body();
        // SAFETY: it was just pushed.
        unsafe { pop() };
        result
    }

    pub(crate) fn current_stream(&self) -> CUstream {
        self.device.current_stream().cast()
    }

    pub(crate) fn new_stream(&self) -> Result<CUstream> {
        let (mut stream, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the context is current, and there is room for the result.
        self.run(|| unsafe { sys::cuStreamCreate(&mut stream, flags) }.of("cuStreamCreate"))?;
        Ok(stream)
    }
}
