//! Times the launch of an empty kernel through `Code`, and by the driver alone.

use opdock_backend::{Code, Launch};
use opdock_core::{Result, TensorView, ensure, error, export};
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::time::Instant;

const PTX: &CStr = c".version 6.0
.target sm_50
.address_size 64
.visible .entry empty(.param .u64 x, .param .u64 y, .param .u32 count) { ret; }";
static CODE: Code = Code::new("ptx", PTX.to_bytes());

type Handle = *mut c_void;
type LaunchKernel = unsafe extern "system" fn(
    Handle,
    u32,
    u32,
    u32,
    u32,
    u32,
    u32,
    u32,
    Handle,
    *mut Handle,
    *mut Handle,
) -> i32;

/// Few enough that the driver's queue does not fill.
fn nanoseconds(mut launch: impl FnMut() -> Result<()>) -> Result<f64> {
    const COUNT: u32 = 200;
    let start = Instant::now();
    (0..COUNT).try_for_each(|_| launch())?;
    Ok(start.elapsed().as_secs_f64() * 1e9 / f64::from(COUNT))
}

/// The best nanoseconds of each, for a tensor on a CUDA device.
#[export]
fn time_launches(x: TensorView<'_>) -> Result<Vec<f64>> {
    let failed = |why| error!(RuntimeError, "{why}");
    let check = |status: i32| {
        ensure!(status == 0, RuntimeError, "the driver gave {status}");
        Ok(())
    };
    // SAFETY: the functions have these types, each handle is the driver's, and the kernel does nothing.
    unsafe {
        let driver = libloading::Library::new("libcuda.so.1").map_err(failed)?;
        macro_rules! call {
            ($name:literal($($arg:expr => $type:ty),*)) => {
                check(driver.get::<unsafe extern "system" fn($($type),*) -> i32>($name).map_err(failed)?($($arg),*))
            };
        }
        let (mut context, mut module, mut kernel) = (null_mut(), null_mut(), null_mut());
        call!(b"cuDevicePrimaryCtxRetain"(&mut context => *mut Handle, x.device().index() => i32))?;
        call!(b"cuCtxPushCurrent_v2"(context => Handle))?;
        call!(b"cuModuleLoadDataEx"(&mut module => *mut Handle, PTX.as_ptr() => *const c_char, 0 => u32, 0 => usize, 0 => usize))?;
        call!(b"cuModuleGetFunction"(&mut kernel => *mut Handle, module => Handle, c"empty".as_ptr() => *const c_char))?;
        let bare = *driver.get::<LaunchKernel>(b"cuLaunchKernel").map_err(failed)?;

        let (mut address, mut count, stream) = (x.data_ptr(), 1_u32, x.device().current_stream());
        let mut params =
            [(&raw mut address).cast(), (&raw mut address).cast(), (&raw mut count).cast()];
        let mut best = vec![f64::INFINITY; 2];
        for _ in 0..50 {
            let ours = nanoseconds(|| {
                CODE.launch(
                    x.device(),
                    "empty",
                    Launch::new(1, 1),
                    &[(&x).into(), (&x).into(), 1_u32.into()],
                )
            })?;
            call!(b"cuCtxSynchronize"())?;
            let theirs = nanoseconds(|| {
                check(bare(kernel, 1, 1, 1, 1, 1, 1, 0, stream, params.as_mut_ptr(), null_mut()))
            })?;
            call!(b"cuCtxSynchronize"())?;
            best = vec![best[0].min(ours), best[1].min(theirs)];
        }
        call!(b"cuCtxPopCurrent_v2"(&mut context => *mut Handle)).map(|()| best)
    }
}
