//! Tensors over a Python object's memory.

use crate::errors::Raise;
use crate::interpreter::Held;
use opdock::abi::{DLTensor, kTVMFFITensor, slice_or_empty};
use opdock::internal::{body, new_object};
use opdock::{Object, Tensor, TensorRef, Value};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::OnceLock;

/// The body of such a tensor.
#[repr(C)]
struct Shared {
    raw: DLTensor,
    /// The shape and then the strides. The array's own can change.
    dims: SmallVec<[i64; 8]>,
    owner: Option<Held>,
    /// What owns the memory of a PyTorch tensor.
    storage: Option<Held>,
}

/// The address of the deleter of these objects, by which they are known.
static DELETER: OnceLock<Option<usize>> = OnceLock::new();

#[inline(always)]
fn deleter_of(object: &Object) -> Option<usize> {
    // SAFETY: the header is live, and its deleter never changes.
    unsafe { (*object.as_raw()).deleter }.map(|deleter| deleter as usize)
}

/// From a tensor's lowest address to the end of its highest element.
#[inline]
pub fn addresses(tensor: &TensorRef) -> Range<usize> {
    let (data, span) = (tensor.as_raw().data.addr(), tensor.span());
    data.saturating_add_signed(span.start)..data.saturating_add_signed(span.end)
}

/// The bytes at those addresses.
///
/// # Safety
/// They are in main memory, and nothing writes them while the result is in use.
#[inline]
pub unsafe fn spanned_bytes(tensor: &TensorRef) -> &[u8] {
    let span = tensor.span();
    let start = tensor.as_raw().data.wrapping_byte_offset(span.start);
    // SAFETY: a tensor's span lies within one allocation, which the caller lets us read.
    unsafe { slice_or_empty(start.cast(), span.len()) }
}

/// Refuses a tensor that has elements but no memory.
pub fn check_has_data(tensor: &TensorRef) -> PyResult<()> {
    if tensor.as_raw().data.is_null() && !tensor.is_empty() {
        return Err(PyBufferError::new_err("the tensor has no data"));
    }
    Ok(())
}

/// Also refuses a tensor that is too large to address.
///
/// # Safety
/// The shape is valid.
#[cold]
unsafe fn check_closely(raw: &DLTensor) -> PyResult<()> {
    // SAFETY: the shape is valid, and no element is read.
    check_has_data(unsafe { TensorRef::borrow_raw(raw) }.raise()?)
}

/// A tensor that keeps `owner` and `storage` alive. `stride` gives each axis's in elements, or
/// `None` if it is packed.
///
/// # Safety
/// `raw`, apart from its strides, describes memory that lives as long as those two.
#[inline(always)]
pub unsafe fn share(
    owner: &Bound<'_, PyAny>,
    storage: Option<&Bound<'_, PyAny>>,
    raw: &DLTensor,
    read_only: bool,
    stride: impl Fn(usize) -> Option<i64>,
) -> PyResult<Tensor> {
    // SAFETY: `raw` has an extent for each axis.
    let sizes = unsafe { slice_or_empty(raw.shape, raw.ndim as usize) };
    let (owner, storage) = (Some(Held::new(owner)), storage.map(Held::new));
    let shared =
        Shared { raw: *raw, dims: smallvec::smallvec![0; 2 * sizes.len()], owner, storage };
    // SAFETY: the body starts with a description, whose shape and strides are set below.
    let object = unsafe { new_object(kTVMFFITensor, shared) };
    DELETER.get_or_init(|| deleter_of(&object));
    // SAFETY: the body is a `Shared`, and nobody else has the object.
    let shared = unsafe { &mut *body::<Shared>(object.as_raw()) };
    let (shape, strides) = shared.dims.split_at_mut(sizes.len());
    let mut packed = 1_i64;
    for (axis, &size) in sizes.iter().enumerate().rev() {
        shape[axis] = size;
        strides[axis] = stride(axis).filter(|_| size > 1).unwrap_or(packed);
        packed = packed.saturating_mul(size.max(1));
    }
    if raw.data.is_null() || packed >= 1 << 31 {
        // SAFETY: `raw` has an extent for each axis.
        unsafe { check_closely(raw) }?;
    }
    shared.raw = DLTensor { shape: shape.as_mut_ptr(), strides: strides.as_mut_ptr(), ..*raw };
    // SAFETY: the object was made as a tensor.
    let tensor: Tensor = unsafe { object.downcast().unwrap_unchecked() };
    Ok(if read_only { tensor.into_read_only() } else { tensor })
}

/// The PyTorch tensor that a tensor was made from, and the storage that it had then.
pub fn array_and_storage<'py>(
    py: Python<'py>,
    tensor: &Tensor,
) -> Option<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
    // SAFETY: the body lives as long as the tensor, and only a sole owner changes it.
    let shared = unsafe { &*body_of(tensor.as_object())? };
    Some((shared.owner.as_ref()?.bind(py), shared.storage.as_ref()?.bind(py)))
}

#[inline(always)]
fn body_of(object: &Object) -> Option<*mut Shared> {
    (DELETER.get() == Some(&deleter_of(object))).then(|| body(object.as_raw()))
}

/// Drops a value, if it is a tensor from `share` that nobody else has. Its deleter would take the
/// GIL again to let go of the array.
#[inline(always)]
pub fn release(py: Python<'_>, value: &mut Value) {
    let Some(shared) = value.as_object().filter(|it| it.is_unique()).and_then(body_of) else {
        return;
    };
    // SAFETY: this is the only reference, and it is dropped before the memory can be.
    let held = unsafe { [(*shared).owner.take(), (*shared).storage.take()] };
    *value = Value::NONE;
    held.into_iter().flatten().for_each(|it| drop(it.into_bound(py)));
}
