//! DLPack's C exchange API, which PyTorch offers.

use super::{is_from, share};
use crate::errors::Raise;
use crate::interpreter::attached;
use opdock::abi::{
    DLManagedTensorVersioned, DLPackManagedTensorAllocator, DLPackVersion, DLTensor,
};
use opdock::internal::{calls, status};
use opdock::{Device, Tensor};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

const COMPLEX: u8 = 5;

/// Version 1 of `DLPackExchangeAPI`.
#[repr(C)]
struct Table {
    version: DLPackVersion,
    previous: Option<&'static Table>,
    allocate: Option<DLPackManagedTensorAllocator>,
    export: unsafe extern "C" fn(*mut PyObject, *mut *mut DLManagedTensorVersioned) -> c_int,
    import: unsafe extern "C" fn(*mut DLManagedTensorVersioned, *mut *mut PyObject) -> c_int,
    describe: Option<unsafe extern "C" fn(*mut PyObject, *mut DLTensor) -> c_int>,
    current_stream: unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int,
}

/// One library's way in and out.
#[derive(Clone, Copy)]
pub struct Exchange {
    table: &'static Table,
    is_torch: bool,
}

#[inline]
fn check(py: Python<'_>, status: c_int) -> PyResult<()> {
    if status == 0 { Ok(()) } else { Err(attached(py, || PyErr::fetch(py))) }
}

#[cold]
fn refuse_lazy_conjugate(tensor: &Bound<'_, PyAny>) -> PyResult<()> {
    if tensor.call_method0("is_conj")?.is_truthy()? {
        let advice = "the tensor's memory is not conjugated yet; pass `resolve_conj()`";
        return Err(PyBufferError::new_err(advice));
    }
    Ok(())
}

impl Exchange {
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let attribute = object.get_type().getattr_opt("__dlpack_c_exchange_api__")?;
        let Some(capsule) = attribute.and_then(|found| found.cast_into::<PyCapsule>().ok()) else {
            return Ok(None);
        };
        let newest = capsule.pointer_checked(Some(c"dlpack_exchange_api"))?;
        // SAFETY: the name promises a table that lives as long as the process.
        let newest = unsafe { newest.cast::<Table>().as_ref() };
        let mut tables = std::iter::successors(Some(newest), |table| table.previous);
        let is_torch = is_from(object, "torch", "Tensor")?;
        Ok(tables.find(|table| table.version.major == 1).map(|table| Self { table, is_torch }))
    }

    /// # Safety
    /// `object` is of the class that this was found on.
    #[inline(always)]
    pub unsafe fn read(self, object: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        // A bare description is faster, but cannot say "read-only". PyTorch has no such tensors.
        let Some(describe) = self.table.describe.filter(|_| self.is_torch) else {
            let mut managed = null_mut();
            // SAFETY: the caller's promise, and after success the tensor is ours.
            unsafe {
                check(object.py(), (self.table.export)(object.as_ptr(), &mut managed))?;
                return Tensor::from_dlpack(managed).raise();
            }
        };
        let mut raw = MaybeUninit::uninit();
        // SAFETY: the caller's promise. After success the description is valid until Python code
        // runs, and the object keeps the memory alive.
        unsafe {
            check(object.py(), describe(object.as_ptr(), raw.as_mut_ptr()))?;
            let raw = raw.assume_init_ref();
            let stride = |axis| (!raw.strides.is_null()).then(|| *raw.strides.add(axis));
            let tensor = share(object, raw, false, stride)?;
            if raw.dtype.code == COMPLEX {
                refuse_lazy_conjugate(object)?;
            }
            Ok(tensor)
        }
    }

    /// The library's own array over a tensor's memory.
    pub fn array(self, py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
        let mut array = null_mut();
        // SAFETY: the library takes over the tensor, and after success gives a new reference.
        unsafe {
            check(py, (self.table.import)(tensor.into_dlpack(), &mut array))?;
            Bound::from_owned_ptr_or_err(py, array)
        }
    }

    /// The stream on which the library is queuing work for a device.
    pub fn current_stream(self, py: Python<'_>, device: Device) -> PyResult<*mut c_void> {
        let mut stream = null_mut();
        // SAFETY: the function only writes the stream.
        check(py, unsafe {
            (self.table.current_stream)(device.kind(), device.index(), &mut stream)
        })?;
        Ok(stream)
    }

    /// Lets this thread's kernels allocate from the library.
    #[inline]
    pub fn lend_allocator(self) -> opdock::Result<LentAllocator> {
        let mut previous = None;
        // SAFETY: the table's allocator keeps to DLPack's contract, and needs no GIL.
        status(unsafe {
            calls::TVMFFIEnvSetDLPackManagedTensorAllocator(self.table.allocate, 0, &mut previous)
        }?)?;
        Ok(LentAllocator(previous))
    }
}

/// Puts the thread's earlier allocator back when it is dropped.
pub struct LentAllocator(Option<DLPackManagedTensorAllocator>);

impl Drop for LentAllocator {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the runtime gave us this allocator.
        _ = unsafe { calls::TVMFFIEnvSetDLPackManagedTensorAllocator(self.0, 0, null_mut()) };
    }
}
