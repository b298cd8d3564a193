//! Checked access to a tensor's elements in main memory.

use super::copy::copy_strided;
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

    /// The slow path: bools, a tensor that is empty, huge or has no strides, and every error.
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

    /// The elements. Fails unless the tensor is contiguous, on the CPU, and holds aligned, valid
    /// elements of `T`'s dtype.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        // SAFETY: the elements were checked, and nothing writes them while `self` is shared.
        Ok(unsafe { &*self.slice_ptr()? })
    }

    /// The tensor's bytes. Fails unless it is contiguous and on the CPU.
    pub fn as_bytes(&self) -> Result<&[u8]> {
        // SAFETY: the bytes are packed on the CPU, and nothing writes them while `self` is shared.
        Ok(unsafe { &*self.bytes_ptr()? })
    }

    /// A copy of the elements in row-major order, whatever the strides. Fails with a `TypeError` if
    /// the dtype is not `T`'s, or as [`TensorRef::to_contiguous`] does.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.check_dtype(T::DTYPE)?;
        match self.as_slice() {
            Ok(elements) => try_copy(elements),
            Err(_) => try_copy(self.to_contiguous()?.as_slice()?),
        }
    }

    /// A contiguous, aligned and writable copy. Fails if the tensor is not on the CPU, holds
    /// invalid bools, or is strided with elements that share bytes, or if memory runs out.
    pub fn to_contiguous(&self) -> Result<Tensor> {
        self.check_cpu()?;
        self.check_bools()?;
        // SAFETY: the copy is dropped unless all its elements are written, and nobody else has it.
        unsafe {
            let copy = Tensor::uninitialised(self.dtype(), self.shape())?;
            copy.copy_bits_from(self)?;
            Ok(copy)
        }
    }

    /// Fails unless both are in main memory, with one dtype and one shape.
    pub(super) fn check_like(&self, source: &TensorRef) -> Result<()> {
        source.check_dtype(self.dtype())?;
        ensure!(
            source.shape() == self.shape(),
            ValueError,
            "cannot copy shape {:?} into shape {:?}",
            source.shape(),
            self.shape()
        );
        source.check_cpu()?;
        self.check_cpu()
    }

    /// Copies the elements of `source`, without asking whether its bools are valid.
    ///
    /// # Safety
    /// The caller may write the elements of `self`, and `source` does not overlap them.
    #[doc(hidden)]
    pub unsafe fn copy_bits_from(&self, source: &TensorRef) -> Result<()> {
        self.check_like(source)?;
        let (to, from, bytes) = (self.data_ptr(), source.data_ptr(), self.byte_len());
        if bytes == 0 {
            return Ok(());
        } else if self.is_contiguous() && source.is_contiguous() {
            // SAFETY: both are packed into this many bytes, and the caller rules out an overlap.
            unsafe { to.cast::<u8>().copy_from_nonoverlapping(from.cast(), bytes) };
            return Ok(());
        }
        let whole_bytes = self.dtype().element_bits().is_multiple_of(8);
        ensure!(whole_bytes, ValueError, "cannot copy a strided {} tensor", self.dtype());
        // SAFETY: both are non-empty, on the CPU, and alike in shape and in a dtype of whole bytes.
        // The caller may write `self`, and rules out an overlap.
        unsafe { copy_strided(self, source) };
        Ok(())
    }
}
