//! Where a tensor's elements are.

use crate::{DType, Device, Result};
use opdock_abi::*;
use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

/// What every kind of tensor dereferences to, as strings do to `str`.
#[repr(transparent)]
pub struct TensorRef(pub(super) DLTensor);

// SAFETY: a shared `TensorRef` allows only reading, and its memory belongs to no thread.
unsafe impl Send for TensorRef {}
// SAFETY: no method of a shared `TensorRef` changes the description or the elements.
unsafe impl Sync for TensorRef {}

/// The number of elements in `shape`, if it and its size in bytes can be represented.
#[inline(always)]
fn checked_len(shape: &[usize], dtype: DType) -> Result<usize> {
    // Counting a zero extent as one also checks that every row-major stride is in range.
    let extent = shape.iter().try_fold(1_usize, |product, &dim| product.checked_mul(dim.max(1)));
    // An element has fewer than 2^32 bytes, so most shapes need no closer look.
    match extent
        .filter(|&n| n < 1 << 31 || isize::try_from(n).is_ok() && dtype.bytes_for(n).is_some())
    {
        Some(len) if i32::try_from(shape.len()).is_ok() => {
            Ok(if shape.contains(&0) { 0 } else { len })
        }
        _ => Err(bad_shape(shape, dtype)),
    }
}

/// Fails unless `shape` has `given` elements.
pub(super) fn check_len(shape: &[usize], dtype: DType, given: usize) -> Result<()> {
    let wanted = checked_len(shape, dtype)?;
    ensure!(
        wanted == given,
        ValueError,
        "the shape {shape:?} needs {wanted} elements, but there are {given}"
    );
    Ok(())
}

#[cold]
fn bad_shape(shape: &[usize], dtype: DType) -> crate::Error {
    let signed: Vec<isize> = shape.iter().map(|dim| dim.cast_signed()).collect();
    if signed.iter().any(|dim| *dim < 0) {
        error!(ValueError, "the shape {signed:?} has a negative extent")
    } else {
        error!(ValueError, "a {dtype} tensor of shape {shape:?} is too large to address")
    }
}

/// The strides of `shape` in row-major order, from the last axis to the first.
#[inline]
pub(super) fn row_major_reversed(shape: &[usize]) -> impl Iterator<Item = isize> {
    shape.iter().rev().scan(1_isize, |next, &dim| {
        Some(std::mem::replace(next, next.wrapping_mul(dim.max(1).cast_signed())))
    })
}

/// A description whose shape and strides point into the slices given.
pub(super) fn describe(
    data: *mut c_void,
    shape: &[usize],
    strides: Option<&[isize]>,
    dtype: DType,
    device: Device,
) -> Result<DLTensor> {
    checked_len(shape, dtype)?;
    if let Some(strides) = strides {
        ensure!(
            strides.len() == shape.len(),
            ValueError,
            "the strides {strides:?} do not fit the shape {shape:?}"
        );
    }
    Ok(DLTensor {
        data,
        device: device.into(),
        ndim: shape.len() as i32,
        dtype: dtype.into(),
        shape: shape.as_ptr().cast_mut().cast(),
        strides: strides.map_or(std::ptr::null_mut(), |strides| strides.as_ptr().cast_mut().cast()),
        byte_offset: 0,
    })
}

impl TensorRef {
    /// Borrows a description from C. Fails with a `ValueError` if its shape is null, negative or
    /// too large to address.
    ///
    /// # Safety
    /// The pointers in `raw` are valid, and nothing writes its elements while they are read.
    #[inline(always)]
    pub unsafe fn borrow_raw(raw: &DLTensor) -> Result<&Self> {
        ensure!(raw.ndim >= 0, ValueError, "a tensor's shape has a negative length, {}", raw.ndim);
        ensure!(raw.ndim == 0 || !raw.shape.is_null(), ValueError, "a tensor's shape is null");
        // SAFETY: `TensorRef` is transparent over `DLTensor`, and the pointers in `raw` are valid.
        let tensor: &Self = unsafe { &*std::ptr::from_ref(raw).cast() };
        checked_len(tensor.shape(), tensor.dtype())?;
        Ok(tensor)
    }

