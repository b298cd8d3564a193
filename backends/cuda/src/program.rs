//! PTX, a cubin or a fatbin, loaded on one device.

use crate::context::Context;
use crate::driver::*;
use crate::status::{ask, call, text};
use opdock_backend::{KernelArg, Launch, Program};
use opdock_core::internal::lock;
use opdock_core::{Result, ensure, error, fail};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ffi::{CString, c_void};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) struct Loaded {
    context: &'static Context,
    module: CUmodule,
    kernels: Mutex<BTreeMap<String, Kernel>>,
    /// Whether a graph has captured a launch. It may replay later, so the module stays loaded.
    was_captured: AtomicBool,
}

#[derive(Clone, Copy)]
struct Kernel {
    function: CUfunction,
    /// The bytes of dynamic shared memory that it may have.
    max_shared: i32,
}

// SAFETY: a module may be used from any thread.
unsafe impl Send for Loaded {}
// SAFETY: a launch changes nothing in a kernel, and the table of them is behind a lock.
unsafe impl Sync for Loaded {}

impl Loaded {
    /// # Safety
    /// The image is text, or a well-formed binary: the driver is not told its size.
    pub(crate) unsafe fn new(context: &'static Context, image: &[u8]) -> Result<Self> {
        let (image, mut log) = ([image, &[0]].concat(), vec![0_u8; 16384]);
        let mut keys = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(log.len() - 1)];
        let (image, keys, values) = (image.as_ptr().cast(), keys.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: the image is well formed, and the log has the size that is given.
        match context.run_beside_captures(|| unsafe {
            ask!(context.driver, cuModuleLoadDataEx(image, 2, keys, values))
        }) {
            Ok(module) => {
                Ok(Self { context, module, kernels: Mutex::default(), was_captured: false.into() })
            }
            Err(error) if log[0] == 0 => Err(error),
            Err(error) => Err(error.with_note(text(&log))),
        }
    }

    #[inline]
    fn kernel(&self, name: &str) -> Result<Kernel> {
        let mut kernels = lock(&self.kernels);
        match kernels.get(name) {
            Some(kernel) => Ok(*kernel),
            None => self.find(name).inspect(|kernel| _ = kernels.insert(name.to_owned(), *kernel)),
        }
    }

    /// Also lets the kernel have all the shared memory that the device can give.
    #[cold]
    fn find(&self, name: &str) -> Result<Kernel> {
        let (driver, symbol, mut function) =
            (self.context.driver, CString::new(name).unwrap_or_default(), null_mut());
        // SAFETY: the module is loaded, and no other thread has the kernel yet.
        self.context.run_beside_captures(|| unsafe {
            let status = (driver.cuModuleGetFunction)(&mut function, self.module, symbol.as_ptr());
            ensure!(
                status != CUDA_ERROR_NOT_FOUND,
                AttributeError,
                "the code has no kernel `{name}`; is it `extern \"C\"`?"
            );
            driver.check(status, "cuModuleGetFunction")?;
            let fixed: i32 =
                ask!(driver, cuFuncGetAttribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))?;
            let max_shared = self.context.max_shared - fixed;
            call!(
                driver,
                cuFuncSetAttribute(
                    function,
                    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    max_shared
                )
            )?;
            Ok(Kernel { function, max_shared })
        })
    }
}

fn narrow(sizes: [usize; 3]) -> Result<[u32; 3]> {
    let fits = sizes.iter().all(|size| u32::try_from(*size).is_ok());
    fits.then(|| sizes.map(|size| size as u32))
        .ok_or_else(|| error!(ValueError, "{sizes:?} is too large"))
}

impl Program for Loaded {
    unsafe fn launch(&self, name: &str, launch: Launch, args: &[KernelArg<'_>]) -> Result<()> {
        let (context, Kernel { function, max_shared }) = (self.context, self.kernel(name)?);
        let ([gx, gy, gz], [bx, by, bz], shared) =
            (narrow(launch.grid)?, narrow(launch.block)?, launch.shared_bytes);
        ensure!(
            shared <= max_shared as usize,
            ValueError,
            "it asks for {shared} bytes of dynamic shared memory, but may have {max_shared}"
        );
        let mut addresses: SmallVec<[*mut c_void; 16]> =
            SmallVec::from_elem(null_mut(), args.len());
        let mut params = addresses.clone();
        for ((arg, address), param) in args.iter().zip(&mut addresses).zip(&mut params) {
            *param = std::ptr::from_mut(address).cast();
            match arg {
                KernelArg::Tensor(tensor) => *address = tensor.data_ptr(),
                KernelArg::Memory(data) => *address = *data,
                KernelArg::Bytes(bytes) => *param = bytes.as_ptr().cast_mut().cast(),
                _ => fail!(NotImplementedError, "CUDA cannot take {arg:?}"),
            }
        }
        let (stream, params) = (context.stream_for_work(), params.as_mut_ptr());
        context.run(|| {
            if !stream.is_null() && !self.was_captured.load(Relaxed) && context.is_capturing()? {
                self.was_captured.store(true, Relaxed);
            }
            // SAFETY: the arguments are the kernel's, and the driver copies them before it returns.
            unsafe {
                call!(
                    context.driver,
                    cuLaunchKernel(
                        function,
                        gx,
                        gy,
                        gz,
                        bx,
                        by,
                        bz,
                        shared as u32,
                        stream,
                        params,
                        null_mut()
                    )
                )
            }
            .map_err(|error| {
                error.with_note(format_args!(
                    "the grid was {:?}, and a block {:?}",
                    launch.grid, launch.block
                ))
            })
        })
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if !*self.was_captured.get_mut() {
            lock(&self.context.memory).retire(self.module);
        }
    }
}
