//! Tensors over a Python object's memory. Most last for one call, so their objects are reused.

use crate::errors::Raise;
use crate::interpreter::Held;
use opdock::abi::{DLTensor, kTVMFFITensor, slice_or_empty};
use opdock::internal::{body, new_object};
use opdock::{Object, Tensor, TensorRef, Value};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use std::cell::UnsafeCell;
use std::ops::Range;

const MAX_SPARE: usize = 64;

/// The body of such a tensor.
#[repr(C)]
struct Shared {
    raw: DLTensor,
    /// The shape and then the strides. The array's own can change.
    dims: Vec<i64>,
    owner: Option<Held>,
    /// What owns the memory of a PyTorch tensor.
    storage: Option<Held>,
}

struct Pool {
    /// Each has no other reference, no owner and no marks.
    spare: Vec<Object>,
    /// The address of the deleter, by which these objects are known.
    deleter: Option<usize>,
}

struct UnderGil(UnsafeCell<Pool>);

// SAFETY: it is used only with the GIL, which the module says that it needs.
unsafe impl Sync for UnderGil {}

/// # Safety
/// No Python code runs, and this is not called again, while the result is in use.
#[inline(always)]
unsafe fn pool<'a>(_: Python<'_>) -> &'a mut Pool {
    static POOL: UnderGil = UnderGil(UnsafeCell::new(Pool { spare: Vec::new(), deleter: None }));
    // SAFETY: the GIL keeps other threads away, and the caller keeps this one.
    unsafe { &mut *POOL.0.get() }
}

#[inline(always)]
fn deleter_of(object: &Object) -> Option<usize> {
    // SAFETY: the header is live, and its deleter never changes.
    unsafe { (*object.as_raw()).deleter }.map(|deleter| deleter as usize)
}

impl Pool {
    #[inline(always)]
    fn has_made(&self, object: &Object) -> bool {
        self.deleter.is_some() && deleter_of(object) == self.deleter
    }

    #[cold]
    fn make(&mut self) -> Object {
        // SAFETY: zeros are a description, and the body starts with it. `share` fills it in.
        let object = unsafe {
            let blank =
                Shared { raw: std::mem::zeroed(), dims: Vec::new(), owner: None, storage: None };
            new_object(kTVMFFITensor, blank)
        };
        self.deleter = deleter_of(&object);
        object
    }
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
    // SAFETY: the caller's promise.
    let sizes = unsafe { slice_or_empty(raw.shape, raw.ndim as usize) };
    // SAFETY: neither step runs Python code.
    let pool = unsafe { pool(owner.py()) };
    let object = pool.spare.pop().unwrap_or_else(|| pool.make());
    // SAFETY: the body is a `Shared`, and nobody else has the object.
    let shared = unsafe { &mut *body::<Shared>(object.as_raw()) };

    if shared.dims.len() <= 2 * sizes.len() {
        shared.dims = vec![0; 2 * sizes.len() + 8];
    }
    let (shape, strides) = shared.dims.split_at_mut(sizes.len());
    let mut packed = 1_i64;
    for (axis, &size) in sizes.iter().enumerate().rev() {
        shape[axis] = size;
        strides[axis] = stride(axis).filter(|_| size > 1).unwrap_or(packed);
        packed = packed.saturating_mul(size.max(1));
    }
    if raw.data.is_null() || packed >= 1 << 31 {
        // SAFETY: the caller's promise.
        unsafe { check_closely(raw) }?;
    }
    shared.raw = DLTensor { shape: shape.as_mut_ptr(), strides: strides.as_mut_ptr(), ..*raw };
    (shared.owner, shared.storage) = (Some(Held::new(owner)), storage.map(Held::new));
    // SAFETY: the object was made as a tensor.
    let tensor: Tensor = unsafe { object.downcast().unwrap_unchecked() };
    Ok(if read_only { tensor.into_read_only() } else { tensor })
}

/// The PyTorch tensor that a tensor was made from, and the storage that it had then.
pub fn array_and_storage<'py>(
    py: Python<'py>,
    tensor: &Tensor,
) -> Option<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
    // SAFETY: no Python code runs, and the deleter says that the body is a `Shared`.
    let shared = unsafe {
        pool(py)
            .has_made(tensor.as_object())
            .then(|| &*body::<Shared>(tensor.as_object().as_raw()))?
    };
    let storage = shared.storage.as_ref()?.bind(py);
    Some((shared.owner.as_ref()?.bind(py), storage))
}

/// Takes the value for the next call, if it is a tensor from `share` that nobody else has.
#[inline(always)]
pub fn recycle(py: Python<'_>, value: &mut Value) {
    let Some(object) = value.as_object().filter(|object| object.is_unique()) else { return };
    // SAFETY: the pool is not used after the owner is dropped.
    let pool = unsafe { pool(py) };
    if !pool.has_made(object) || pool.spare.len() == MAX_SPARE {
        return;
    }
    let handle = object.as_raw();
    std::mem::forget(std::mem::take(value));
    // SAFETY: the deleter says that the body is a `Shared`, and the only reference is now ours.
    let (owner, storage) = unsafe {
        (*handle).__padding = 0;
        pool.spare.push(Object::from_raw(handle).unwrap_unchecked());
        let shared = &mut *body::<Shared>(handle);
        (shared.owner.take(), shared.storage.take())
    };
    drop(owner.map(|owner| owner.into_bound(py)));
    drop(storage.map(|storage| storage.into_bound(py)));
}
