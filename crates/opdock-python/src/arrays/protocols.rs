//! The two protocols that any array may speak: `__dlpack__` and the buffer protocol.

use super::{check_strides, imported, share};
use crate::errors::Raise;
use opdock::abi::{DLManagedTensor, DLManagedTensorVersioned, DLPACK_VERSION, DLTensor};
use opdock::{DType, Device, Tensor};
use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule, PyMemoryView};
use std::ffi::{CStr, c_void};

const VERSIONED: &CStr = c"dltensor_versioned";
const LEGACY: &CStr = c"dltensor";

pub fn read_dlpack(object: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    let py = object.py();
    let options = [("max_version", (DLPACK_VERSION.major, DLPACK_VERSION.minor))];
    let capsule = match object.call_method("__dlpack__", (), Some(&options.into_py_dict(py)?)) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => object.call_method0("__dlpack__"),
        capsule => capsule,
    };
    let capsule = capsule?.cast_into::<PyCapsule>()?;
    // SAFETY: the capsule's name says what it holds, and renaming it makes that ours.
    unsafe {
        let (tensor, used) = if capsule.is_valid_checked(Some(VERSIONED)) {
            let managed = capsule.pointer_checked(Some(VERSIONED))?;
            (Tensor::from_dlpack(managed.as_ptr().cast()), c"used_dltensor_versioned")
        } else {
            let managed = capsule.pointer_checked(Some(LEGACY))?;
            (Tensor::from_legacy_dlpack(managed.as_ptr().cast()), c"used_dltensor")
        };
        let tensor = tensor.raise()?;
        ffi::PyCapsule_SetName(capsule.as_ptr(), used.as_ptr());
        Ok(tensor)
    }
}

/// Releases the tensor in a capsule that nobody took it from.
unsafe extern "C" fn release_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: a capsule that still has its first name still owns its tensor.
    unsafe {
        let held = |name: &CStr| {
            (ffi::PyCapsule_IsValid(capsule, name.as_ptr()) != 0)
                .then(|| ffi::PyCapsule_GetPointer(capsule, name.as_ptr()))
        };
        if let Some(managed) = held(VERSIONED) {
            drop(Tensor::from_dlpack(managed.cast::<DLManagedTensorVersioned>()));
        } else if let Some(managed) = held(LEGACY) {
            drop(Tensor::from_legacy_dlpack(managed.cast::<DLManagedTensor>()));
        }
    }
}

pub fn capsule(py: Python<'_>, tensor: Tensor, versioned: bool) -> PyResult<Bound<'_, PyAny>> {
    let (managed, name): (*mut c_void, _) = if versioned {
        (tensor.into_dlpack().cast(), VERSIONED)
    } else {
        (tensor.into_legacy_dlpack().raise()?.cast(), LEGACY)
    };
    // SAFETY: the name is static and says what the pointer is.
    unsafe {
        let capsule = ffi::PyCapsule_New(managed, name.as_ptr(), Some(release_unused));
        Bound::from_owned_ptr_or_err(py, capsule)
    }
}

/// The `from_dlpack` of the library that an array is from, if it has one.
pub fn importer<'py>(array: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let library = match array.getattr_opt("__array_namespace__")? {
        Some(namespace) => Some(namespace.call0()?),
        None => {
            let module = array.get_type().module()?.to_string();
            imported(array.py(), module.split('.').next().unwrap_or_default())
        }
    };
    library.map_or(Ok(None), |library| library.getattr_opt("from_dlpack"))
}

fn dtype_of_format(format: &str, size: isize) -> Option<DType> {
    let own_order = if cfg!(target_endian = "little") { '<' } else { '>' };
    let bits = 8 * size;
    let name = match format.trim_start_matches(['@', '=', own_order]) {
        "?" => "bool".to_owned(),
        "b" | "h" | "i" | "l" | "q" | "n" => format!("int{bits}"),
        "B" | "c" | "H" | "I" | "L" | "Q" | "N" => format!("uint{bits}"),
        "e" | "f" | "d" => format!("float{bits}"),
        "Zf" | "Zd" => format!("complex{bits}"),
        _ => return None,
    };
    name.parse().ok()
}

pub fn read_buffer(object: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    // A view of our own keeps the memory from being resized or released.
    let view = PyMemoryView::from(object)?.into_any();
    let format: String = view.getattr("format")?.extract()?;
    let mut buffer = ffi::Py_buffer::new();
    // SAFETY: what the buffer points to belongs to the view, and so outlives its release.
    unsafe {
        if ffi::PyObject_GetBuffer(view.as_ptr(), &mut buffer, ffi::PyBUF_RECORDS_RO) != 0 {
            return Err(PyErr::fetch(object.py()));
        }
        let ffi::Py_buffer { buf, itemsize, readonly, ndim, shape, strides, .. } = buffer;
        ffi::PyBuffer_Release(&mut buffer);
        let dtype = dtype_of_format(&format, itemsize).ok_or_else(|| {
            PyTypeError::new_err(format!("a tensor cannot have the buffer format `{format}`"))
        })?;
        let axes = |start: *mut isize| opdock::abi::slice_or_empty(start, ndim as usize);
        check_strides(axes(shape), axes(strides), itemsize)?;
        let raw = DLTensor {
            data: buf,
            device: Device::CPU.into(),
            ndim,
            dtype: dtype.into(),
            shape: shape.cast(),
            strides: std::ptr::null_mut(),
            byte_offset: 0,
        };
        share(&view, &raw, readonly != 0, |axis| Some((axes(strides)[axis] / itemsize) as i64))
    }
}
