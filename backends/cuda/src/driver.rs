//! The part of NVIDIA's driver API that the backend uses, which CUDA 12.0 and later have.
//! A test checks each declaration against `cuda.h`, so names and types are spelt as they are there.

#![allow(non_camel_case_types, non_snake_case, reason = "C names")]

use opdock_core::{Result, ensure, error};
use std::ffi::{c_char, c_int, c_uchar, c_uint, c_ulonglong, c_void};
use std::sync::LazyLock;

pub(crate) type CUresult = c_int;
pub(crate) type CUdevice = c_int;
pub(crate) type CUdevice_attribute = c_int;
pub(crate) type CUfunction_attribute = c_int;
pub(crate) type CUjit_option = c_int;
pub(crate) type CUstreamCaptureMode = c_int;
pub(crate) type CUstreamCaptureStatus = c_int;
pub(crate) type CUdeviceptr = c_ulonglong;
pub(crate) type CUcontext = *mut c_void;
pub(crate) type CUevent = *mut c_void;
pub(crate) type CUfunction = *mut c_void;
pub(crate) type CUgraph = *mut c_void;
pub(crate) type CUgraphExec = *mut c_void;
pub(crate) type CUmodule = *mut c_void;
pub(crate) type CUstream = *mut c_void;

pub(crate) const CUDA_SUCCESS: CUresult = 0;
pub(crate) const CUDA_ERROR_OUT_OF_MEMORY: CUresult = 2;
pub(crate) const CUDA_ERROR_NOT_INITIALIZED: CUresult = 3;
pub(crate) const CUDA_ERROR_NO_DEVICE: CUresult = 100;
pub(crate) const CUDA_ERROR_ECC_UNCORRECTABLE: CUresult = 214;
pub(crate) const CUDA_ERROR_CONTAINED: CUresult = 226;
pub(crate) const CUDA_ERROR_NOT_FOUND: CUresult = 500;
pub(crate) const CUDA_ERROR_NOT_READY: CUresult = 600;
pub(crate) const CUDA_ERROR_ILLEGAL_ADDRESS: CUresult = 700;
pub(crate) const CUDA_ERROR_LAUNCH_TIMEOUT: CUresult = 702;
pub(crate) const CUDA_ERROR_ASSERT: CUresult = 710;
pub(crate) const CUDA_ERROR_HARDWARE_STACK_ERROR: CUresult = 714;
pub(crate) const CUDA_ERROR_LAUNCH_FAILED: CUresult = 719;
pub(crate) const CUDA_ERROR_TENSOR_MEMORY_LEAK: CUresult = 721;
pub(crate) const CUDA_ERROR_MPS_CLIENT_TERMINATED: CUresult = 810;
pub(crate) const CUDA_ERROR_STREAM_CAPTURE_UNJOINED: CUresult = 904;
pub(crate) const CUDA_ERROR_EXTERNAL_DEVICE: CUresult = 911;

pub(crate) const CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: CUdevice_attribute = 1;
pub(crate) const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: CUdevice_attribute = 16;
pub(crate) const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: CUdevice_attribute = 75;
pub(crate) const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: CUdevice_attribute = 76;
pub(crate) const CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: CUdevice_attribute = 97;
pub(crate) const CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: CUfunction_attribute = 1;
pub(crate) const CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: CUfunction_attribute = 8;
pub(crate) const CU_JIT_ERROR_LOG_BUFFER: CUjit_option = 5;
pub(crate) const CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: CUjit_option = 6;
pub(crate) const CU_STREAM_CAPTURE_MODE_THREAD_LOCAL: CUstreamCaptureMode = 1;
pub(crate) const CU_STREAM_CAPTURE_MODE_RELAXED: CUstreamCaptureMode = 2;
pub(crate) const CU_STREAM_CAPTURE_STATUS_NONE: CUstreamCaptureStatus = 0;
pub(crate) const CU_STREAM_NON_BLOCKING: c_uint = 1;
pub(crate) const CU_EVENT_DISABLE_TIMING: c_uint = 2;
pub(crate) const CU_MEMHOSTALLOC_PORTABLE: c_uint = 1;
pub(crate) const CU_STREAM_LEGACY: usize = 1;
pub(crate) const CU_STREAM_PER_THREAD: usize = 2;

