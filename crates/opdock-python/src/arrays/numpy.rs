//! NumPy's arrays, through the parts of its C interface that versions 1 and 2 share.

use super::shared::check_has_data;
use super::{check_strides, is_from, share};
use crate::errors::Raise;
use crate::interpreter::attached;
use opdock::abi::DLTensor;
use opdock::{DType, Device, Tensor, error};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyCapsule;
use std::ffi::{c_int, c_long, c_void};
use std::ptr::null_mut;

const C_CONTIGUOUS: c_int = 0x1;
const WRITEABLE: c_int = 0x400;
/// Marks a broadcast array that can be written only for the sake of old programs.
const WARN_ON_WRITE: c_int = c_int::MIN;
const FOREIGN_ORDER: u8 = if cfg!(target_endian = "little") { b'>' } else { b'<' };

/// How a `PyArrayObject` starts.
#[repr(C)]
struct Array {
    head: PyObject,
    data: *mut c_void,
    ndim: c_int,
    shape: *mut isize,
    strides: *mut isize,
    base: *mut PyObject,
    descr: *const Descr,
    flags: c_int,
}

/// How a `PyArray_Descr` starts.
#[repr(C)]
struct Descr {
    head: PyObject,
    scalar_type: *mut PyObject,
    kind: u8,
    letter: u8,
    byte_order: u8,
    unused: u8,
    number: c_int,
}

/// The dtype of each of NumPy's type numbers that has one.
static DTYPES: [Option<DType>; 24] = {
    let (int, uint, float, complex, boolean) = (0, 1, 2, 5, 6);
    let mut all = [None; 24];
    let widths = [8, 16, 32, c_long::BITS as u8, 64];
    let mut at = 0;
    while at < widths.len() {
        all[1 + 2 * at] = Some(DType::new(int, widths[at], 1));
        all[2 + 2 * at] = Some(DType::new(uint, widths[at], 1));
        at += 1;
    }
    all[0] = Some(DType::new(boolean, 8, 1));
    all[11] = Some(DType::new(float, 32, 1));
    all[12] = Some(DType::new(float, 64, 1));
    all[14] = Some(DType::new(complex, 64, 1));
    all[15] = Some(DType::new(complex, 128, 1));
    all[23] = Some(DType::new(float, 16, 1));
    all
};

/// The dtype that a `numpy.dtype` stands for. It also knows those that other packages add.
#[cold]
pub fn dtype_by_name(descr: &Bound<'_, PyAny>) -> PyResult<DType> {
    let (name, size) = (descr.to_string(), descr.getattr("itemsize")?.extract::<usize>()?);
    let dtype = name.parse::<DType>().ok().filter(|dtype| usize::from(dtype.bits()) == 8 * size);
    // NumPy's `float128` is C's `long double`, and not the IEEE type of that name.
    let dtype = dtype.filter(|_| size > 0 && name != "float128");
    dtype.ok_or_else(|| error!(TypeError, "a tensor cannot have NumPy's dtype `{name}`")).raise()
}

/// Refuses a masked array that hides any element, as a kernel would see what lies beneath.
#[cold]
pub fn check_unmasked(array: &Bound<'_, PyAny>) -> PyResult<()> {
    if array.py().import("numpy.ma")?.call_method1("is_masked", (array,))?.is_truthy()? {
        let advice = "a kernel cannot see the array's mask; pass `filled(value)` or `compressed()`";
        return Err(PyBufferError::new_err(advice));
    }
    Ok(())
}

/// Refuses a scalar whose `item()` would lose its unit, its fields or its precision.
pub fn check_scalar(scalar: &Bound<'_, PyAny>) -> PyResult<()> {
    for class in ["datetime64", "timedelta64", "void", "longdouble", "clongdouble"] {
        if is_from(scalar, "numpy", class)? {
            let advice = "cannot be passed to native code; convert it to an int or a float";
            return Err(error!(TypeError, "a `numpy.{class}` {advice}")).raise();
        }
    }
    Ok(())
}

/// A scalar as a read-only tensor with no axes.
pub fn read_scalar(scalar: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    let array = scalar.py().import("numpy")?.call_method1("asarray", (scalar,))?;
    // SAFETY: `asarray` gives a `numpy.ndarray`.
    unsafe { read(&array) }.map(Tensor::into_read_only)
}

