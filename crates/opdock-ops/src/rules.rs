//! What a kernel may be given, apart from the dtypes and shapes that its schema asks for.

use crate::Declaration;
use crate::invocation::Given;
use opdock_core::{Function, Tensor, TensorRef};
use std::ops::Range;

/// The addresses of a tensor that is packed and has no byte offset.
#[inline(always)]
fn plain_memory(tensor: &TensorRef) -> Option<Range<usize>> {
    let len = tensor.packed_len().filter(|_| tensor.as_raw().byte_offset == 0)?;
    let start = tensor.as_raw().data.addr();
    Some(start..start.saturating_add(len.saturating_mul(tensor.dtype().size())))
}

/// A tensor on its way to a kernel.
pub(crate) struct Passed<'a> {
    /// The position of its input or output.
    pub(crate) at: usize,
    pub(crate) tensor: &'a TensorRef,
    /// Whether the kernels can take its layout, without a copy.
    pub(crate) fits: bool,
    is_written: bool,
    /// It has no element outside these addresses.
    bounds: Range<usize>,
}

impl<'a> Passed<'a> {
    #[inline(always)]
    pub(crate) fn new(
        op: &Declaration<Function>,
        at: usize,
        tensor: &'a TensorRef,
        is_written: bool,
    ) -> Self {
        let memory = plain_memory(tensor);
        let fits = fits_given(op, tensor, memory.is_some());
        Self { at, tensor, fits, is_written, bounds: memory.unwrap_or(0..usize::MAX) }
    }

    #[inline(always)]
    fn overlaps(&self, other: &Self) -> bool {
        self.at != other.at
            && self.bounds.start < other.bounds.end
            && other.bounds.start < self.bounds.end
            && self.tensor.overlaps(other.tensor)
    }
}

/// Whether an op's kernels can take a tensor's layout, without a copy.
pub(crate) fn fits(op: &Declaration<Function>, tensor: &TensorRef) -> bool {
    fits_given(op, tensor, plain_memory(tensor).is_some())
}

#[inline(always)]
fn fits_given(op: &Declaration<Function>, tensor: &TensorRef, is_plain: bool) -> bool {
    let element = usize::from(tensor.dtype().bits() / 8).clamp(1, 8);
    let misaligned = tensor.data_ptr().addr() & ((element - 1) | (op.alignment.unwrap_or(1) - 1));
    // Many kernels ignore the byte offset, so one that is not strided never sees any.
    (is_plain || op.strided)
        && (misaligned == 0 || !tensor.device().has_addresses() || tensor.is_empty())
}

/// Why a kernel may not write a tensor, which is what was `given`.
#[inline(always)]
pub(crate) fn why_not_writable(given: Given<'_>, passed: &Passed<'_>) -> Option<&'static str> {
    if given.value.downcast_ref().is_some_and(Tensor::is_read_only) {
        Some("it is read-only")
    } else if !given.writable {
        Some("it was not passed as `&mut`")
    } else if passed.bounds.end == usize::MAX && passed.tensor.overlaps_itself() {
        Some("its elements overlap each other")
    } else {
        None
    }
}

/// The positions of a tensor that is written, and of another that shares memory with it.
#[inline(always)]
pub(crate) fn find_overlap<'a>(
    passed: impl Iterator<Item = &'a Passed<'a>> + Clone,
) -> Option<(usize, usize)> {
    passed.clone().filter(|passed| passed.is_written).find_map(|written| {
        passed.clone().find(|other| written.overlaps(other)).map(|other| (written.at, other.at))
    })
}
