//! `narrow`, `split` and `reshape`: other layouts over a tensor's own elements.
//!
//! All take `self`. A mutable view dereferences to a shared one of the same lifetime, so a part
//! made from `&self` could be read while the whole is written.

use super::axes::{PerAxis, merged};
use super::layout::{TensorRef, check_len, row_major_reversed};
use crate::{Result, Tensor, TensorView, TensorViewMut};
use opdock_abi::DLTensor;
use std::ops::{Bound, Range, RangeBounds};

/// A layout over some of a tensor's elements. It repeats an element only where the tensor does.
pub(super) struct Part {
    shape: PerAxis<usize>,
    strides: PerAxis<isize>,
    /// The bytes from the tensor's first element to the part's.
    offset: isize,
}

impl Part {
    /// The part as a tensor over the memory of `whole`. Its shape and strides point into `self`.
    pub(super) fn within(&self, whole: &TensorRef) -> TensorRef {
        let (data, byte_offset) = match whole.device().has_addresses() {
            true => (whole.data_ptr().wrapping_byte_offset(self.offset), 0),
            false => (whole.0.data, whole.0.byte_offset.wrapping_add_signed(self.offset as i64)),
        };
        TensorRef(DLTensor {
            data,
            byte_offset,
            ndim: self.shape.len() as i32,
            shape: self.shape.as_ptr().cast_mut().cast(),
            strides: self.strides.as_ptr().cast_mut().cast(),
            ..whole.0
        })
    }
}

impl TensorRef {
    fn extent(&self, axis: usize) -> Result<usize> {
        let extent = self.shape().get(axis).copied();
        extent.ok_or_else(|| error!(ValueError, "there is no axis {axis} in {self:?}"))
    }

    /// The positions `range` of `axis`. The caller has checked both.
    fn cut(&self, axis: usize, range: Range<usize>) -> Part {
        let mut shape = PerAxis::from_slice(self.shape());
        let mut strides: PerAxis<isize> = self.axes().map(|axis| axis.stride).collect();
        strides.reverse();
        shape[axis] = range.len();
        let skipped = if shape.contains(&0) { 0 } else { range.start.cast_signed() };
        let bits = self.dtype().element_bits() as i128;
        let offset = (strides[axis].wrapping_mul(skipped) as i128 * bits / 8) as isize;
        Part { shape, strides, offset }
    }

    /// Fails unless [`TensorRef::cut`] gives a part whose bytes hold no other element.
    fn check_cut(&self, axis: usize, range: &Range<usize>) -> Result<()> {
        self.check_memory()?;
        let (bits, extent) = (self.dtype().element_bits(), self.shape()[axis]);
        if bits.is_multiple_of(8) || self.is_empty() || [0, extent].contains(&range.len()) {
            return Ok(());
        }
        let (outer, inner) = (&self.shape()[..axis], &self.shape()[axis + 1..]);
        let step: usize = inner.iter().product();
        let is_between_bytes = |at: usize| at == extent || (at * step % 8 * bits).is_multiple_of(8);
        ensure!(
            self.is_contiguous()
                && outer.iter().all(|extent| *extent == 1)
                && is_between_bytes(range.start)
                && is_between_bytes(range.end),
            ValueError,
            "cannot take {range:?} of axis {axis} of {self:?}: elements share bytes, so a part must be one run of whole bytes"
        );
        Ok(())
    }

    fn narrowed(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Part> {
        let extent = self.extent(axis)?;
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => extent,
        };
        ensure!(
            start <= end && end <= extent,
            ValueError,
            "cannot take {start}..{end} of axis {axis} of {self:?}, which runs over 0..{extent}"
        );
        self.check_cut(axis, &(start..end))?;
        Ok(self.cut(axis, start..end))
    }

    /// Cuts `axis` into consecutive parts of these sizes, which share no index.
    fn divided<const N: usize>(&self, axis: usize, sizes: [usize; N]) -> Result<[Part; N]> {
        let extent = self.extent(axis)?;
        ensure!(
            sizes.iter().try_fold(0_usize, |sum, size| sum.checked_add(*size)) == Some(extent),
            ValueError,
            "cannot split axis {axis} of {self:?} into {sizes:?}: the sizes must add up to {extent}"
        );
        let mut end = 0;
        let ranges = sizes.map(|size| {
            end += size;
            end - size..end
        });
        ranges.iter().try_for_each(|range| self.check_cut(axis, range))?;
        Ok(ranges.map(|range| self.cut(axis, range)))
    }

    fn reshaped(&self, shape: &[usize]) -> Result<Part> {
        self.check_memory()?;
        check_len(shape, self.dtype(), self.len())?;
        let mut strides = match self.is_contiguous() {
            true => row_major_reversed(shape).collect(),
            false => self.reversed_strides_for(shape).ok_or_else(|| {
                error!(
                    ValueError,
                    "cannot view shape {:?} with strides {:?} as {shape:?}: reshape `to_contiguous()` of it",
                    self.shape(),
                    self.strides()
                )
            })?,
        };
        strides.reverse();
        Ok(Part { shape: shape.into(), strides, offset: 0 })
    }

    /// The strides, innermost first, that view the same elements as `shape`. There are none unless
    /// each of its axes lies within one evenly spaced run of elements.
    fn reversed_strides_for(&self, shape: &[usize]) -> Option<PerAxis<isize>> {
        let (mut runs, mut left, mut stride) = (merged(self.axes()).into_iter(), 1_usize, 1_isize);
        let strides = shape.iter().rev().map(|&extent| {
            if left == 1 && extent != 1 {
                (left, stride) = runs.next().map(|run| (run.len, run.stride))?;
            }
            left = left.is_multiple_of(extent).then(|| left / extent)?;
            let next = stride.wrapping_mul(extent.cast_signed());
            Some(std::mem::replace(&mut stride, next))
        });
        strides.collect()
    }
}

macro_rules! parts {
    ($([$($generics:tt)*] $type:ty, $promise:literal;)*) => {$(
        impl<$($generics)*> $type {
            /// The positions `range` of `axis`, without copying. Fails with a `ValueError` if
            /// either is out of bounds, or if the part would share a byte with other elements.
            #[doc = $promise]
            pub fn narrow(self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
                let part = self.narrowed(axis, range)?;
                // SAFETY: the part was made from `self`, and is the only one.
                let [part] = unsafe { self.into_parts([part]) };
                Ok(part)
            }

            /// Consecutive parts of `axis`, without copying. Fails if there is no such axis, if the
            /// sizes do not add up to its extent, or if parts would share a byte.
            #[doc = $promise]
            pub fn split<const N: usize>(self, axis: usize, sizes: [usize; N]) -> Result<[Self; N]> {
                let parts = self.divided(axis, sizes)?;
                // SAFETY: the parts were made from `self`, and their ranges are disjoint.
                Ok(unsafe { self.into_parts(parts) })
            }

            /// The same elements in the same order, with another shape. It never copies. Fails with
            /// a `ValueError` if the number of elements differs, or if no strides can express that.
            #[doc = $promise]
            pub fn reshape(self, shape: &[usize]) -> Result<Self> {
                let part = self.reshaped(shape)?;
                // SAFETY: the part was made from `self`, and is the only one.
                let [part] = unsafe { self.into_parts([part]) };
                Ok(part)
            }
        }
    )*};
}

parts! {
    [] Tensor, "The result can be written if this tensor could.";
    [T] TensorView<'_, T>, "To keep this view, call [`TensorView::view`] first.";
    [T] TensorViewMut<'_, T>, "To keep this view, call [`TensorViewMut::reborrow`] first.";
}
