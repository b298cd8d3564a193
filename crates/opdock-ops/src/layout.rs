//! Whether a kernel can take a tensor's strides and address as they are.

use crate::rules::TensorRule;
use crate::schema::Layout;
use opdock_core::abi::DLTensor;
use opdock_core::{Result, TensorRef};

/// The shape and the strides, if the description has both. Nothing else of it has been checked.
#[inline(always)]
fn axes(tensor: &TensorRef) -> Option<(&[usize], &[usize])> {
    let raw = tensor.as_raw();
    let count = usize::try_from(raw.ndim).ok()?;
    // SAFETY: each of a tensor's arrays has `ndim` numbers unless it is null, and none changes.
    let slice = |first: *mut i64| unsafe { std::slice::from_raw_parts(first.cast(), count) };
    (!raw.shape.is_null() && !raw.strides.is_null()).then(|| (slice(raw.shape), slice(raw.strides)))
}

/// The bytes of a tensor that is packed and not empty. Fails if its shape is malformed.
#[inline(always)]
pub(crate) fn packed_bytes(tensor: &TensorRef) -> Result<Option<usize>> {
    let usual_len = axes(tensor).and_then(|(shape, strides)| {
        shape.iter().zip(strides).rev().try_fold(1_usize, |len, (&size, &stride)| {
            if stride == len || size == 1 { len.checked_mul(size) } else { None }
        })
    });
    match usual_len {
        // An element has under 2^21 bytes, so this cannot overflow.
        Some(len @ 1..0x100_0000_0000) => Ok(Some(len * tensor.dtype().size())),
        _ => unusual_packed_bytes(tensor),
    }
}

#[inline(never)]
fn unusual_packed_bytes(tensor: &TensorRef) -> Result<Option<usize>> {
    // SAFETY: a `TensorRef`'s pointers are valid while it is borrowed, and no element is read.
    unsafe { TensorRef::borrow_raw(tensor.as_raw()) }?;
    Ok(Some(tensor.byte_len()).filter(|bytes| *bytes > 0 && tensor.is_contiguous()))
}

/// All of a tensor's description but the address, in the form that is quickest to compare.
pub(crate) struct Fingerprint {
    header: [u64; 2],
    /// The size and the stride of each axis.
    axes: Vec<(usize, usize)>,
}

impl Fingerprint {
    pub(crate) fn of(tensor: &TensorRef) -> Option<Self> {
        let (shape, strides) = axes(tensor)?;
        let axes = shape.iter().copied().zip(strides.iter().copied()).collect();
        Some(Self { header: Self::header(tensor.as_raw()), axes })
    }

    #[inline(always)]
    fn header(DLTensor { device, ndim, dtype, .. }: &DLTensor) -> [u64; 2] {
        let pair = |low: i32, high: u32| u64::from(low as u32) | u64::from(high) << 32;
        let dtype =
            u32::from(dtype.code) | u32::from(dtype.bits) << 8 | u32::from(dtype.lanes) << 16;
        [pair(device.device_type, device.device_id as u32), pair(*ndim, dtype)]
    }

    #[inline(always)]
    pub(crate) fn matches(&self, tensor: &TensorRef) -> bool {
        let is_same = |(shape, strides): (&[usize], &[usize])| {
            self.axes.iter().zip(shape.iter().zip(strides)).all(|(it, (a, b))| *it == (*a, *b))
        };
        Self::header(tensor.as_raw()) == self.header && axes(tensor).is_some_and(is_same)
    }
}

/// Whether two descriptions are the same, but for the address and for strides that no index uses,
/// such as that of an axis of size one.
pub(crate) fn is_equivalent(tensor: &TensorRef, planned: &TensorRef) -> bool {
    let form = |it: &TensorRef| (it.dtype(), it.device());
    let has_same_steps = || {
        let (ours, theirs) = (tensor.strides(), planned.strides());
        (0..ours.len()).all(|axis| planned.shape()[axis] == 1 || ours[axis] == theirs[axis])
    };
    form(tensor) == form(planned)
        && tensor.shape() == planned.shape()
        && (tensor.is_contiguous() && planned.is_contiguous() || has_same_steps())
}

impl TensorRule {
    /// The bits that must be zero in a tensor's address.
    #[inline(always)]
    pub(crate) fn alignment_mask(&self, tensor: &TensorRef) -> usize {
        let element = (tensor.dtype().bits() / 8).saturating_sub(1).min(7);
        usize::from(element) | (self.alignment - 1)
    }

    /// Why the kernels cannot take a tensor where it is, if they cannot.
    pub(crate) fn why_copied(&self, tensor: &TensorRef) -> Option<&'static str> {
        let has_addresses = tensor.device().has_addresses();
        if self.layout == Layout::Packed && !tensor.is_contiguous() {
            Some("it is not contiguous")
        } else if self.layout == Layout::Rows && !has_rows(tensor) {
            Some("its last axis is not contiguous")
        } else if tensor.is_empty() {
            None
        } else if has_addresses && tensor.data_ptr().addr() & self.alignment_mask(tensor) != 0 {
            Some("it is not aligned as the kernel needs")
        } else if !has_addresses && self.minds_offset(tensor) {
            Some("it does not start at the start of its buffer")
        } else {
            None
        }
    }

    /// Whether the tensor has a byte offset that the kernel may not get. Many kernels ignore the
    /// offset, so only those that take any strides get one.
    pub(crate) fn minds_offset(&self, tensor: &TensorRef) -> bool {
        self.layout != Layout::Strided && tensor.as_raw().byte_offset != 0
    }
}

fn has_rows(tensor: &TensorRef) -> bool {
    tensor.is_contiguous()
        || tensor.shape().last() == Some(&1)
        || tensor.strides().last() == Some(&1)
}

/// The description with its byte offset moved into its address, on a device that has addresses.
pub(crate) fn without_offset(tensor: &TensorRef) -> DLTensor {
    match tensor.device().has_addresses() {
        true => DLTensor { data: tensor.data_ptr(), byte_offset: 0, ..*tensor.as_raw() },
        false => *tensor.as_raw(),
    }
}
