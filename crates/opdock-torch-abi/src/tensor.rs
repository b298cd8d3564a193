//! PyTorch's tensors.

use crate::{Handle, Torch, ask};
use opdock_core::{DType, Device, Result, ensure};
use smallvec::{SmallVec, smallvec};
use std::ffi::c_void;
use std::slice::from_raw_parts;

/// Where a tensor's elements are.
#[allow(missing_docs, reason = "they are those of any tensor")]
pub struct Elements<'a> {
    pub data: *mut c_void,
    pub shape: &'a [usize],
    pub strides: &'a [isize],
    pub dtype: DType,
    pub device: Device,
}

/// One reference to a tensor.
pub struct TorchTensor {
    torch: &'static Torch,
    handle: Handle,
}

// SAFETY: PyTorch counts references atomically, and any thread may drop one.
unsafe impl Send for TorchTensor {}

impl Drop for TorchTensor {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `self` owns the handle, which is not used again.
        unsafe { (self.torch.functions.aoti_torch_delete_tensor_object)(self.handle) };
    }
}

impl TorchTensor {
    /// Takes over a handle.
    ///
    /// # Safety
    /// The handle is a tensor's, and is the caller's to give.
    #[inline]
    pub unsafe fn adopt(torch: &'static Torch, handle: Handle) -> Self {
        Self { torch, handle }
    }

    /// The handle, as it is put on a stack.
    #[inline]
    pub fn into_raw(self) -> u64 {
        std::mem::ManuallyDrop::new(self).handle as u64
    }

    /// A packed tensor from PyTorch's allocator. Its elements are not set.
    #[inline]
    pub fn empty(
        torch: &'static Torch,
        dtype: DType,
        shape: &[usize],
        device: Device,
    ) -> Result<Self> {
        let (number, (kind, index)) = (torch.number_of(dtype)?, torch.numbers_of(device)?);
        let mut strides: SmallVec<[isize; 8]> = smallvec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].wrapping_mul(shape[axis].max(1).cast_signed());
        }
        let (rank, sizes, strides) = (shape.len() as i64, shape.as_ptr(), strides.as_ptr());
        // SAFETY: there is a size and a stride for each axis.
        let made = unsafe {
            ask!(torch, aoti_torch_empty_strided(rank, sizes, strides, number, kind, index))
        };
        let out_of_memory = |cause| {
            opdock_core::error!(MemoryError, "PyTorch cannot allocate {dtype}{shape:?} on {device}")
                .caused_by(cause)
        };
        Ok(Self { torch, handle: made.map_err(out_of_memory)? })
    }

    /// The first element's address. With `is_written`, a copy-on-write tensor is copied first.
    #[inline]
    pub fn data(&self, is_written: bool) -> Result<*mut c_void> {
        // SAFETY: `self` owns a live tensor's handle.
        unsafe {
            match is_written {
                true => ask!(self.torch, torch_get_mutable_data_ptr(self.handle)),
                false => ask!(self.torch, torch_get_const_data_ptr(self.handle)),
            }
        }
    }

    /// Its layout and data, or `None` if it is undefined, as Python's `None` is in PyTorch.
    #[inline(always)]
    pub fn elements(&self, is_written: bool) -> Result<Option<Elements<'_>>> {
        let Self { torch, handle } = *self;
        // SAFETY: the handle is a tensor's, which has a size and a stride for each axis if it is strided.
        unsafe {
            if !ask!(torch, aoti_torch_is_defined(handle))? {
                return Ok(None);
            }
            let is_dense = ask!(torch, aoti_torch_get_layout(handle))? == torch.strided;
            ensure!(is_dense, TypeError, "it is sparse or nested: pass a dense tensor");
            let dtype = torch.dtype_of(ask!(torch, aoti_torch_get_dtype(handle))?)?;
            let kind = ask!(torch, aoti_torch_get_device_type(handle))?;
            let device =
                torch.device_of(kind, ask!(torch, aoti_torch_get_device_index(handle))?)?;
            let (shape, strides): (&[usize], &[isize]) =
                match ask!(torch, aoti_torch_get_dim(handle))? as usize {
                    0 => (&[], &[]),
                    rank => (
                        from_raw_parts(ask!(torch, aoti_torch_get_sizes(handle))?, rank),
                        from_raw_parts(ask!(torch, aoti_torch_get_strides(handle))?, rank),
                    ),
                };
            if !shape.contains(&0) {
                let reach =
                    |(size, stride): (&usize, &isize)| (*size as i128 - 1) * *stride as i128;
                let first = i128::from(ask!(torch, aoti_torch_get_storage_offset(handle))?);
                let last = first + shape.iter().zip(strides).map(reach).sum::<i128>();
                let bytes = i128::from(ask!(torch, aoti_torch_get_storage_size(handle))?);
                let fits = (last + 1).saturating_mul(dtype.size() as i128) <= bytes;
                ensure!(fits, BufferError, "its storage has been shrunk to {bytes} bytes");
            }
            Ok(Some(Elements { data: self.data(is_written)?, shape, strides, dtype, device }))
        }
    }
}