/// # Safety
/// `object` is a `numpy.ndarray`.
#[inline(always)]
pub unsafe fn read(object: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    let array = object.as_ptr().cast::<Array>();
    // SAFETY: the object is an array. No Python code runs once the array's layout has been read.
    unsafe {
        let Descr { number, byte_order, .. } = *(*array).descr;
        let dtype = match DTYPES.get(number as usize) {
            Some(Some(dtype)) if byte_order != FOREIGN_ORDER => *dtype,
            _ => attached(object.py(), || dtype_by_name(&object.getattr("dtype")?))?,
        };
        let Array { data, ndim, shape, strides, flags, .. } = *array;
        let (is_packed, item) = (flags & C_CONTIGUOUS != 0, dtype.size().cast_signed());
        if !is_packed {
            let axes = |start: *mut isize| std::slice::from_raw_parts(start, ndim as usize);
            check_strides(axes(shape), axes(strides), item)?;
        }
        let raw = DLTensor {
            data,
            device: Device::CPU.into(),
            ndim,
            dtype: dtype.into(),
            shape: shape.cast(),
            strides: null_mut(),
            byte_offset: 0,
        };
        let stride = |axis| (!is_packed).then(|| (*strides.add(axis) / item) as i64);
        share(object, None, &raw, flags & (WRITEABLE | WARN_ON_WRITE) != WRITEABLE, stride)
    }
}

/// Entries of NumPy's table of C functions.
struct Api {
    array_type: usize,
    descr_from_type: unsafe extern "C" fn(c_int) -> *mut PyObject,
    new_from_descr: NewFromDescr,
    set_base_object: unsafe extern "C" fn(*mut PyObject, *mut PyObject) -> c_int,
}

type NewFromDescr = unsafe extern "C" fn(
    class: usize,
    descr: *mut PyObject,
    ndim: c_int,
    shape: *const usize,
    strides: *const isize,
    data: *mut c_void,
    flags: c_int,
    parent: *mut PyObject,
) -> *mut PyObject;

fn api(py: Python<'_>) -> PyResult<&'static Api> {
    static API: PyOnceLock<Api> = PyOnceLock::new();
    API.get_or_try_init(py, || {
        let module = py.import("numpy._core._multiarray_umath");
        let module = module.or_else(|_| py.import("numpy.core._multiarray_umath"))?;
        let capsule = module.getattr("_ARRAY_API")?.cast_into::<PyCapsule>()?;
        let table = capsule.pointer_checked(None)?.cast::<usize>();
        // SAFETY: NumPy never moves an entry of its table, and is never unloaded.
        Ok(unsafe {
            Api {
                array_type: table.add(2).read(),
                descr_from_type: table.add(45).cast().read(),
                new_from_descr: table.add(94).cast().read(),
                set_base_object: table.add(282).cast().read(),
            }
        })
    })
}

/// An array over a tensor's memory. It is an error if NumPy cannot hold that exactly.
pub fn array<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    let (api, dtype, device) = (api(py)?, tensor.dtype(), tensor.device());
    if !device.is_cpu() {
        return Err(error!(TypeError, "NumPy cannot read a tensor on {device}")).raise();
    }
    check_has_data(tensor)?;
    let descr = match DTYPES.iter().position(|known| *known == Some(dtype)) {
        // SAFETY: this is a type number, and the result is a new reference.
        Some(number) => unsafe {
            Bound::from_owned_ptr_or_err(py, (api.descr_from_type)(number as c_int))?
        },
        None => {
            let descr = py.import("numpy")?.call_method1("dtype", (dtype.to_string(),)).ok();
            let same = descr.filter(|descr| dtype_by_name(descr).is_ok_and(|it| it == dtype));
            same.ok_or_else(|| error!(TypeError, "NumPy has no dtype that is {dtype}")).raise()?
        }
    };
    let item = dtype.size().cast_signed();
    let strides: smallvec::SmallVec<[isize; 8]> =
        tensor.strides().iter().map(|stride| stride.wrapping_mul(item)).collect();
    let flags = if tensor.is_read_only() { 0 } else { WRITEABLE };
    let base = Bound::new(py, crate::tensor::Tensor::from(tensor.clone()))?;
    // SAFETY: both functions take over the reference that they are given, and the base keeps the
    // memory alive.
    unsafe {
        let array = (api.new_from_descr)(
            api.array_type,
            descr.into_ptr(),
            tensor.as_raw().ndim,
            tensor.shape().as_ptr(),
            strides.as_ptr(),
            tensor.data_ptr(),
            flags,
            null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match (api.set_base_object)(array.as_ptr(), base.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
