//! Devices and their current streams.

use crate::error::raised::status;
use crate::sys::calls::{TVMFFIEnvGetStream, TVMFFIEnvSetStream};
use crate::{Described, Error, FromValue, Result, Value};
use opdock_abi::*;
use std::fmt;

/// Where a tensor's memory is. It parses from and prints as `kind:index`, such as `cuda:0`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Device(DLDevice);

impl Device {
    /// Main memory.
    pub const CPU: Self = Self::new(1, 0);

    /// From DLPack's code for the kind of device, and an index.
    pub const fn new(kind: i32, index: i32) -> Self {
        Self(DLDevice { device_type: kind, device_id: index })
    }

    /// A CUDA device.
    pub const fn cuda(index: i32) -> Self {
        Self::new(2, index)
    }

    /// An OpenCL device.
    pub const fn opencl(index: i32) -> Self {
        Self::new(4, index)
    }

    /// DLPack's code for the kind of device.
    #[inline]
    pub const fn kind(self) -> i32 {
        self.0.device_type
    }

    /// The name of the kind of device, such as `cuda`.
    pub fn kind_name(self) -> Option<&'static str> {
        self.0.kind_name()
    }

    /// Which device of its kind this is.
    #[inline]
    pub const fn index(self) -> i32 {
        self.0.device_id
    }

    /// Whether this is main memory.
    #[inline]
    pub const fn is_cpu(self) -> bool {
        self.kind() == Self::CPU.kind()
    }

    /// Whether a tensor's `data` is an address. On other devices it is a handle.
    #[inline]
    pub const fn has_addresses(self) -> bool {
        matches!(self.kind(), 1..=3 | 10 | 11 | 13 | 14)
    }

    /// This thread's current stream on the device. Null is the default stream.
    pub fn current_stream(self) -> *mut c_void {
        // SAFETY: the function takes plain numbers.
        unsafe { TVMFFIEnvGetStream(self.kind(), self.index()) }.unwrap_or(std::ptr::null_mut())
    }

    pub(crate) fn from_payload(payload: u64) -> Self {
        Self::new(payload as i32, (payload >> 32) as i32)
    }
}

impl std::str::FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        DLDevice::parse(text).map(Self).ok_or_else(|| {
            let kind = text.split(':').next().unwrap_or_default();
            if DLDevice::parse(kind).is_some() {
                return error!(
                    ValueError,
                    "the device `{text}` needs a number from 0 after the colon"
                );
            }
            let hint = crate::suggest::did_you_mean(kind, DLDevice::kind_names());
            error!(ValueError, "unknown device `{text}`{hint}")
        })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<DLDevice> for Device {
    #[inline]
    fn from(raw: DLDevice) -> Self {
        Self(raw)
    }
}

impl From<Device> for DLDevice {
    #[inline]
    fn from(device: Device) -> Self {
        device.0
    }
}

impl From<Device> for Value {
    #[inline]
    fn from(device: Device) -> Self {
        let (kind, index) = (device.kind().cast_unsigned(), device.index().cast_unsigned());
        Self::plain(kTVMFFIDevice, u64::from(kind) | u64::from(index) << 32)
    }
}

/// Accepts a name too.
impl FromValue for Device {
    fn from_value(value: &Value) -> Result<Self> {
        if value.type_index() == kTVMFFIDevice {
            return Ok(Self::from_payload(value.as_raw().v_uint64));
        }
        value.to_str().map_err(|_| value.mismatch(Self::schema))?.parse()
    }
}

/// Makes a stream this thread's current one on a device, until the guard is dropped.
#[must_use = "the previous stream comes back when the guard is dropped"]
#[derive(Debug)]
pub struct StreamGuard {
    device: Device,
    previous: *mut c_void,
}

impl StreamGuard {
    /// Makes `stream` current on `device`. Fails with a `RuntimeError` if there is no runtime.
    ///
    /// # Safety
    /// `stream` is null or a stream of `device`, and outlives the guard. Guards of one device are
    /// dropped in the reverse of the order in which they were made.
    pub unsafe fn new(device: Device, stream: *mut c_void) -> Result<Self> {
        let mut previous = std::ptr::null_mut();
        // SAFETY: `stream` is null or a stream of `device` that outlives the guard.
        status(unsafe {
            TVMFFIEnvSetStream(device.kind(), device.index(), stream, &mut previous)
        }?)?;
        Ok(Self { device, previous })
    }
}

impl Drop for StreamGuard {
    fn drop(&mut self) {
        let (kind, index) = (self.device.kind(), self.device.index());
        // SAFETY: the previous stream was current when this guard was made. The same call with
        // the same device succeeded then.
        _ = unsafe { TVMFFIEnvSetStream(kind, index, self.previous, std::ptr::null_mut()) };
    }
}
