//! The two protocols that any array may speak: `__dlpack__` and the buffer protocol.

use super::shared::check_has_data;
use super::{check_strides, imported, is_from, order, share};
use crate::errors::Raise;
use opdock::abi::{DLManagedTensorVersioned, DLPACK_VERSION, DLTensor};
use opdock::{DType, Device, Tensor, error};
use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyMemoryView};
use std::ffi::{CStr, c_void};

const VERSIONED: &CStr = c"dltensor_versioned";
const LEGACY: &CStr = c"dltensor";

/// DLPack's flag for a tensor that its producer made only to export it.
const IS_COPIED: u64 = 1 << 1;

/// Takes over a DLPack tensor, even if it is refused.
///
/// # Safety
/// As for `Tensor::from_dlpack`.
pub unsafe fn adopt(managed: *mut DLManagedTensorVersioned) -> PyResult<Tensor> {
    // SAFETY: the tensor is valid and ours, and every version has its deleter in the same place.
    let (tensor, flags) = unsafe {
        let release =
            |_: &_| managed.as_ref().and_then(|it| it.deleter).map_or((), |it| it(managed));
        (Tensor::from_dlpack(managed).inspect_err(release).raise()?, (*managed).flags)
    };
    check_has_data(&tensor)?;
    // A write to a copy would be lost.
    Ok(if flags & IS_COPIED == 0 { tensor } else { tensor.into_read_only() })
}

/// Whether an array says in some other way what the old form of DLPack cannot.
fn says_writable(array: &Bound<'_, PyAny>) -> bool {
    let by_interface = |name| array.getattr(name)?.get_item("data")?.get_item(1)?.is_truthy();
    let is_read_only = PyMemoryView::from(array)
        .and_then(|view| view.getattr("readonly")?.is_truthy())
        .or_else(|_| by_interface("__array_interface__"))
        .or_else(|_| by_interface("__cuda_array_interface__"));
    is_read_only.is_ok_and(|is_read_only| !is_read_only)
}

pub fn read_dlpack(object: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    let py = object.py();
    let options = PyDict::new(py);
    if let Some(ask) = object.getattr_opt("__dlpack_device__")? {
        let (kind, index) = ask.call0()?.extract()?;
        if let Some(stream) = order::stream_to_ask_for(Device::new(kind, index)) {
            options.set_item("stream", stream)?;
        }
    }
    let newer = options.copy()?;
    newer.set_item("max_version", (DLPACK_VERSION.major, DLPACK_VERSION.minor))?;
    let capsule = match object.call_method("__dlpack__", (), Some(&newer)) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            object.call_method("__dlpack__", (), Some(&options))
        }
        capsule => capsule,
    };
    let capsule = capsule?.cast_into::<PyCapsule>()?;
    // SAFETY: the capsule's name says what it holds, and renaming it makes that ours.
    unsafe {
        if capsule.is_valid_checked(Some(VERSIONED)) {
            let managed = capsule.pointer_checked(Some(VERSIONED))?;
            ffi::PyCapsule_SetName(capsule.as_ptr(), c"used_dltensor_versioned".as_ptr());
            return adopt(managed.as_ptr().cast());
        }
        let managed = capsule.pointer_checked(Some(LEGACY))?;
        let tensor = Tensor::from_legacy_dlpack(managed.as_ptr().cast()).raise()?;
        ffi::PyCapsule_SetName(capsule.as_ptr(), c"used_dltensor".as_ptr());
        check_has_data(&tensor)?;
        Ok(if says_writable(object) { tensor } else { tensor.into_read_only() })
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
            drop(Tensor::from_dlpack(managed.cast()));
        } else if let Some(managed) = held(LEGACY) {
            drop(Tensor::from_legacy_dlpack(managed.cast()));
        }
    }
}

pub fn capsule(
    py: Python<'_>,
    tensor: Tensor,
    versioned: bool,
    is_copied: bool,
) -> PyResult<Bound<'_, PyAny>> {
    let (managed, name): (*mut c_void, _) = if versioned {
        let managed = tensor.into_dlpack();
        // SAFETY: the struct is new, and nobody else has it yet.
        unsafe { (*managed).flags |= if is_copied { IS_COPIED } else { 0 } };
        (managed.cast(), VERSIONED)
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
fn importer<'py>(array: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let library = match array.getattr_opt("__array_namespace__")? {
        Some(namespace) => Some(namespace.call0()?),
        None => {
            let module = array.get_type().module()?.to_string();
            imported(array.py(), module.split('.').next().unwrap_or_default())
        }
    };
    library.map_or(Ok(None), |library| library.getattr_opt("from_dlpack"))
}

/// The tensor as an array of the same library as `example`, if that has the same dtype and shape.
/// JAX, for one, narrows 64-bit elements without a word.
pub fn array_like<'py>(
    example: &Bound<'py, PyAny>,
    tensor: &Tensor,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let Some(from_dlpack) = importer(example)? else { return Ok(None) };
    let mut given = tensor.clone();
    // JAX takes no tensor that is marked read-only, though it never writes.
    if tensor.is_read_only() && is_from(example, "jax", "Array")? {
        let (shape, strides) = (tensor.shape(), tensor.strides());
        // SAFETY: this is the layout of the owner, and is only read.
        given = unsafe {
            let (data, dtype, device) = (tensor.data_ptr(), tensor.dtype(), tensor.device());
            Tensor::from_raw_parts(data, shape, Some(&strides), dtype, device, given).raise()?
        };
    }
    let array = from_dlpack.call1((crate::tensor::Tensor::from(given),))?;
    let held = read_dlpack(&array)?;
    let is_same = (held.dtype(), held.shape()) == (tensor.dtype(), tensor.shape());
    Ok((is_same && (held.is_read_only() || !tensor.is_read_only())).then_some(array))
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
        let dtype = dtype_of_format(&format, itemsize)
            .ok_or_else(|| error!(TypeError, "a tensor cannot have the buffer format `{format}`"))
            .raise()?;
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
        share(&view, None, &raw, readonly != 0, |axis| {
            Some((axes(strides)[axis] / itemsize) as i64)
        })
    }
}
