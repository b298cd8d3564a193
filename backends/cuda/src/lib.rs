//! The `cuda` backend. It opens NVIDIA's driver at run time, and NVRTC if it is given source code.
//!
//! Link it in with `opdock::backends::register("cuda", Cuda::new)`, or put its shared library where
//! the manager looks. It works in each device's primary context and on the caller's current stream,
//! and leaves the thread's current context as it found it, so it mixes with PyTorch and cudarc.

mod context;
mod driver;
mod event;
mod graph;
mod memory;
mod nvrtc;
mod pool;
mod program;
mod status;
mod toolkit;

pub use nvrtc::compile;
#[doc(hidden)]
pub use toolkit::{package_folders, search_packages_in};

use context::Context;
use driver::{CU_STREAM_NON_BLOCKING, CUdeviceptr};
use event::Event;
use opdock_backend::{Backend, DeviceInfo, Options, Program, Replay};
use opdock_core::internal::lock;
use opdock_core::{Device, Result, TensorRef};
use status::{ask, call};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::mem::ManuallyDrop;

opdock_backend::export_backend!(opdock_backend_cuda, Cuda::new);

/// One CUDA device.
pub struct Cuda(&'static Context);

impl Cuda {
    /// The one option is the device's index, which is 0 by default. Fails if the options are wrong,
    /// the device or a driver for CUDA 12 or later is missing, or a parent process had used CUDA.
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
        let data = self.allocate_queued(bytes, true)?;
        let ready = self
            .is_capturing()
            .and_then(|is_capturing| if is_capturing { Ok(()) } else { self.synchronize() });
        // SAFETY: nothing else has the memory.
        ready.inspect_err(|_| unsafe { self.free(data, bytes) }).map(|()| data)
    }

    fn allocate_queued(&self, bytes: usize, cleared: bool) -> Result<*mut c_void> {
        let start = self.0.allocate(bytes)?;
        let data = std::ptr::without_provenance_mut(start as usize);
        if cleared {
            let stream = self.0.current_stream();
            // SAFETY: the memory is this stream's to write, and nothing else has it if that fails.
            unsafe {
                self.0
                    .run(|| call!(self.0.driver, cuMemsetD8Async(start, 0, bytes, stream)))
                    .inspect_err(|_| self.free(data, bytes))
            }?;
        }
        Ok(data)
    }

    unsafe fn free(&self, data: *mut c_void, _bytes: usize) {
        let (stream, pool) = (self.0.current_stream(), &mut lock(&self.0.memory).pool);
        pool.note_use(stream.addr());
        pool.free(address(data));
    }

    unsafe fn copy(&self, from: &TensorRef, to: &TensorRef) -> Result<()> {
        let waits = from.device().is_cpu() || to.device().is_cpu();
        if waits {
            self.0.refuse_capture("a copy to or from main memory, as that waits for the device")?;
        }
        // SAFETY: the caller passes packed tensors of one size that lie apart, and may write `to`.
        // A copy that uses main memory is waited for below.
        unsafe { self.start_copy(from, to) }?;
        if waits { self.synchronize() } else { Ok(()) }
    }

    unsafe fn start_copy(&self, from: &TensorRef, to: &TensorRef) -> Result<()> {
        let (driver, source, target) = (self.0.driver, from.data_ptr(), to.data_ptr());
        let (size, stream) = (from.byte_len(), self.0.stream_for_work());
        // SAFETY: both have that many bytes, where their devices say.
        self.0.run(|| unsafe {
            match (from.device().is_cpu(), to.device().is_cpu()) {
                (true, _) => {
                    call!(driver, cuMemcpyHtoDAsync_v2(address(target), source, size, stream))
                }
                (_, true) => {
                    call!(driver, cuMemcpyDtoHAsync_v2(target, address(source), size, stream))
                }
                _ => call!(
                    driver,
                    cuMemcpyDtoDAsync_v2(address(target), address(source), size, stream)
                ),
            }
        })
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<*mut c_void> {
        self.0.allocate_pinned(bytes)
    }

    unsafe fn free_pinned(&self, data: *mut c_void, bytes: usize) {
        lock(&self.0.memory).free_pinned(data, bytes);
    }

    fn memory(&self) -> Result<BTreeMap<String, u64>> {
        Ok(lock(&self.0.memory).stats())
    }

    fn empty_cache(&self) -> Result<()> {
        self.0.release_idle(&mut lock(&self.0.memory))
    }

    fn share(&self, data: *mut c_void) {
        lock(&self.0.memory).pool.expose(address(data));
    }

    fn synchronize(&self) -> Result<()> {
        self.0.refuse_capture("a wait for the device")?;
        let stream = self.0.current_stream();
        lock(&self.0.memory).pool.publish(Some(stream.addr()));
        // SAFETY: `StreamGuard::new` requires the current stream to be a live one of this device.
        self.0.run_beside_captures(|| unsafe { call!(self.0.driver, cuStreamSynchronize(stream)) })
    }

    fn synchronize_device(&self) -> Result<()> {
        self.0.wait_for_device(&mut lock(&self.0.memory))
    }

    fn create_stream(&self) -> Result<*mut c_void> {
        // SAFETY: the context is current.
        self.0.run_beside_captures(|| unsafe {
            ask!(self.0.driver, cuStreamCreate(CU_STREAM_NON_BLOCKING))
        })
    }

    unsafe fn destroy_stream(&self, stream: *mut c_void) {
        lock(&self.0.memory).pool.forget(stream.addr());
        // SAFETY: the stream is ours, and is not used again.
        _ = self
            .0
            .run_beside_captures(|| unsafe { call!(self.0.driver, cuStreamDestroy_v2(stream)) });
    }

    unsafe fn open_scope(&self, stream: *mut c_void) {
        lock(&self.0.memory).pool.open_scope(stream.expose_provenance());
    }

    unsafe fn close_scope(&self, stream: *mut c_void) {
        let outer = self.0.current_stream();
        lock(&self.0.memory).pool.close_scope(stream.addr(), outer.addr());
    }

    fn record_event(&self) -> Result<*mut c_void> {
        let stream = self.0.stream_for_work();
        lock(&self.0.memory).pool.publish(Some(stream.addr()));
        // SAFETY: `StreamGuard::new` requires the current stream to be a live one of this device.
        unsafe { Event::record(self.0, stream) }.map(Event::into_raw)
    }

    unsafe fn wait_event(&self, event: *mut c_void) -> Result<()> {
        // The wait may make the stream join a capture, so the lock keeps the pool from querying it.
        let (stream, pool) = (self.0.current_stream(), &mut lock(&self.0.memory).pool);
        pool.note_use(stream.addr());
        // SAFETY: the event is from `record_event`, and is live.
        unsafe { Event::borrow_raw(self.0, event) }.wait()
    }

    unsafe fn synchronize_event(&self, event: *mut c_void) -> Result<()> {
        // SAFETY: the event is from `record_event`, and is live.
        unsafe { Event::borrow_raw(self.0, event) }.synchronize()
    }

    unsafe fn is_event_done(&self, event: *mut c_void) -> Result<bool> {
        // SAFETY: the event is from `record_event`, and is live.
        unsafe { Event::borrow_raw(self.0, event) }.is_done()
    }

    unsafe fn destroy_event(&self, event: *mut c_void) {
        // SAFETY: the event is from `record_event`, and is not used again.
        drop(ManuallyDrop::into_inner(unsafe { Event::borrow_raw(self.0, event) }));
    }

    fn is_capturing(&self) -> Result<bool> {
        self.0.is_capturing()
    }

    unsafe fn begin_capture(&self) -> Result<()> {
        // SAFETY: the caller has made one of our streams current, and no other thread uses it.
        unsafe { graph::begin(self.0) }
    }

    unsafe fn end_capture(&self) -> Result<Replay> {
        // SAFETY: the caller has begun a capture on this thread, on the stream that is current.
        let graph = unsafe { graph::end(self.0) }?;
        Ok(Box::new(move || graph.replay()))
    }

    fn enter(&self) -> Result<()> {
        self.0.stream_for_work();
        self.0.push()
    }

    unsafe fn leave(&self) {
        // SAFETY: `enter` pushed the context.
        unsafe { self.0.pop() }
    }

    fn code_formats(&self) -> Vec<String> {
        ["cuda", "ptx", "cubin", "fatbin"].map(str::to_owned).into()
    }

    unsafe fn load_code(&self, format: &str, code: &[u8]) -> Result<Box<dyn Program>> {
        self.0.refuse_capture("the loading of code: run the same work once before the capture")?;
        let image = match format {
            "cuda" => &nvrtc::compile_for(&String::from_utf8_lossy(code), self.0.capability)?,
            _ => code,
        };
        // SAFETY: the image is NVRTC's output, or the caller guarantees that it is well formed.
        Ok(Box::new(unsafe { program::Loaded::new(self.0, image) }?))
    }
}
