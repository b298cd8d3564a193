//! OpenCL C, built for one device.

use crate::context::{Context, Status};
use cl3::command_queue::{enqueue_nd_range_kernel, flush};
use cl3::error_codes::{CL_INVALID_KERNEL_NAME, error_text};
use cl3::event::release_event;
use cl3::kernel::*;
use cl3::program::*;
use opdock_backend::{KernelArg, Launch, Program};
use opdock_core::internal::lock;
use opdock_core::{Context as _, Result, ensure, fail};
use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};
use std::sync::Mutex;

pub(crate) struct Built {
    context: &'static Context,
    program: *mut c_void,
    /// A kernel holds its arguments, so only one thread at a time may launch it.
    kernels: Mutex<HashMap<String, *mut c_void>>,
}

// SAFETY: a program may be used from any thread, and the kernels are behind a lock.
unsafe impl Send for Built {}
// SAFETY: the program never changes, and a kernel's arguments are set only under the lock.
unsafe impl Sync for Built {}

impl Built {
    pub(crate) fn new(context: &'static Context, source: &str) -> Result<Self> {
        // The driver takes a length of zero to mean that the text ends in NUL.
        ensure!(!source.is_empty(), ValueError, "the OpenCL C source is empty");
        let program =
            create_program_with_source(context.raw, &[source]).of("clCreateProgramWithSource")?;
        let built = Self { context, program, kernels: Mutex::default() };
        if let Err(code) = build_program(program, &[context.id], c"", None, null_mut()) {
            let log = get_program_build_info(program, context.id, CL_PROGRAM_BUILD_LOG);
            let log = log.map(String::from).unwrap_or_default();
            fail!(RuntimeError, "the OpenCL compiler gave {}:\n{}", error_text(code), log.trim());
        }
        Ok(built)
    }

    fn create_kernel(&self, name: &str) -> Result<*mut c_void> {
        match create_kernel(self.program, &CString::new(name).unwrap_or_default()) {
            Err(CL_INVALID_KERNEL_NAME) => fail!(AttributeError, "the code has no kernel `{name}`"),
            kernel => kernel.of("clCreateKernel"),
        }
    }
}

/// # Safety
/// No other thread uses the kernel, and the argument has the parameter's type.
unsafe fn set_argument(kernel: *mut c_void, index: u32, arg: &KernelArg<'_>) -> Result<()> {
    let bytes: &[u8] = match arg {
        KernelArg::Tensor(tensor) => {
            let whole = tensor.as_raw().byte_offset == 0;
            ensure!(
                whole,
                ValueError,
                "{tensor:?} must start where its buffer does; copy it first"
            );
            &tensor.as_raw().data.expose_provenance().to_ne_bytes()
        }
        KernelArg::Memory(buffer) => &buffer.expose_provenance().to_ne_bytes(),
        KernelArg::Bytes(bytes) => bytes,
        _ => fail!(NotImplementedError, "OpenCL cannot take {arg:?}"),
    };
    // SAFETY: the caller alone uses the kernel, and passes the right type. The bytes are copied.
    unsafe { set_kernel_arg(kernel, index, bytes.len(), bytes.as_ptr().cast()) }
        .of("clSetKernelArg")
}

impl Program for Built {
    unsafe fn launch(&self, name: &str, launch: Launch, args: &[KernelArg<'_>]) -> Result<()> {
        let Launch { grid, block, shared_bytes, .. } = launch;
        ensure!(shared_bytes == 0, ValueError, "OpenCL has no dynamic shared memory");
        let mut kernels = lock(&self.kernels);
        let kernel = match kernels.get(name) {
            Some(kernel) => *kernel,
            None => *kernels.entry(name.to_owned()).or_insert(self.create_kernel(name)?),
        };
        // Otherwise a missing argument would keep its value from the launch before.
        let wanted = u32::from(get_kernel_info(kernel, CL_KERNEL_NUM_ARGS).of("clGetKernelInfo")?);
        let given = args.len();
        ensure!(given == wanted as usize, TypeError, "expected {wanted} arguments, got {given}");
        let global = [0, 1, 2].map(|axis| grid[axis].saturating_mul(block[axis]));
        let queue = self.context.current_queue();
        // SAFETY: the kernels' lock is held. The caller guarantees the arguments' types, and which
        // memory the kernel uses.
        unsafe {
            for (arg, index) in args.iter().zip(0..) {
                set_argument(kernel, index, arg).context(|| format!("argument {index}"))?;
            }
            let (global, local) = (global.as_ptr(), block.as_ptr());
            enqueue_nd_range_kernel(queue, kernel, 3, null(), global, local, 0, null())
                .and_then(|event| release_event(event).and(flush(queue)))
                .of("clEnqueueNDRangeKernel")
        }
    }
}

impl Drop for Built {
    fn drop(&mut self) {
        let kernels = lock(&self.kernels);
        // SAFETY: the handles are ours, and queued commands hold references of their own.
        unsafe {
            kernels.values().for_each(|kernel| _ = release_kernel(*kernel));
            _ = release_program(self.program);
        }
    }
}
