//! DLPack's C exchange API, which PyTorch offers.

use super::order;
use super::protocols::adopt;
use crate::interpreter::attached;
use opdock::abi::{
    DLManagedTensorVersioned, DLPackManagedTensorAllocator, DLPackVersion, DLTensor,
};
use opdock::{Device, Tensor};
use opdock_adapter::AllocatorGuard;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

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
}

impl PartialEq for Exchange {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.table, other.table)
    }
}

#[inline]
fn check(py: Python<'_>, status: c_int) -> PyResult<()> {
    if status == 0 { Ok(()) } else { Err(attached(py, || PyErr::fetch(py))) }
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
        Ok(tables.find(|table| table.version.major == 1).map(|table| Self { table }))
    }

    /// # Safety
    /// `object` is of the class that this was found on.
    pub unsafe fn read(self, object: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        let mut managed = null_mut();
        // SAFETY: the object is of the table's class, and after success the tensor is ours.
        unsafe {
            check(object.py(), (self.table.export)(object.as_ptr(), &mut managed))?;
            adopt(managed)
        }
    }

    /// A bare description, if the library gives them. It is faster, but cannot say "read-only",
    /// and is valid only until Python code runs.
    ///
    /// # Safety
    /// `object` is of the class that this was found on.
    #[inline(always)]
    pub unsafe fn describe(self, object: &Bound<'_, PyAny>) -> Option<PyResult<DLTensor>> {
        let (describe, mut raw) = (self.table.describe?, MaybeUninit::uninit());
        // SAFETY: the object is of the table's class, and success fills in the description.
        Some(unsafe {
            check(object.py(), describe(object.as_ptr(), raw.as_mut_ptr()))
                .map(|()| raw.assume_init())
        })
    }

    /// The stream on which the library is queuing work for a device.
    #[inline]
    pub fn stream(self, py: Python<'_>, device: Device) -> PyResult<*mut c_void> {
        let mut stream = null_mut();
        if !device.is_cpu() {
            // SAFETY: the function only writes the stream.
            check(py, unsafe {
                (self.table.current_stream)(device.kind(), device.index(), &mut stream)
            })?;
        }
        Ok(stream)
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
}

/// A library's allocator, and the stream on which it is queuing work for a device.
pub struct Lender {
    allocate: Option<DLPackManagedTensorAllocator>,
    device: Device,
    stream: *mut c_void,
}

// SAFETY: a stream is a handle that any thread may use.
unsafe impl Send for Lender {}

impl Lender {
    #[inline]
    pub fn new(py: Python<'_>, library: Exchange, device: Device) -> PyResult<Self> {
        Ok(Self { allocate: library.table.allocate, device, stream: library.stream(py, device)? })
    }

    /// Lets this thread's kernels use both, while the result lives. `is_mixed` says that the call
    /// also has tensors whose work is on opdock's own stream.
    #[inline]
    pub fn lend(self, is_mixed: bool) -> opdock::Result<(AllocatorGuard, Option<order::Current>)> {
        // SAFETY: the table's allocator keeps to DLPack's contract, and needs no GIL.
        let allocator = unsafe { AllocatorGuard::new(self.allocate) }?;
        // SAFETY: the library is using this stream for the device.
        let enter = || unsafe { order::enter(self.device, self.stream, is_mixed) };
        Ok((allocator, (!self.device.is_cpu()).then(enter).transpose()?))
    }
}
