//! Copies between any two layouts on a device, by a kernel.

use crate::launch::call_launcher;
use crate::{Handle, KernelArg, Launch};
use opdock_core::internal::lock;
use opdock_core::{Function, Result, TensorRef, TensorViewMut, ensure, error};

/// One kernel in each language. PTX needs no compiler but the driver's.
const SOURCES: [(&str, &str); 2] =
    [("ptx", include_str!("copy.ptx")), ("cl", include_str!("copy.cl"))];
/// As many as the kernels' `Layout` has room for.
const MAX_AXES: usize = 12;
const THREADS: usize = 64;
/// Each thread takes several words if there are more.
const MAX_BLOCKS: usize = 1 << 16;

fn source(backend: &Handle) -> Option<(&str, &str)> {
    SOURCES.into_iter().find(|(format, _)| backend.code_formats().iter().any(|it| it == format))
}

pub(crate) fn is_supported(backend: &Handle) -> bool {
    source(backend).is_some()
}

fn launcher(backend: &Handle) -> Result<Function> {
    let mut kept = lock(&backend.methods()?.strided_copy);
    if let Some(launcher) = &*kept {
        return Ok(launcher.clone());
    }
    let (format, text) = source(backend).ok_or_else(|| {
        error!(
            ValueError,
            "cannot copy a strided tensor on {}: its backend loads neither `ptx` nor `cl`",
            backend.device()
        )
    })?;
    // SAFETY: the code is text.
    Ok(kept.insert(unsafe { backend.load_code(format, text.as_bytes()) }?).clone())
}

/// The size of each axis in words, with the source's and the target's step in bytes. The innermost
/// comes first, and neighbours that are contiguous in both tensors are merged.
fn axes(from: &TensorRef, to: &TensorRef, word: isize) -> Vec<[isize; 3]> {
    let element = from.dtype().size().cast_signed();
    let mut axes = vec![[element / word, word, word]];
    let (from_strides, to_strides) = (from.strides(), to.strides());
    for (axis, size) in from.shape().iter().enumerate().rev().filter(|(_, size)| **size > 1) {
        let steps = [from_strides[axis] * element, to_strides[axis] * element];
        match axes.last_mut() {
            Some([inner, a, b]) if [*a, *b].map(|it| it.checked_mul(*inner)) == steps.map(Some) => {
                *inner *= size.cast_signed()
            }
            _ => axes.push([size.cast_signed(), steps[0], steps[1]]),
        }
    }
    axes.retain(|[size, ..]| *size > 1);
    axes
}

/// With `before`, it leaves out each word in which that and `from` are the same. All have one dtype
/// and shape, and are on the backend's device.
pub(crate) fn copy(
    backend: &Handle,
    from: &TensorRef,
    before: Option<&TensorRef>,
    to: &mut TensorViewMut<'_>,
) -> Result<()> {
    let (dtype, earlier) = (from.dtype(), before.unwrap_or(from));
    ensure!(
        dtype.bytes_for(8) == Some(8 * dtype.size()),
        ValueError,
        "cannot copy a strided tensor of {dtype}"
    );
    ensure!(
        earlier.strides() == from.strides(),
        ValueError,
        "{earlier:?} and {from:?} must have one layout"
    );
    if from.is_empty() {
        return Ok(());
    }
    let tensors: [&TensorRef; 3] = [from, earlier, to];
    let offsets = tensors.map(|it| it.as_raw().byte_offset as usize);
    let start = |it: &TensorRef| {
        if it.device().has_addresses() {
            it.data_ptr().addr()
        } else {
            it.as_raw().byte_offset as usize
        }
    };
    let word =
        1 << tensors.map(start).iter().fold(8 | dtype.size(), |all, it| all | it).trailing_zeros();
    let axes = axes(from, to, word as isize);
    ensure!(
        axes.len() <= MAX_AXES,
        ValueError,
        "cannot copy {from:?} into {to:?}: more than {MAX_AXES} axes are apart in memory"
    );

    let count = from.len() * (dtype.size() / word);
    let header =
        [count, axes.len(), word, usize::from(before.is_some())].into_iter().chain(offsets);
    let fields = header.map(|it| it as i64).chain(axes.as_flattened().iter().map(|it| *it as i64));
    let mut layout: Vec<u8> = fields.flat_map(i64::to_ne_bytes).collect();
    layout.resize(8 * (7 + 3 * MAX_AXES), 0);

    let [from, earlier, to] = tensors.map(|it| KernelArg::Memory(it.as_raw().data));
    let launch = Launch::new(count.div_ceil(THREADS).min(MAX_BLOCKS), THREADS);
    // SAFETY: these are the kernel's parameters, and it reaches only the tensors' own elements.
    unsafe {
        call_launcher(
            &launcher(backend)?,
            "copy",
            launch,
            &[from, earlier, to, KernelArg::Bytes(layout)],
        )
    }
}
