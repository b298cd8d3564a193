//! A launch's sizes and arguments, and how they cross the ABI.

use opdock_core::abi::TVMFFIAny;
use opdock_core::{Arg, Bytes, Context, Device, Function, Result, Value, ensure, fail};
use opdock_core::{Tensor, TensorRef, TensorView, TensorViewMut};
use smallvec::SmallVec;
use std::ffi::c_void;

/// How many threads a kernel runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// The number of blocks, or work-groups, along each axis.
    pub grid: [usize; 3],
    /// The number of threads, or work-items, in each.
    pub block: [usize; 3],
    /// CUDA's dynamic shared memory for each block.
    pub shared_bytes: usize,
}

impl Launch {
    /// Along one axis.
    pub const fn new(blocks: usize, threads: usize) -> Self {
        Self::new_3d([blocks, 1, 1], [threads, 1, 1])
    }

    /// Along three axes.
    pub const fn new_3d(grid: [usize; 3], block: [usize; 3]) -> Self {
        Self { grid, block, shared_bytes: 0 }
    }

    /// Gives each block this much dynamic shared memory.
    pub const fn shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }
}

/// An argument of a device kernel. Tensors and numbers convert with `into`.
#[derive(Debug)]
#[non_exhaustive]
pub enum KernelArg<'a> {
    /// The memory of a contiguous tensor.
    Tensor(&'a TensorRef),
    /// Device memory, in the form of a tensor's `data`.
    Memory(*mut c_void),
    /// The bytes of a number or a struct that is passed by value.
    Bytes(Vec<u8>),
}

impl KernelArg<'_> {
    #[inline(always)]
    fn to_arg(&self) -> Result<Arg<'_>> {
        match self {
            Self::Tensor(tensor) => Arg::new(*tensor),
            Self::Memory(data) => Arg::new(*data),
            Self::Bytes(bytes) => Arg::new(Bytes::new(bytes)),
        }
    }
}

macro_rules! conversions {
    ($($tensor:ty),*; $($number:ty),*) => {
        $(impl<'a> From<&'a $tensor> for KernelArg<'a> {
            fn from(tensor: &'a $tensor) -> Self {
                Self::Tensor(tensor)
            }
        })*
        $(impl From<$number> for KernelArg<'_> {
            fn from(number: $number) -> Self {
                Self::Bytes(number.to_ne_bytes().into())
            }
        })*
    };
}

conversions!(
    TensorRef, Tensor, TensorView<'_>, TensorViewMut<'_>;
    i8, u8, i16, u16, i32, u32, i64, u64, f32, f64
);

/// Reads the arguments of a launcher: the kernel's name, seven sizes, and the kernel's own.
#[inline(always)]
pub(crate) fn decode_launch(
    args: &[Value],
    device: Device,
) -> Result<(&str, Launch, SmallVec<[KernelArg<'_>; 8]>)> {
    let Some(([kernel, gx, gy, gz, bx, by, bz, shared], args)) = args.split_first_chunk() else {
        fail!(TypeError, "a launch needs a kernel's name and seven sizes");
    };
    let launch = Launch {
        grid: [gx.get()?, gy.get()?, gz.get()?],
        block: [bx.get()?, by.get()?, bz.get()?],
        shared_bytes: shared.get()?,
    };
    let mut decoded = SmallVec::new();
    for (at, arg) in args.iter().enumerate() {
        decoded.push(decode_arg(arg, device).context(|| format!("argument {at}"))?);
    }
    Ok((kernel.to_str()?, launch, decoded))
}

#[inline(always)]
fn decode_arg(arg: &Value, device: Device) -> Result<KernelArg<'_>> {
    if let Some(tensor) = arg.as_tensor() {
        ensure!(tensor.device() == device, ValueError, "{tensor:?} is on the wrong device");
        ensure!(
            tensor.is_contiguous(),
            ValueError,
            "{tensor:?} is not contiguous: for a kernel that takes strides, pass it as `KernelArg::Memory`"
        );
        return Ok(KernelArg::Tensor(tensor));
    }
    match arg.as_bytes() {
        Some(bytes) => Ok(KernelArg::Bytes(bytes.to_vec())),
        None => arg.get().map(KernelArg::Memory),
    }
}

/// Calls what a backend's `load_code` has returned.
///
/// # Safety
/// As for [`Code::launch`](crate::Code::launch).
pub(crate) unsafe fn call_launcher(
    launcher: &Function,
    kernel: &str,
    launch: Launch,
    args: &[KernelArg<'_>],
) -> Result<()> {
    let Launch { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes } = launch;
    let sizes = [gx, gy, gz, bx, by, bz, shared_bytes];
    ensure!(
        sizes.iter().all(|it| i64::try_from(*it).is_ok()),
        ValueError,
        "{launch:?} is too large"
    );
    let (name, sizes) = (Arg::new(kernel)?, sizes.map(|it| Value::from(it as i64)));
    let mut own = SmallVec::<[Arg<'_>; 8]>::new();
    for arg in args {
        own.push(arg.to_arg()?);
    }
    let mut all = SmallVec::<[TVMFFIAny; 24]>::new();
    all.push(*name.value().as_raw());
    all.extend_from_slice(&sizes.each_ref().map(|it| *it.as_raw()));
    own.iter().for_each(|it| all.push(*it.value().as_raw()));
    // SAFETY: a `Value` has a `TVMFFIAny`'s layout, and each is borrowed from one that outlives the
    // call. The caller guarantees the arguments' types, and which memory the kernel uses.
    unsafe {
        launcher.call_unchecked(std::slice::from_raw_parts(all.as_ptr().cast::<Value>(), all.len()))
    }
    .map(drop)
}
