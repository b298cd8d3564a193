//! What a backend implements.

use crate::{KernelArg, Launch};
use opdock_core::{Described, Device, FromValue, Result, TensorRef, TypeSchema, Value};
use opdock_core::{error, fail};
use std::collections::BTreeMap;
use std::ffi::c_void;

/// The newest version of the interface that this crate knows.
///
/// New methods are optional, and a host ignores those that it does not know, so neither needs a
/// new version. The number goes up when a backend must be able to rely on something new.
pub const INTERFACE_VERSION: i64 = 1;

/// Drives one device. Work goes on the calling thread's [`Device::current_stream`].
///
/// A method fails if the driver does, and the [`Handle`](crate::Handle) passes its error on.
///
/// # Safety
/// Each method does what it says, and all instances for one device share its memory and streams.
pub unsafe trait Backend: Send + Sync + 'static {
    /// The device that the options chose.
    fn device(&self) -> Device;

    /// Every device that the backend could drive.
    fn devices(&self) -> Result<Vec<DeviceInfo>>;

    /// New memory, full of zeros and aligned to 64 bytes, as a tensor's `data`. `bytes` is not
    /// zero. Fails with a `MemoryError` if there is no room.
    fn allocate(&self, bytes: usize) -> Result<*mut c_void>;

    /// Like [`Backend::allocate`], but ready only in the current stream's order. Unless it is
    /// `cleared`, the memory may hold anything.
    fn allocate_queued(&self, bytes: usize, _cleared: bool) -> Result<*mut c_void> {
        self.allocate(bytes)
    }

    /// Frees memory, once the work that is queued has finished with it.
    ///
    /// # Safety
    /// `data` came from `allocate(bytes)` or `allocate_queued(bytes, _)`, and is not used again.
    unsafe fn free(&self, data: *mut c_void, bytes: usize);

    /// Copies to the device, from it, or within it. Main memory is not used after this returns.
    ///
    /// # Safety
    /// Both are contiguous, not empty, equal in size, and on this device or the CPU, but not both
    /// on the CPU unless that is this device. `to` may be written, and is apart from `from`.
    unsafe fn copy(&self, from: &TensorRef, to: &TensorRef) -> Result<()>;

    /// Like [`Backend::copy`], but main memory may be used until the stream's work is done.
    ///
    /// # Safety
    /// As for `copy`, and the caller leaves that memory alone until then.
    unsafe fn start_copy(&self, from: &TensorRef, to: &TensorRef) -> Result<()> {
        // SAFETY: the caller passes packed tensors of one size that lie apart, and may write `to`.
        unsafe { self.copy(from, to) }
    }

    /// Page-locked main memory for `start_copy`, full of zeros and aligned to 64 bytes. Null means
    /// that ordinary memory will do.
    fn allocate_pinned(&self, _bytes: usize) -> Result<*mut c_void> {
        Ok(std::ptr::null_mut())
    }

    /// # Safety
    /// `data` came from `allocate_pinned(bytes)`, and neither the host nor a copy uses it again.
    unsafe fn free_pinned(&self, _data: *mut c_void, _bytes: usize) {}

    /// The statistics of its pool of memory.
    fn memory(&self) -> Result<BTreeMap<String, u64>> {
        Ok(BTreeMap::new())
    }

    /// Gives the pool's idle memory back to the driver.
    fn empty_cache(&self) -> Result<()> {
        Ok(())
    }

    /// Notes that other libraries may use `data` on any stream. It may be another's memory.
    fn share(&self, _data: *mut c_void) {}

    /// Waits for the work on the current stream.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    /// Waits for the work on every stream.
    fn synchronize_device(&self) -> Result<()> {
        self.synchronize()
    }

    /// A new stream. A backend that has only the default one returns null.
    fn create_stream(&self) -> Result<*mut c_void> {
        Ok(std::ptr::null_mut())
    }

    /// # Safety
    /// `stream` came from `create_stream`, is not null, and is not used again.
    unsafe fn destroy_stream(&self, _stream: *mut c_void) {}

    /// Notes that one of its streams will get work, until `close_scope` or `destroy_stream`.
    ///
    /// # Safety
    /// `stream` came from `create_stream`, and has not been destroyed.
    unsafe fn open_scope(&self, _stream: *mut c_void) {}

    /// Notes that the current stream now waits for all the work of a scope on another stream.
    ///
    /// # Safety
    /// The current stream does wait for it, and the scope was opened and has not been closed.
    unsafe fn close_scope(&self, _stream: *mut c_void) {}

    /// An event after the work that is on the current stream. Null means that the work is done.
    fn record_event(&self) -> Result<*mut c_void> {
        self.synchronize().map(|()| std::ptr::null_mut())
    }

    /// Makes later work on the current stream wait for an event.
    ///
    /// # Safety
    /// `event` came from `record_event`, is not null, and has not been destroyed.
    unsafe fn wait_event(&self, event: *mut c_void) -> Result<()> {
        // SAFETY: the caller passes an event from `record_event` that has not been destroyed.
        unsafe { self.synchronize_event(event) }
    }

    /// Makes the calling thread wait for an event. The default fails with a `NotImplementedError`.
    ///
    /// # Safety
    /// As for [`Backend::wait_event`].
    unsafe fn synchronize_event(&self, _event: *mut c_void) -> Result<()> {
        fail!(NotImplementedError, "the backend records events, but cannot wait for them")
    }

    /// Whether the work before an event has finished.
    ///
    /// # Safety
    /// As for [`Backend::wait_event`].
    unsafe fn is_event_done(&self, event: *mut c_void) -> Result<bool> {
        // SAFETY: the caller passes an event from `record_event` that has not been destroyed.
        unsafe { self.synchronize_event(event) }.map(|()| true)
    }

    /// # Safety
    /// As for [`Backend::wait_event`], and it is not used again.
    unsafe fn destroy_event(&self, _event: *mut c_void) {}

    /// Whether work on the current stream goes into a graph.
    fn is_capturing(&self) -> Result<bool> {
        Ok(false)
    }

    /// Starts to record the current stream's work, in place of running it. The default fails with a
    /// `NotImplementedError`.
    ///
    /// # Safety
    /// The stream came from `create_stream`, and is the calling thread's alone.
    unsafe fn begin_capture(&self) -> Result<()> {
        fail!(NotImplementedError, "the backend of {} cannot capture graphs", self.device())
    }

    /// Ends the capture, even if it fails. The memory and the code that the work uses stay valid
    /// for as long as the result does.
    ///
    /// # Safety
    /// This thread has begun a capture, on the stream that is current.
    unsafe fn end_capture(&self) -> Result<Replay> {
        fail!(NotImplementedError, "the backend cannot capture graphs")
    }

    /// Lets a backend refuse an op, by name, though the op has a kernel for its kind of device.
    fn accepts(&self, _op: &str) -> Result<bool> {
        Ok(true)
    }

    /// Prepares the calling thread for a kernel's host code. Calls may nest.
    fn enter(&self) -> Result<()> {
        Ok(())
    }

    /// Undoes the thread's last `enter`.
    ///
    /// # Safety
    /// That call succeeded, and has not been undone.
    unsafe fn leave(&self) {}

    /// The formats that `load_code` takes, such as `cl` or `ptx`.
    fn code_formats(&self) -> Vec<String> {
        Vec::new()
    }

    /// Compiles or loads device code. Fails if the driver refuses it, with any compiler's log.
    ///
    /// # Safety
    /// `format` is one of `code_formats`, and code in a binary format is well formed.
    unsafe fn load_code(&self, format: &str, _code: &[u8]) -> Result<Box<dyn Program>> {
        fail!(NotImplementedError, "the backend cannot load `{format}` code")
    }
}