    /// The C form.
    #[inline]
    pub fn as_raw(&self) -> &DLTensor {
        &self.0
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.0.dtype.into()
    }

    /// Where the elements are.
    #[inline]
    pub fn device(&self) -> Device {
        self.0.device.into()
    }

    /// The extent of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        // SAFETY: there are `ndim` extents, and `usize` has the layout of `i64`.
        unsafe { slice_or_empty(self.0.shape.cast(), self.0.ndim as usize) }
    }

    /// The shape as an array: `let [tokens, heads, width] = q.dims()?`. Fails with a `ValueError`
    /// unless there are `N` axes.
    #[inline]
    pub fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        let dims = self.shape().try_into();
        dims.map_err(|_| error!(ValueError, "expected a tensor of rank {N}, got {self:?}"))
    }

    #[inline]
    pub(super) fn given_strides(&self) -> Option<&[isize]> {
        // SAFETY: there are `ndim` strides if there are any, and `isize` has the layout of `i64`.
        (!self.0.strides.is_null())
            .then(|| unsafe { slice_or_empty(self.0.strides.cast(), self.0.ndim as usize) })
    }

    /// How many elements one step along each axis skips.
    pub fn strides(&self) -> Cow<'_, [isize]> {
        self.given_strides().map_or_else(
            || {
                let mut strides: Vec<isize> = row_major_reversed(self.shape()).collect();
                strides.reverse();
                strides.into()
            },
            Cow::Borrowed,
        )
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape().iter().fold(1, |len, dim| len.wrapping_mul(*dim))
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    /// The bytes that the elements take when packed.
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.dtype().bytes_for(self.len()).unwrap_or(0)
    }

    /// The address of the first element, on a device that has addresses.
    #[inline]
    pub fn data_ptr(&self) -> *mut c_void {
        self.0.data.wrapping_byte_add(self.0.byte_offset as usize)
    }

    /// Whether the elements are packed in row-major order.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.packed_len().is_some()
    }

    /// The number of elements, if they are packed in row-major order.
    #[doc(hidden)]
    #[inline]
    pub fn packed_len(&self) -> Option<usize> {
        let needs_no_strides = || self.given_strides().is_none() || self.is_empty();
        self.len_by_strides().or_else(|| needs_no_strides().then(|| self.len()))
    }

    /// The usual case of `packed_len`: it has strides, and they are those of row-major order.
    #[inline(always)]
    pub(super) fn len_by_strides(&self) -> Option<usize> {
        let mut len = 1_usize;
        for (&dim, &stride) in self.shape().iter().zip(self.given_strides()?).rev() {
            if stride != len.cast_signed() && dim != 1 {
                return None;
            }
            len = len.wrapping_mul(dim);
        }
        Some(len)
    }

    /// The bytes from the lowest element to the end of the highest, counted from `data`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn span(&self) -> Range<isize> {
        match self.len_by_strides() {
            // Nothing here can overflow, as an element has under 2^24 bits.
            Some(len @ ..0x40_0000_0000) if self.0.byte_offset == 0 => {
                0..(len * self.dtype().element_bits()).div_ceil(8).cast_signed()
            }
            _ => self.general_span(),
        }
    }

    #[inline(never)]
    fn general_span(&self) -> Range<isize> {
        let (mut low, mut high) = (0_isize, 0_isize);
        match self.given_strides() {
            _ if self.is_empty() => return 0..0,
            None => high = self.len().cast_signed() - 1,
            Some(strides) => {
                for (&dim, &stride) in self.shape().iter().zip(strides) {
                    let reach = stride.saturating_mul(dim.cast_signed() - 1);
                    (low, high) =
                        (low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0)));
                }
            }
        }
        let (bits, offset) =
            (self.dtype().element_bits().cast_signed(), self.0.byte_offset as isize);
        let end = high.saturating_add(1).saturating_mul(bits).saturating_add(7) >> 3;
        offset.saturating_add(low.saturating_mul(bits) >> 3)..offset.saturating_add(end)
    }
}

impl fmt::Debug for TensorRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} on {}", self.dtype(), self.shape(), self.device())
    }
}
