//! The `opencl` backend. It opens the system's OpenCL library at run time.
//!
//! Link it in with `opdock::backends::register("opencl", OpenCl::new)`, or put its shared library
//! where the manager looks. A tensor's `data` is a `cl_mem`, and a stream is a `cl_command_queue`.

mod context;
mod program;

use cl3::command_queue as queue;
use cl3::event::release_event;
use cl3::event::{CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, get_event_info, wait_for_events};
use cl3::memory::{CL_MEM_READ_WRITE, create_buffer, release_mem_object};
use cl3::types::{CL_FALSE, cl_event};
use context::{Context, Status};
use opdock_backend::{Backend, DeviceInfo, Options, Program};
use opdock_core::{Device, Result, TensorRef, ensure};
use std::ffi::c_void;
use std::ptr::{null, null_mut};

opdock_backend::export_backend!(opdock_backend_opencl, OpenCl::new);

/// One OpenCL device. The devices of all platforms are numbered together.
pub struct OpenCl(&'static Context);

impl OpenCl {
    /// The one option is the device's index. The default is the first that can compile code, and if
    /// possible is not a processor. Fails if the options are wrong, there is no driver or no such
    /// device, or a parent process had used OpenCL.
    pub fn new(options: &str) -> Result<Self> {
        let options = Options::parse(options, &["device"])?;
        let devices = context::devices()?;
        let rank = |at: &usize| (!devices[*at].has_compiler(), devices[*at].kind() == "cpu");
        let best = || (0..devices.len()).min_by_key(rank).unwrap_or(0);
        devices[options.device(devices.len())?.unwrap_or_else(best)].context().map(Self)
    }

    /// Gives the command's event, which the bindings always ask for. The caller must release it.
    ///
    /// # Safety
    /// As for [`Backend::start_copy`].
    unsafe fn queue_copy(&self, from: &TensorRef, to: &TensorRef) -> Result<cl_event, i32> {
        let place =
            |tensor: &TensorRef| (tensor.as_raw().data, tensor.as_raw().byte_offset as usize);
        let ((source, start), (target, offset)) = (place(from), place(to));
        let (on, size, no_events) = (self.0.current_queue(), from.byte_len(), null());
        // SAFETY: both have that many bytes, where their devices say.
        unsafe {
            if from.device().is_cpu() {
                let host = from.data_ptr();
                queue::enqueue_write_buffer(on, target, CL_FALSE, offset, size, host, 0, no_events)
            } else if to.device().is_cpu() {
                let host = to.data_ptr();
                queue::enqueue_read_buffer(on, source, CL_FALSE, start, size, host, 0, no_events)
            } else {
                queue::enqueue_copy_buffer(on, source, target, start, offset, size, 0, no_events)
            }
        }
    }
}

// SAFETY: each method is the driver's, and a device has one context in the process.
unsafe impl Backend for OpenCl {
    fn device(&self) -> Device {
        self.0.device
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        context::devices()?.iter().map(context::Found::info).collect()
    }

    fn allocate(&self, bytes: usize) -> Result<*mut c_void> {
        let Context { raw, largest_buffer, zeroing, .. } = *self.0;
        ensure!(
            bytes as u64 <= largest_buffer,
            MemoryError,
            "out of device memory: it needs {bytes} bytes, but a buffer has at most {largest_buffer}"
        );
        // SAFETY: the handles are live, and the pattern is copied before the call returns.
        unsafe {
            let buffer = create_buffer(raw, CL_MEM_READ_WRITE, bytes, null_mut())
                .map_err(context::as_lack_of_memory)
                .of("clCreateBuffer")?;
            // Drivers allocate at first use, so this is also where memory runs out.
            let (zero, width) = (0_u32, if bytes.is_multiple_of(4) { 4 } else { 1 });
            let pattern = (&raw const zero).cast();
            queue::enqueue_fill_buffer(zeroing, buffer, pattern, width, 0, bytes, 0, null())
                .and_then(|event| release_event(event).and(queue::finish(zeroing)))
                .map_err(context::as_lack_of_memory)
                .of("clEnqueueFillBuffer")
                .inspect_err(|_| self.free(buffer, bytes))?;
            Ok(buffer)
        }
    }

    unsafe fn free(&self, data: *mut c_void, _bytes: usize) {
        // SAFETY: `allocate` made the buffer, and its tensor has gone. Queued commands retain it.
        _ = unsafe { release_mem_object(data) };
    }

    unsafe fn copy(&self, from: &TensorRef, to: &TensorRef) -> Result<()> {
        let waits = from.device().is_cpu() || to.device().is_cpu();
        // SAFETY: a copy of main memory is waited for, and the event is ours.
        unsafe {
            let event = self.queue_copy(from, to).of("a copy")?;
            // A blocking write would promise only that main memory is free again.
            let done = if waits { wait_for_events(&[event]) } else { Ok(()) };
            done.and(release_event(event)).of("a copy")
        }
    }

    unsafe fn start_copy(&self, from: &TensorRef, to: &TensorRef) -> Result<()> {
        // SAFETY: the caller passes packed tensors of one size that lie apart, may write `to`, and
        // leaves main memory alone until the work is done. The event is ours.
        unsafe { self.queue_copy(from, to).and_then(|event| release_event(event)) }.of("a copy")
    }

    fn record_event(&self) -> Result<*mut c_void> {
        let on = self.0.current_queue();
        // SAFETY: the queue is live, and the event is ours.
        unsafe {
            let event =
                queue::enqueue_marker_with_wait_list(on, 0, null()).of("clEnqueueMarker")?;
            // Another queue may wait only for work that has been flushed.
            queue::flush(on).of("clFlush").inspect_err(|_| _ = release_event(event)).map(|()| event)
        }
    }

    unsafe fn wait_event(&self, event: *mut c_void) -> Result<()> {
        // SAFETY: the queue and the event are live, and the barrier's own event is ours.
        unsafe {
            queue::enqueue_barrier_with_wait_list(self.0.current_queue(), 1, &event)
                .and_then(|it| release_event(it))
        }
        .of("clEnqueueBarrier")
    }

    unsafe fn synchronize_event(&self, event: *mut c_void) -> Result<()> {
        wait_for_events(&[event]).of("clWaitForEvents")
    }

    unsafe fn is_event_done(&self, event: *mut c_void) -> Result<bool> {
        let status = get_event_info(event, CL_EVENT_COMMAND_EXECUTION_STATUS).map(i32::from);
        // A command that has failed has its error for a status.
        status.and_then(|it| if it < 0 { Err(it) } else { Ok(it == CL_COMPLETE) }).of("the work")
    }

    unsafe fn destroy_event(&self, event: *mut c_void) {
        // SAFETY: the event is ours, and is not used again.
        _ = unsafe { release_event(event) };
    }

    fn synchronize(&self) -> Result<()> {
        queue::finish(self.0.current_queue()).of("clFinish")
    }

    fn create_stream(&self) -> Result<*mut c_void> {
        self.0.new_queue()
    }

    unsafe fn destroy_stream(&self, stream: *mut c_void) {
        // SAFETY: the caller passes a queue from `create_stream`, and does not use it again.
        _ = unsafe { queue::release_command_queue(stream) };
    }

    fn code_formats(&self) -> Vec<String> {
        vec!["cl".to_owned()]
    }

    unsafe fn load_code(&self, _format: &str, code: &[u8]) -> Result<Box<dyn Program>> {
        Ok(Box::new(program::Built::new(self.0, &String::from_utf8_lossy(code))?))
    }
}
