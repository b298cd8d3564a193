//! Both forms of DLPack, in and out, without copying.

use super::owned::READ_ONLY;
use crate::object::nested::Nested;
use crate::{Result, Tensor, TensorRef};
use opdock_abi::*;

/// Calls a managed tensor's deleter when dropped.
struct Producer<M>(*mut M, Option<unsafe extern "C" fn(*mut M)>);

impl<M> Drop for Producer<M> {
    #[inline]
    fn drop(&mut self) {
        if let Some(deleter) = self.1 {
            // SAFETY: we own the managed tensor, and this runs once.
            unsafe { deleter(self.0) }
        }
    }
}

/// A managed tensor that we export, followed by what keeps its memory alive.
#[repr(C)]
struct Exported<M>(M, Nested);

unsafe extern "C" fn release<M>(managed: *mut M) {
    // SAFETY: this is the deleter of a boxed `Exported`, whose first field it is given.
    drop(unsafe { Box::from_raw(managed.cast::<Exported<M>>()) });
}

impl Tensor {
    /// Takes over a DLPack tensor. Fails if it is null, malformed or newer than 1.x, or if it pads
    /// elements of under a byte. It then still belongs to the caller.
    ///
    /// # Safety
    /// `managed` is valid and owned by the caller, any thread may call its deleter, and nothing
    /// else writes its elements while they are read through the result.
    #[inline]
    pub unsafe fn from_dlpack(managed: *mut DLManagedTensorVersioned) -> Result<Self> {
        ensure!(!managed.is_null(), ValueError, "the DLPack tensor is null");
        // SAFETY: the version comes first in every version of the struct.
        let DLPackVersion { major, minor } = unsafe { (*managed).version };
        ensure!(
            major <= DLPACK_VERSION.major,
            ValueError,
            "DLPack {major}.{minor} is newer than the 1.x that is supported"
        );
        // SAFETY: `managed` is a valid 1.x tensor, and nothing writes its elements while read.
        let (layout, flags, deleter) = unsafe {
            (TensorRef::borrow_raw(&(*managed).dl_tensor)?, (*managed).flags, (*managed).deleter)
        };
        layout.check_placement()?;
        // No kernel is told of the flag, so each would read such elements as packed.
        ensure!(
            flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED == 0
                || layout.dtype().element_bits().is_multiple_of(8),
            BufferError,
            "the {} tensor pads each element to whole bytes: pack it, or view it as uint8",
            layout.dtype()
        );
        Ok(Self::adopt_in_place(layout, flags as u32 & READ_ONLY, Producer(managed, deleter)))
    }

    /// Like [`Tensor::from_dlpack`], for the form without a version. Fails if it is malformed.
    ///
    /// # Safety
    /// `managed` is valid and owned by the caller, any thread may call its deleter, and nothing
    /// else writes its elements while they are read through the result.
    #[inline]
    pub unsafe fn from_legacy_dlpack(managed: *mut DLManagedTensor) -> Result<Self> {
        ensure!(!managed.is_null(), ValueError, "the DLPack tensor is null");
        // SAFETY: `managed` is valid, and nothing writes its elements while they are read.
        let (layout, deleter) =
            unsafe { (TensorRef::borrow_raw(&(*managed).dl_tensor)?, (*managed).deleter) };
        layout.check_placement()?;
        Ok(Self::adopt_in_place(layout, 0, Producer(managed, deleter)))
    }

    /// Hands the tensor to a DLPack consumer, who must call its deleter.
    pub fn into_dlpack(self) -> *mut DLManagedTensorVersioned {
        let managed = DLManagedTensorVersioned {
            version: DLPACK_VERSION,
            manager_ctx: self.as_object().as_raw().cast(),
            deleter: Some(release),
            flags: (self.marks() & READ_ONLY).into(),
            dl_tensor: *self.as_raw(),
        };
        Box::into_raw(Box::new(Exported(managed, Nested(Some(self.into()))))).cast()
    }

    /// Like [`Tensor::into_dlpack`], for the form without a version. Fails with a `BufferError` if
    /// the tensor is read-only, which that form cannot say.
    pub fn into_legacy_dlpack(self) -> Result<*mut DLManagedTensor> {
        ensure!(!self.is_read_only(), BufferError, "a read-only tensor needs DLPack 1.0 or later");
        let manager_ctx = self.as_object().as_raw().cast();
        let managed =
            DLManagedTensor { dl_tensor: *self.as_raw(), manager_ctx, deleter: Some(release) };
        Ok(Box::into_raw(Box::new(Exported(managed, Nested(Some(self.into()))))).cast())
    }
}
