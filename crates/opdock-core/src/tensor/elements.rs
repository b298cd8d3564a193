//! Checked access to a tensor's elements in main memory.

use crate::error::no_memory::try_copy;
use crate::{DType, Element, Result, Tensor, TensorRef};
use std::ptr::NonNull;

impl TensorRef {
    #[inline]
    fn check_cpu(&self) -> Result<()> {
        ensure!(
            self.device().is_cpu(),
            ValueError,
            "expected a tensor on cpu, got one on {}",
            self.device()
        );
        self.check_memory()
    }

    #[inline]
    pub(super) fn check_contiguous(&self) -> Result<()> {
        ensure!(
            self.is_contiguous(),
            ValueError,
            "expected a contiguous tensor, got shape {:?} with strides {:?}",
            self.shape(),
            self.strides()
        );
        Ok(())
    }

    #[inline]
    fn check_dtype(&self, dtype: DType) -> Result<()> {
        ensure!(
            self.dtype() == dtype,
            TypeError,
            "expected a {dtype} tensor, got {}",
            self.dtype()
        );
        Ok(())
    }

    /// The first element's address, if the elements can be used as `T`.
    #[inline]
    pub(super) fn first<T: Element>(&self) -> Result<*mut T> {
        self.check_dtype(T::DTYPE)?;
        self.check_cpu()?;
        if self.is_empty() {
            return Ok(NonNull::dangling().as_ptr());
        }
        let first = self.data_ptr().cast::<T>();
        ensure!(
            first.is_aligned(),
            ValueError,
            "the tensor's data is not aligned to {} bytes",
            align_of::<T>()
        );
        self.check_bools()?;
        Ok(first)
    }

    #[inline(always)]
    pub(super) fn slice_ptr<T: Element>(&self) -> Result<*mut [T]> {
        let first = self.data_ptr().cast::<T>();
        if T::DTYPE != DType::BOOL
            && self.dtype() == T::DTYPE
            && self.device().is_cpu()
            && !self.0.data.is_null()
            && first.is_aligned()
            && let Some(len @ 1..0x100_0000_0000) = self.len_by_strides()
        {
            return Ok(std::ptr::slice_from_raw_parts_mut(first, len));
        }
        self.unusual_slice_ptr()
    }

    /// For bools, for a tensor that is empty, vast or has no strides, and for saying what is wrong.
    #[inline(never)]
    fn unusual_slice_ptr<T: Element>(&self) -> Result<*mut [T]> {
        let first = self.first()?;
        self.check_contiguous()?;
        Ok(std::ptr::slice_from_raw_parts_mut(first, self.len()))
    }

    pub(super) fn bytes_ptr(&self) -> Result<*mut [u8]> {
        self.check_cpu()?;
        self.check_contiguous()?;
        let first = NonNull::new(self.data_ptr().cast()).unwrap_or(NonNull::dangling());
        Ok(std::ptr::slice_from_raw_parts_mut(first.as_ptr(), self.byte_len()))
    }

    /// The elements. The tensor must be contiguous, on the CPU, and of `T`'s dtype.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        // SAFETY: the elements were checked, and nothing writes them while `self` is shared.
        Ok(unsafe { &*self.slice_ptr()? })
    }

    /// The bytes of a contiguous tensor on the CPU.
    pub fn as_bytes(&self) -> Result<&[u8]> {
        // SAFETY: as for `as_slice`.
        Ok(unsafe { &*self.bytes_ptr()? })
    }

    /// A copy of the elements in row-major order, whatever the strides.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.check_dtype(T::DTYPE)?;
        match self.as_slice() {
            Ok(elements) => try_copy(elements),
            Err(_) => try_copy(self.to_contiguous()?.as_slice()?),
        }
    }

    /// A contiguous, aligned and writable copy of a tensor on the CPU.
    pub fn to_contiguous(&self) -> Result<Tensor> {
        let copy = Tensor::zeros_of(self.dtype(), self.shape())?;
        // SAFETY: nobody else has the copy yet.
        unsafe { copy.copy_elements_from(self) }?;
        Ok(copy)
    }

    /// # Safety
    /// The caller may write the elements of `self`, and `source` does not overlap them.
    pub(super) unsafe fn copy_elements_from(&self, source: &TensorRef) -> Result<()> {
        source.check_dtype(self.dtype())?;
        ensure!(
            source.shape() == self.shape(),
            ValueError,
            "cannot copy shape {:?} into shape {:?}",
            source.shape(),
            self.shape()
        );
        source.check_cpu()?;
        self.check_cpu()?;
        source.check_bools()?;
        if let (Ok(target), Ok(bytes)) = (self.bytes_ptr(), source.as_bytes()) {
            // SAFETY: the caller's promise, and both have the same size.
            unsafe { target.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            return Ok(());
        }
        let whole_bytes = self.dtype().element_bits().is_multiple_of(8);
        ensure!(whole_bytes, ValueError, "cannot copy a strided {} tensor", self.dtype());
        let size = self.dtype().size();
        let address = |tensor: &Self, at: isize| {
            tensor.data_ptr().cast::<u8>().wrapping_offset(at * size.cast_signed())
        };
        for (to, from) in self.offsets().zip(source.offsets()) {
            // SAFETY: the caller's promise, and each offset is that of an element.
            unsafe { address(self, to).copy_from_nonoverlapping(address(source, from), size) };
        }
        Ok(())
    }
}
