//! The driver's devices, and their primary contexts.

use crate::driver::*;
use crate::memory::Memory;
use crate::status::{ask, call, text};
use opdock_backend::{DeviceInfo, claim_driver};
use opdock_core::internal::lock;
use opdock_core::{Device, Result, ensure};
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex};

pub(crate) struct Found {
    driver: &'static Driver,
    device: Device,
    id: CUdevice,
    context: Mutex<Option<&'static Context>>,
}

/// A primary context. It is never released, as that could destroy memory that others still use.
pub(crate) struct Context {
    pub(crate) driver: &'static Driver,
    pub(crate) device: Device,
    /// Such as 90 for 9.0.
    pub(crate) capability: i32,
    /// The most shared memory that a block may ask for, in bytes.
    pub(crate) max_shared: i32,
    pub(crate) memory: Mutex<Memory>,
    raw: CUcontext,
}

// SAFETY: a context may be current on any number of threads, and the rest is behind a lock.
unsafe impl Sync for Context {}

/// Every device. There is at least one.
pub(crate) fn devices() -> Result<&'static [Found]> {
    static DEVICES: LazyLock<Result<Vec<Found>>> = LazyLock::new(find_devices);
    // A missing driver is reported first, as that is also the reason in the child of a `fork`.
    driver()?;
    claim_driver(Device::cuda(0))?;
    DEVICES.as_deref().map_err(Clone::clone)
}

fn find_devices() -> Result<Vec<Found>> {
    let driver = driver()?;
    // SAFETY: each call is given room for its result.
    unsafe {
        let count = match (driver.cuInit)(0) {
            CUDA_ERROR_NO_DEVICE => 0,
            status => {
                driver.check(status, "cuInit").and_then(|()| ask!(driver, cuDeviceGetCount()))?
            }
        };
        ensure!(count > 0, RuntimeError, "the NVIDIA driver has no devices");
        let find = |index| {
            let id = ask!(driver, cuDeviceGet(index))?;
            Ok(Found { driver, device: Device::cuda(index), id, context: None.into() })
        };
        (0..count).map(find).collect()
    }
}

impl Found {
    fn attribute(&self, which: CUdevice_attribute) -> Result<i32> {
        // SAFETY: the device exists.
        unsafe { ask!(self.driver, cuDeviceGetAttribute(which, self.id)) }
    }

    fn capability(&self) -> Result<i32> {
        let major = self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok(10 * major + self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
    }

    pub(crate) fn info(&self) -> Result<DeviceInfo> {
        let mut name = [0_u8; 256];
        // SAFETY: the device exists, and there is room for its name.
        let memory: usize = unsafe {
            call!(self.driver, cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.id))?;
            ask!(self.driver, cuDeviceTotalMem_v2(self.id))?
        };
        let max_threads = self.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        Ok(DeviceInfo::new(self.device, text(&name))
            .with("type", "gpu")
            .with("memory_bytes", memory)
            .with("compute_units", self.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?)
            .with("max_threads_per_block", max_threads)
            .with("architecture", format!("sm_{}", self.capability()?)))
    }

    pub(crate) fn context(&self) -> Result<&'static Context> {
        let mut slot = lock(&self.context);
        if let Some(context) = *slot {
            return Ok(context);
        }
        let context = Context {
            driver: self.driver,
            device: self.device,
            capability: self.capability()?,
            max_shared: self.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            memory: Mutex::default(),
            // SAFETY: the device exists.
            raw: unsafe { ask!(self.driver, cuDevicePrimaryCtxRetain(self.id)) }?,
        };
        Ok(slot.insert(Box::leak(Box::new(context))))
    }
}

impl Context {
    pub(crate) fn push(&self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { call!(self.driver, cuCtxPushCurrent_v2(self.raw)) }
    }

    /// Brings back the context that was current before.
    ///
    /// # Safety
    /// This undoes the thread's last [`Context::push`].
    pub(crate) unsafe fn pop(&self) {
        // SAFETY: the context that it takes off the thread's stack is ours.
        unsafe { (self.driver.cuCtxPopCurrent_v2)(&mut null_mut()) };
    }

    /// Runs driver calls that only queue work, with this context current.
    #[inline]
    pub(crate) fn run<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: it writes only its result.
        if unsafe { ask!(self.driver, cuCtxGetCurrent()) }? == self.raw {
            return body();
        }
        self.push()?;
        let result = body();
        // SAFETY: it was just pushed.
        unsafe { self.pop() };
        result
    }

    /// Like [`Context::run`], for calls that allocate or wait. By default, those would spoil a
    /// capture on any thread, even one that they have nothing to do with.
    pub(crate) fn run_beside_captures<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the mode is a valid one, both times.
        let mut exchange =
            || unsafe { call!(self.driver, cuThreadExchangeStreamCaptureMode(&mut mode)) };
        self.run(|| {
            exchange()?;
            let result = body();
            exchange().and(result)
        })
    }

    /// Null is the legacy stream.
    #[inline]
    pub(crate) fn current_stream(&self) -> CUstream {
        let stream = self.device.current_stream();
        if stream.addr() == CU_STREAM_LEGACY { null_mut() } else { stream }
    }

    #[inline]
    pub(crate) fn is_capturing(&self) -> Result<bool> {
        // SAFETY: `StreamGuard::new` requires the current stream to be a live one of this device.
        unsafe { self.is_captured(self.current_stream()) }
    }

    /// # Safety
    /// The stream is one of the context's.
    #[inline]
    pub(crate) unsafe fn is_captured(&self, stream: CUstream) -> Result<bool> {
        let mut status = CU_STREAM_CAPTURE_STATUS_NONE;
        if !stream.is_null() {
            // SAFETY: the stream is live.
            self.run(|| unsafe { call!(self.driver, cuStreamIsCapturing(stream, &mut status)) })?;
        }
        Ok(status != CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// Fails during a capture. The driver would too, but would spoil the capture, and not say why.
    pub(crate) fn refuse_capture(&self, what: &str) -> Result<()> {
        ensure!(!self.is_capturing()?, RuntimeError, "a graph cannot capture {what}");
        Ok(())
    }
}
