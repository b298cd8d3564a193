//! The driver's devices, and the one context that each has for the life of the process.

use cl3::command_queue::{create_command_queue, release_command_queue};
use cl3::context::{create_context, release_context};
use cl3::device::*;
use cl3::error_codes::*;
use cl3::platform::get_platform_ids;
use cl3::types::{cl_command_queue, cl_context};
use opdock_backend::{DeviceInfo, claim_driver};
use opdock_core::internal::lock;
use opdock_core::{Device, Result, ensure, error, fail};
use std::ptr::{null, null_mut};
use std::sync::{LazyLock, Mutex};

/// What the system's library returns when no vendor has installed a driver.
const NO_PLATFORM: i32 = -1001;

/// Turns the driver's status codes into errors.
pub(crate) trait Status<T> {
    fn of(self, call: &str) -> Result<T>;
}

impl<T> Status<T> for Result<T, i32> {
    fn of(self, call: &str) -> Result<T> {
        self.map_err(|code| match code {
            CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY => {
                error!(MemoryError, "out of device memory: {call} gave {}", error_text(code))
            }
            _ => error!(RuntimeError, "{call} failed with {}", error_text(code)),
        })
    }
}

/// Some drivers say that they are out of resources when a buffer does not fit. From a kernel, the
/// same code may mean a stray access.
pub(crate) fn as_lack_of_memory(code: i32) -> i32 {
    if code == CL_OUT_OF_RESOURCES { CL_MEM_OBJECT_ALLOCATION_FAILURE } else { code }
}

pub(crate) struct Found {
    device: Device,
    id: cl_device_id,
    context: Mutex<Option<&'static Context>>,
}

pub(crate) struct Context {
    pub(crate) device: Device,
    pub(crate) id: cl_device_id,
    pub(crate) raw: cl_context,
    pub(crate) largest_buffer: u64,
    /// New buffers are cleared here, so that allocating does not wait for kernels.
    pub(crate) zeroing: cl_command_queue,
    default_queue: cl_command_queue,
}

// SAFETY: OpenCL's devices, contexts and queues may be used from any thread.
unsafe impl Send for Found {}
// SAFETY: any thread may query a device's id, and the context is behind a lock.
unsafe impl Sync for Found {}
// SAFETY: no field changes once it is shared, and OpenCL's contexts and queues are thread-safe.
unsafe impl Sync for Context {}

/// Every device of every platform. There is at least one.
pub(crate) fn devices() -> Result<&'static [Found]> {
    static DEVICES: LazyLock<Result<Vec<Found>>> = LazyLock::new(find_devices);
    // A missing driver is reported first, as that is also the reason in the child of a `fork`.
    if !LazyLock::get(&DEVICES).is_some_and(Result::is_err) {
        claim_driver(Device::opencl(0))?;
    }
    DEVICES.as_deref().map_err(Clone::clone)
}

fn find_devices() -> Result<Vec<Found>> {
    if let Err(why) = cl3::load_library() {
        fail!(RuntimeError, "no OpenCL driver is installed: {why}");
    }
    let platforms = match get_platform_ids() {
        Err(NO_PLATFORM) => Vec::new(),
        platforms => platforms.of("clGetPlatformIDs")?,
    };
    ensure!(
        !platforms.is_empty(),
        RuntimeError,
        "no OpenCL driver is installed: no platform found"
    );
    // One vendor's broken driver should not hide the others.
    let ids = platforms.into_iter().flat_map(|it| get_device_ids(it, CL_DEVICE_TYPE_ALL)).flatten();
    let found = |(id, index)| Found { device: Device::opencl(index), id, context: None.into() };
    let devices: Vec<Found> = ids.zip(0..).map(found).collect();
    ensure!(!devices.is_empty(), RuntimeError, "the OpenCL driver has no devices");
    Ok(devices)
}

impl Found {
    fn ask<T: From<cl3::info_type::InfoType>>(&self, what: cl_device_info) -> Result<T> {
        get_device_info(self.id, what).map(T::from).of("clGetDeviceInfo")
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self.ask::<u64>(CL_DEVICE_TYPE).unwrap_or(0) {
            bits if bits & CL_DEVICE_TYPE_CPU != 0 => "cpu",
            bits if bits & CL_DEVICE_TYPE_GPU != 0 => "gpu",
            _ => "accelerator",
        }
    }

    pub(crate) fn has_compiler(&self) -> bool {
        self.ask::<u32>(CL_DEVICE_COMPILER_AVAILABLE).is_ok_and(|it| it != 0)
    }

    pub(crate) fn info(&self) -> Result<DeviceInfo> {
        Ok(DeviceInfo::new(self.device, self.ask::<String>(CL_DEVICE_NAME)?)
            .with("type", self.kind())
            .with("memory_bytes", self.ask::<u64>(CL_DEVICE_GLOBAL_MEM_SIZE)?)
            .with("compute_units", self.ask::<u32>(CL_DEVICE_MAX_COMPUTE_UNITS)?)
            .with("max_threads_per_block", self.ask::<usize>(CL_DEVICE_MAX_WORK_GROUP_SIZE)?)
            .with("driver", self.ask::<String>(CL_DRIVER_VERSION)?))
    }

    pub(crate) fn context(&self) -> Result<&'static Context> {
        let mut slot = lock(&self.context);
        if let Some(context) = *slot {
            return Ok(context);
        }
        let mut context = Context {
            device: self.device,
            id: self.id,
            largest_buffer: self.ask(CL_DEVICE_MAX_MEM_ALLOC_SIZE)?,
            raw: create_context(&[self.id], null(), None, null_mut()).of("clCreateContext")?,
            zeroing: null_mut(),
            default_queue: null_mut(),
        };
        context.zeroing = context.new_queue()?;
        context.default_queue = context.new_queue()?;
        Ok(slot.insert(Box::leak(Box::new(context))))
    }
}

impl Context {
    pub(crate) fn new_queue(&self) -> Result<cl_command_queue> {
        // SAFETY: the device is the context's.
        unsafe { create_command_queue(self.raw, self.id, 0) }.of("clCreateCommandQueue")
    }

    pub(crate) fn current_queue(&self) -> cl_command_queue {
        let stream = self.device.current_stream();
        if stream.is_null() { self.default_queue } else { stream }
    }
}

/// Runs only for a context whose queues could not all be made.
impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: nobody else has these handles, and the driver refuses a null one.
        unsafe {
            _ = release_command_queue(self.zeroing);
            _ = release_context(self.raw);
        }
    }
}
