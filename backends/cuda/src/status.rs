//! The driver's status codes as errors.

use crate::driver::*;
use opdock_core::{Error, Result, error};
use std::ffi::CStr;

/// Calls one of the driver's functions, and gives its status as a `Result`.
macro_rules! call {
    ($driver:expr, $name:ident($($arg:expr),*)) => {
        $driver.check(($driver.$name)($($arg),*), stringify!($name))
    };
}

/// Like `call!`, for a function whose first argument is the place for its result.
macro_rules! ask {
    ($driver:expr, $name:ident($($arg:expr),*)) => {{
        let mut result = std::mem::zeroed();
        $crate::status::call!($driver, $name(&raw mut result $(, $arg)*)).map(|()| result)
    }};
}
pub(crate) use {ask, call};

/// The text that a library wrote into a buffer.
pub(crate) fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().trim().to_owned()
}

impl Driver {
    #[inline]
    pub(crate) fn check(&self, status: CUresult, function: &str) -> Result<()> {
        if status == CUDA_SUCCESS { Ok(()) } else { Err(self.error(status, function)) }
    }

    #[cold]
    fn error(&self, status: CUresult, function: &str) -> Error {
        let mut name = std::ptr::null();
        // SAFETY: the driver gives a static string for a code that it knows.
        let name = unsafe {
            match (self.cuGetErrorName)(status, &mut name) {
                CUDA_SUCCESS => CStr::from_ptr(name).to_string_lossy(),
                _ => format!("error {status}").into(),
            }
        };
        match status {
            CUDA_ERROR_OUT_OF_MEMORY => error!(MemoryError, "out of device memory in {function}"),
            CUDA_ERROR_NOT_INITIALIZED => error!(
                RuntimeError,
                "{function} failed with {name}, as it does after `fork` if any library in the parent \
                 had started CUDA: start workers with `spawn`, or fork before that"
            ),
            CUDA_ERROR_STREAM_CAPTURE_UNJOINED => error!(
                RuntimeError,
                "the capture ended before it had waited for the event of a `spawn`"
            ),
            CUDA_ERROR_ECC_UNCORRECTABLE
            | CUDA_ERROR_CONTAINED
            | CUDA_ERROR_ILLEGAL_ADDRESS
            | CUDA_ERROR_LAUNCH_TIMEOUT
            | CUDA_ERROR_ASSERT
            | CUDA_ERROR_HARDWARE_STACK_ERROR..=CUDA_ERROR_LAUNCH_FAILED
            | CUDA_ERROR_TENSOR_MEMORY_LEAK
            | CUDA_ERROR_MPS_CLIENT_TERMINATED
            | CUDA_ERROR_EXTERNAL_DEVICE => error!(
                RuntimeError,
                "earlier work on the device failed with {name}, and the device is lost until the process restarts"
            ),
            _ => error!(RuntimeError, "{function} failed with {name}"),
        }
    }
}
