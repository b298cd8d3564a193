//! The `cuda` backend. It opens NVIDIA's driver at run time, and NVRTC if it is given source code.
//!
//! Link it in with `opdock::backends::register("cuda", Cuda::new)`, or put its shared library where
//! the manager looks. It works in each device's primary context and on the caller's current stream,
//! and leaves the thread's current context as it found it, so it mixes with PyTorch and cudarc.

mod context;
mod nvrtc;
mod program;

pub use nvrtc::compile;

use context::{Context, Status};
use cudarc::driver::sys::{self, CUdeviceptr};
use opdock_backend::{Backend, DeviceInfo, Options, Program};
use opdock_core::{Device, Result, TensorRef};
use std::ffi::c_void;

opdock_backend::export_backend!(opdock_backend_cuda, Cuda::new);

/// One CUDA device.
pub struct Cuda(&'static Context);

impl Cuda {
    /// The one option is the device's index, which is 0 by default.
    pub fn new(options: &str) -> Result<Self> {
        let options = Options::parse(options, &["device"])?;
        let devices = context::devices()?;
        devices[options.device(devices.len())?.unwrap_or(0)].context().map(Self)
    }
}

fn address(data: *mut c_void) -> CUdeviceptr {
    data.addr() as CUdeviceptr
}

// SAFETY: each method is the driver's, in the device's primary context.
unsafe impl Backend for Cuda {
    fn device(&self) -> Device {
        self.0.device
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        context::devices()?.iter().map(context::Found::info).collect()
    }

    fn allocate(&self, bytes: usize) -> Result<*mut c_void> {
        // SAFETY: the context is current, and only the new memory is written.
        self.0.run(|| unsafe {
            let mut start = 0;
            sys::cuMemAlloc_v2(&mut start, bytes).of("cuMemAlloc")?;
            sys::cuMemsetD8Async(start, 0, bytes, self.0.zeroing)
                .of("cuMemsetD8Async")
                .and_then(|()| sys::cuStreamSynchronize(self.0.zeroing).of("cuStreamSynchronize"))
                .inspect_err(|_| _ = sys::cuMemFree_v2(start))?;
            Ok(std::ptr::without_provenance_mut(start as usize))
        })
    }

    unsafe fn free(&self, data: *mut c_void, _bytes: usize) {
        // SAFETY: the caller's promise, and the driver waits for work that is queued.
        _ = self.0.run(|| unsafe { sys::cuMemFree_v2(address(data)) }.of("cuMemFree"));
    }

    unsafe fn copy(&self, from: &TensorRef, to: &TensorRef) -> Result<()> {
        let (source, target) = (from.data_ptr(), to.data_ptr());
        let (size, stream) = (from.byte_len(), self.0.current_stream());
        // SAFETY: the caller's promise, and a copy of main memory is waited for.
        self.0.run(|| unsafe {
            if from.device().is_cpu() {
                sys::cuMemcpyHtoDAsync_v2(address(target), source, size, stream).of("a copy")?;
            } else if to.device().is_cpu() {
                sys::cuMemcpyDtoHAsync_v2(target, address(source), size, stream).of("a copy")?;
            } else {
                let (target, source) = (address(target), address(source));
                return sys::cuMemcpyDtoDAsync_v2(target, source, size, stream).of("a copy");
            }
            sys::cuStreamSynchronize(stream).of("a copy")
        })
    }

    fn synchronize(&self) -> Result<()> {
        let stream = self.0.current_stream();
        // SAFETY: whoever made the stream current vouched for it.
        self.0.run(|| unsafe { sys::cuStreamSynchronize(stream) }.of("cuStreamSynchronize"))
    }

    fn create_stream(&self) -> Result<*mut c_void> {
        self.0.new_stream().map(<*mut _>::cast)
    }

    unsafe fn destroy_stream(&self, stream: *mut c_void) {
        // SAFETY: the caller's promise.
        _ = self.0.run(|| unsafe { sys::cuStreamDestroy_v2(stream.cast()) }.of("cuStreamDestroy"));
    }

    fn enter(&self) -> Result<()> {
        self.0.push()
    }

    unsafe fn leave(&self) {
        // SAFETY: the caller's promise.
        unsafe { context::pop() }
    }

    fn code_formats(&self) -> Vec<String> {
        ["cuda", "ptx", "cubin", "fatbin"].map(str::to_owned).into()
    }

    unsafe fn load_code(&self, format: &str, code: &[u8]) -> Result<Box<dyn Program>> {
        let image = match format {
            "cuda" => &compile(&String::from_utf8_lossy(code), &self.0.architecture)?,
            _ => code,
        };
        // SAFETY: the caller's promise.
        Ok(Box::new(unsafe { program::Loaded::new(self.0, image) }?))
    }
}