/// Declares a table of the functions of a library, all of which return a status.
macro_rules! functions {
    ($table:ident -> $status:ty { $($name:ident($($type:ty),*);)* }) => {
        pub(crate) struct $table {
            $(pub(crate) $name: unsafe extern "system" fn($($type),*) -> $status,)*
        }

        impl $table {
            /// # Safety
            /// The library's functions of these names have these types.
            unsafe fn of(library: libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: the types are right, and the library is never closed.
                let table = unsafe { Self { $($name: *library.get(stringify!($name).as_bytes())?,)* } };
                std::mem::forget(library);
                Ok(table)
            }
        }
    };
}
pub(crate) use functions;

functions! { Driver -> CUresult {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuGetErrorName(CUresult, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    cuDeviceGetName(*mut c_char, c_int, CUdevice);
    cuDeviceTotalMem_v2(*mut usize, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuCtxGetCurrent(*mut CUcontext);
    cuCtxSynchronize();
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemFreeHost(*mut c_void);
    cuMemsetD8Async(CUdeviceptr, c_uchar, usize, CUstream);
    cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream);
    cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream);
    cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, usize, CUstream);
    cuStreamCreate(*mut CUstream, c_uint);
    cuStreamDestroy_v2(CUstream);
    cuStreamGetId(CUstream, *mut c_ulonglong);
    cuStreamSynchronize(CUstream);
    cuStreamWaitEvent(CUstream, CUevent, c_uint);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventDestroy_v2(CUevent);
    cuEventRecord(CUevent, CUstream);
    cuEventQuery(CUevent);
    cuEventSynchronize(CUevent);
    cuThreadExchangeStreamCaptureMode(*mut CUstreamCaptureMode);
    cuStreamIsCapturing(CUstream, *mut CUstreamCaptureStatus);
    cuStreamBeginCapture_v2(CUstream, CUstreamCaptureMode);
    cuStreamEndCapture(CUstream, *mut CUgraph);
    cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, c_ulonglong);
    cuGraphLaunch(CUgraphExec, CUstream);
    cuGraphDestroy(CUgraph);
    cuGraphExecDestroy(CUgraphExec);
    cuModuleLoadDataEx(*mut CUmodule, *const c_void, c_uint, *mut CUjit_option, *mut *mut c_void);
    cuModuleUnload(CUmodule);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuFuncGetAttribute(*mut c_int, CUfunction_attribute, CUfunction);
    cuFuncSetAttribute(CUfunction, CUfunction_attribute, c_int);
    cuLaunchKernel(CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream, *mut *mut c_void, *mut *mut c_void);
}}

/// The driver. Opening it does not start it.
pub(crate) fn driver() -> Result<&'static Driver> {
    static DRIVER: LazyLock<Result<Driver>> = LazyLock::new(|| {
        // Not `libcuda.so`, which may be a toolkit's stub.
        let name = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
        // SAFETY: this is the system's driver.
        let library = unsafe { libloading::Library::new(name) };
        let library =
            library.map_err(|why| error!(RuntimeError, "no NVIDIA driver is installed: {why}"))?;
        // SAFETY: the driver never changes the type of a function without giving it a new name.
        let driver = unsafe { Driver::of(library) }.map_err(|why| {
            error!(RuntimeError, "the NVIDIA driver must be for CUDA 12 or later: {why}")
        })?;
        let major = driver.major_version();
        ensure!(
            major >= 12,
            RuntimeError,
            "the NVIDIA driver must be for CUDA 12 or later, not {major}"
        );
        Ok(driver)
    });
    DRIVER.as_ref().map_err(Clone::clone)
}

impl Driver {
    /// The major version of the newest CUDA that it supports.
    pub(crate) fn major_version(&self) -> c_int {
        let mut version = 0;
        // SAFETY: it writes only the version, and needs no `cuInit`.
        unsafe { (self.cuDriverGetVersion)(&mut version) };
        version / 1000
    }
}
