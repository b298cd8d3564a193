//! A typed view as rows: slices along its last axis.

use super::axes::{offset_at, offsets};
use crate::{Element, Error, Result, TensorView, TensorViewMut};
use std::ptr::{NonNull, slice_from_raw_parts_mut};

impl<T: Element> TensorView<'_, T> {
    /// The length of a row, if rows are contiguous.
    #[inline]
    fn width(&self) -> Result<usize> {
        let Some(last) = self.axes().next() else { return Ok(1) };
        ensure!(
            last.stride == 1 || last.len == 1 || self.is_empty(),
            ValueError,
            "expected a tensor whose last axis is contiguous, got shape {:?} with strides {:?}",
            self.shape(),
            self.strides()
        );
        Ok(last.len)
    }

    #[inline]
    fn row_at(&self, offset: isize, width: usize) -> *mut [T] {
        // An empty tensor's data may be null or misaligned.
        let first = match width {
            0 => NonNull::dangling().as_ptr(),
            _ => self.data_ptr().cast::<T>().wrapping_offset(offset),
        };
        slice_from_raw_parts_mut(first, width)
    }

    #[inline]
    fn row_ptrs(&self) -> Result<impl ExactSizeIterator<Item = *mut [T]> + Send> {
        let width = self.width()?;
        Ok(offsets(self.axes().skip(1)).map(move |offset| self.row_at(offset, width)))
    }

    #[inline]
    fn row_ptr(&self, index: usize) -> Result<*mut [T]> {
        let width = self.width()?;
        let offset = offset_at(self.axes().skip(1), index).ok_or_else(|| self.no_row(index))?;
        Ok(self.row_at(offset, width))
    }

    #[cold]
    fn no_row(&self, index: usize) -> Error {
        let count: usize = self.shape().iter().rev().skip(1).product();
        error!(IndexError, "there is no row {index} in {self:?}, which has {count}")
    }

    /// The slices along the last axis, in row-major order. Fails unless that axis is contiguous.
    /// The others may have any strides. A tensor of no axes has one row of one element.
    #[inline]
    pub fn rows(&self) -> Result<impl ExactSizeIterator<Item = &[T]> + Send> {
        // SAFETY: a typed view's elements are valid, and nothing writes them while it is shared.
        Ok(self.row_ptrs()?.map(|row| unsafe { &*row }))
    }

    /// Item number `index` of [`TensorView::rows`]. Fails as that does, or with an `IndexError` if
    /// there is no such row.
    #[inline]
    pub fn row(&self, index: usize) -> Result<&[T]> {
        // SAFETY: a typed view's elements are valid, and nothing writes them while it is shared.
        Ok(unsafe { &*self.row_ptr(index)? })
    }
}

impl<T: Element> TensorViewMut<'_, T> {
    /// Like [`TensorView::rows`], for writing. Fails unless the last axis is contiguous.
    #[inline]
    pub fn rows_mut(&mut self) -> Result<impl ExactSizeIterator<Item = &mut [T]> + Send> {
        // SAFETY: this view is exclusive, and no element of it is in two rows.
        Ok(self.row_ptrs()?.map(|row| unsafe { &mut *row }))
    }

    /// Like [`TensorView::row`], for writing. It fails likewise.
    #[inline]
    pub fn row_mut(&mut self, index: usize) -> Result<&mut [T]> {
        // SAFETY: a typed view's elements are valid, and this one is exclusive.
        Ok(unsafe { &mut *self.row_ptr(index)? })
    }
}