/// Queues a graph's work on the current stream.
pub type Replay = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// Code that is ready to run on one device.
pub trait Program: Send + Sync + 'static {
    /// Queues a kernel on the current stream. Fails if it is missing, or the driver refuses it.
    ///
    /// # Safety
    /// As for [`Code::launch`](crate::Code::launch). Tensors are on the program's device.
    unsafe fn launch(&self, kernel: &str, launch: Launch, args: &[KernelArg<'_>]) -> Result<()>;
}

/// A device and its properties. Across the ABI it is one map, with the keys `device` and `name`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its kind and index.
    pub device: Device,
    /// What its maker calls it.
    pub name: String,
    /// The rest, such as `type` (`cpu`, `gpu` or `accelerator`) and `memory_bytes`.
    pub properties: BTreeMap<String, Value>,
}

impl DeviceInfo {
    /// A device without properties.
    pub fn new(device: Device, name: impl Into<String>) -> Self {
        Self { device, name: name.into(), properties: BTreeMap::new() }
    }

    /// Adds a property.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.properties.insert(key.to_owned(), value.into());
        self
    }

    /// A property, if the device has it and it is a `T`.
    pub fn get<T: FromValue>(&self, key: &str) -> Option<T> {
        self.properties.get(key)?.get().ok()
    }
}

impl Described for DeviceInfo {
    fn schema() -> TypeSchema {
        BTreeMap::<String, Value>::schema()
    }
}

impl From<DeviceInfo> for Value {
    fn from(info: DeviceInfo) -> Self {
        let (device, name) = (info.device, info.name.clone());
        info.with("device", device).with("name", name).properties.into()
    }
}

impl FromValue for DeviceInfo {
    fn from_value(value: &Value) -> Result<Self> {
        let mut properties: BTreeMap<String, Value> = value.get()?;
        let mut take = |key| {
            properties.remove(key).ok_or_else(|| error!(KeyError, "a device lacks its `{key}`"))
        };
        Ok(Self { device: take("device")?.get()?, name: take("name")?.get()?, properties })
    }
}
