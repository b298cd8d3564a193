use super::{c_functions, required, returning, shared};
use opdock_abi::*;
use opdock_core::{Object, Result, Tensor, TensorRef, ensure};

/// Checked before the tensor is taken over, so that a refused one stays its producer's.
///
/// # Safety
/// The pointers in `raw` are valid.
#[inline(always)]
unsafe fn check(raw: &DLTensor, alignment: i32, contiguous: i32) -> Result<()> {
    if alignment <= 1 && contiguous == 0 {
        return Ok(());
    }
    // SAFETY: the caller keeps the shape and strides of `raw` valid, and no element is read.
    let tensor = unsafe { TensorRef::borrow_raw(raw) }?;
    let address = if tensor.device().has_addresses() {
        tensor.data_ptr().addr()
    } else {
        raw.byte_offset as usize
    };
    let aligned = address.is_multiple_of(alignment.max(1) as usize);
    ensure!(aligned, RuntimeError, "the tensor's data is not aligned to {alignment} bytes");
    ensure!(
        contiguous == 0 || tensor.is_contiguous(),
        RuntimeError,
        "the tensor is not contiguous"
    );
    Ok(())
}

#[inline]
pub(super) fn handle(tensor: Tensor) -> TVMFFIObjectHandle {
    Object::from(tensor).into_raw()
}

c_functions! {
    fn TVMFFITensorFromDLPack(
        from: *mut DLManagedTensor,
        alignment: i32,
        contiguous: i32,
        out: *mut TVMFFIObjectHandle,
    ) -> c_int {
        returning(out, || {
            check(&required(from)?.dl_tensor, alignment, contiguous)?;
            Tensor::from_legacy_dlpack(from).map(handle)
        })
    }

    fn TVMFFITensorFromDLPackVersioned(
        from: *mut DLManagedTensorVersioned,
        alignment: i32,
        contiguous: i32,
        out: *mut TVMFFIObjectHandle,
    ) -> c_int {
        returning(out, || {
            if required(from.cast::<DLPackVersion>())?.major <= DLPACK_VERSION.major {
                check(&(*from).dl_tensor, alignment, contiguous)?;
            }
            Tensor::from_dlpack(from).map(handle)
        })
    }

    fn TVMFFITensorToDLPack(from: TVMFFIObjectHandle, out: *mut *mut DLManagedTensor) -> c_int {
        returning(out, || shared::<Tensor>(from)?.into_legacy_dlpack())
    }

    fn TVMFFITensorToDLPackVersioned(from: TVMFFIObjectHandle, out: *mut *mut DLManagedTensorVersioned) -> c_int {
        returning(out, || shared(from).map(Tensor::into_dlpack))
    }

    fn TVMFFITensorCreateUnsafeView(
        source: TVMFFIObjectHandle,
        prototype: *const DLTensor,
        out: *mut TVMFFIObjectHandle,
    ) -> c_int {
        returning(out, || {
            let layout = TensorRef::borrow_raw(required(prototype)?)?;
            layout.check_memory()?;
            Ok(handle(shared::<Tensor>(source)?.with_layout(layout)))
        })
    }
}
