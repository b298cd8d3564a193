//! PTX, a cubin or a fatbin, loaded on one device.

use crate::context::{Context, Status, text};
use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cudarc::driver::sys::CUjit_option::*;
use cudarc::driver::sys::{self, CUfunction, CUmodule, CUresult};
use opdock_backend::{KernelArg, Launch, Program};
use opdock_core::{Result, error, fail};
use std::ffi::{CString, c_void};
use std::ptr::{null_mut, without_provenance_mut};

/// A kernel must ask for more dynamic shared memory than this.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

pub(crate) struct Loaded {
    context: &'static Context,
    module: CUmodule,
}

// SAFETY: a module may be used from any thread.
unsafe impl Send for Loaded {}
// SAFETY: as above.
unsafe impl Sync for Loaded {}

impl Loaded {
    /// # Safety
    /// The image is text, or a well-formed binary: the driver is not told its size.
    pub(crate) unsafe fn new(context: &'static Context, image: &[u8]) -> Result<Self> {
        let (image, mut log, mut module) = ([image, &[0]].concat(), vec![0_u8; 16384], null_mut());
        let mut keys = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(log.len() - 1)];
        let (image, keys, values) = (image.as_ptr().cast(), keys.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: the caller's promise, and the log has the size that is given.
        let loaded = context.run(|| unsafe {
            sys::cuModuleLoadDataEx(&mut module, image, 2, keys, values).of("loading the code")
        });
        match loaded {
            Ok(()) => Ok(Self { context, module }),
            Err(error) if log[0] == 0 => Err(error),
            Err(error) => Err(error.with_note(text(&log))),
        }
    }

    fn function(&self, name: &str) -> Result<CUfunction> {
        let (mut function, symbol) = (null_mut(), CString::new(name).unwrap_or_default());
        // SAFETY: the module is loaded, and there is room for the result.
        match unsafe { sys::cuModuleGetFunction(&mut function, self.module, symbol.as_ptr()) } {
            CUresult::CUDA_ERROR_NOT_FOUND => {
                fail!(AttributeError, "the code has no kernel `{name}`; is it `extern \"C\"`?")
            }
            status => status.of("cuModuleGetFunction").map(|()| function),
        }
    }
}

impl Program for Loaded {
    unsafe fn launch(&self, name: &str, launch: Launch, args: &[KernelArg<'_>]) -> Result<()> {
        let narrow = |size: usize| {
            u32::try_from(size).map_err(|_| error!(ValueError, "{size} is too large"))
        };
        let [gx, gy, gz] = launch.grid.map(narrow);
        let [bx, by, bz] = launch.block.map(narrow);
        let (shared, stream) = (narrow(launch.shared_bytes)?, self.context.current_stream());
        let bytes_of = |arg: &KernelArg<'_>| match arg {
            KernelArg::Tensor(tensor) => Ok(tensor.data_ptr().addr().to_ne_bytes().into()),
            KernelArg::Memory(data) => Ok(data.addr().to_ne_bytes().into()),
            KernelArg::Bytes(bytes) => Ok(bytes.clone()),
            _ => fail!(NotImplementedError, "CUDA cannot take {arg:?}"),
        };
        let mut values: Vec<Vec<u8>> = args.iter().map(bytes_of).collect::<Result<_>>()?;
        let mut params: Vec<*mut c_void> =
            values.iter_mut().map(|value| value.as_mut_ptr().cast()).collect();
        // SAFETY: the caller's promise, and the driver copies the parameters before it returns.
        self.context.run(|| unsafe {
            let (kernel, params, extra) = (self.function(name)?, params.as_mut_ptr(), null_mut());
            if shared > DEFAULT_SHARED_BYTES {
                let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                sys::cuFuncSetAttribute(kernel, limit, shared.cast_signed())
                    .of("asking for more shared memory")?;
            }
            sys::cuLaunchKernel(kernel, gx?, gy?, gz?, bx?, by?, bz?, shared, stream, params, extra)
                .of("cuLaunchKernel")
        })
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and none of its kernels is still running.
        _ = self.context.run(|| unsafe {
            sys::cuCtxSynchronize().of("cuCtxSynchronize")?;
            sys::cuModuleUnload(self.module).of("cuModuleUnload")
        });
    }
}
