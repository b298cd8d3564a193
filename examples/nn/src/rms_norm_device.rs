//! RMSNorm on OpenCL and CUDA. The host's backend compiles and launches the code.

use opdock_backend::{Code, Launch};
use opdock_core::{DType, Device, Result, TensorView, TensorViewMut, ensure, export};

static OPENCL: Code = Code::new("cl", include_bytes!("rms_norm.cl"));
static CUDA: Code = Code::new("cuda", include_bytes!("rms_norm.cu"));

/// The size of a block, which both kernels assume.
const THREADS: usize = 256;

/// `rms_norm` for an OpenCL or CUDA device, on its current stream.
#[export]
pub(crate) fn rms_norm_device(
    x: TensorView<'_>,
    weight: TensorView<'_>,
    eps: f64,
    y: TensorViewMut<'_>,
) -> Result<()> {
    // The op has checked all this, but an export can be called directly, and a device checks nothing.
    let fits = x.shape() == y.shape() && x.shape().last() == Some(&weight.len());
    let is_f32 = [x.dtype(), weight.dtype(), y.dtype()] == [DType::F32; 3];
    ensure!(fits && is_f32, ValueError, "cannot normalise {x:?} by {weight:?} into {y:?}");

    let code = if x.device().kind() == Device::cuda(0).kind() { &CUDA } else { &OPENCL };
    let (length, rows) = (weight.len() as u64, x.len() / weight.len().max(1));
    let args = [(&x).into(), (&weight).into(), (&y).into(), length.into(), (eps as f32).into()];
    // SAFETY: these are the kernel's parameters, and each block reads and writes one row.
    unsafe { code.launch(x.device(), "rms_norm", Launch::new(rows, THREADS), &args) }
}
