//! Python objects that become values whatever else the call has.

use crate::arrays::{is_from, numpy};
use crate::errors::Raise;
use crate::{function, module, object, op, tensor};
use opdock::{BigInt, DType, Function, Object, Value};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::*;
use std::ffi::c_void;

/// The values that most arguments are, which need no allocation.
#[inline(always)]
pub fn scalar(object: &Bound<'_, PyAny>) -> Option<Value> {
    if object.is_exact_instance_of::<PyInt>() {
        let mut overflow = 0;
        // SAFETY: the object is an int, so this cannot fail.
        let number = unsafe { ffi::PyLong_AsLongLongAndOverflow(object.as_ptr(), &mut overflow) };
        (overflow == 0).then(|| number.into())
    } else if let Ok(number) = object.cast_exact::<PyFloat>() {
        Some(number.value().into())
    } else if let Ok(flag) = object.cast_exact::<PyBool>() {
        Some(flag.is_true().into())
    } else {
        object.is_none().then_some(Value::NONE)
    }
}

pub fn big_integer(number: &Bound<'_, PyAny>) -> PyResult<Value> {
    let words = number.call_method0("bit_length")?.extract::<usize>()? / 64 + 1;
    let signed = [("signed", true)].into_py_dict(number.py())?;
    let bytes = number.call_method("to_bytes", (8 * words, "little"), Some(&signed))?;
    BigInt::from_signed_bytes(bytes.cast::<PyBytes>()?.as_bytes()).map(Value::from).raise()
}

/// An instance of one of our own classes.
pub fn own(object: &Bound<'_, PyAny>) -> Option<Value> {
    Some(if let Ok(function) = object.cast_exact::<function::Function>() {
        function.get().inner.clone().into()
    } else if let Ok(object) = object.cast_exact::<object::Object>() {
        object.get().0.clone().into()
    } else if let Ok(module) = object.cast_exact::<module::Module>() {
        module.get().inner.clone().into()
    } else if let Ok(dtype) = object.cast_exact::<tensor::DType>() {
        dtype.get().0.into()
    } else if let Ok(device) = object.cast_exact::<tensor::Device>() {
        device.get().0.into()
    } else {
        let op = object.cast_exact::<op::Op>().ok()?.get();
        op.backend.is_none().then(|| Function::from(op.inner.clone()))?.into()
    })
}

/// What other libraries have for dtypes, pointers and objects.
pub fn foreign(object: &Bound<'_, PyAny>) -> PyResult<Option<Value>> {
    let dtype = |name: &str| name.trim_start_matches("torch.").parse::<DType>().raise();
    let is_numpy_type =
        |class: &Bound<'_, PyType>| class.module().is_ok_and(|name| name == "numpy");
    Ok(Some(if is_from(object, "numpy", "dtype")? {
        numpy::dtype_by_name(object)?.into()
    } else if is_from(object, "torch", "dtype")? {
        dtype(&object.to_string())?.into()
    } else if object.cast::<PyType>().is_ok_and(is_numpy_type) {
        dtype(&object.getattr("__name__")?.to_string())?.into()
    } else if is_from(object, "ctypes", "c_void_p")? {
        let address = object.getattr("value")?.extract::<Option<usize>>()?;
        (address.unwrap_or(0) as *mut c_void).into()
    } else if opdock::is_guest() && is_from(object, "tvm_ffi", "Object")? {
        let handle = object.call_method0("__chandle__")?.extract::<usize>()? as *mut _;
        // SAFETY: the object keeps its handle alive, and it belongs to the runtime that we share.
        unsafe { Object::borrow_raw(&handle) }.cloned().into()
    } else {
        return Ok(None);
    }))
}
