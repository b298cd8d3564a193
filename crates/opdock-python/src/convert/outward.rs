//! Values as Python objects.

use super::{Converter, Family, deeper};
use crate::arrays::shared::check_has_data;
use crate::arrays::{numpy, order, protocols};
use crate::errors::{Raise, exception_for, unwrap_opaque};
use crate::interpreter::attached;
use crate::vectorcall::Vectorcall;
use crate::{callback, function, module, object, tensor, torch};
use opdock::abi::*;
use opdock::internal::try_collect;
use opdock::{Error, Function, Module, Tensor, Value, error};
use pyo3::exceptions::{PyException, PyMemoryError};
use pyo3::prelude::*;
use pyo3::types::*;
use pyo3::{IntoPyObjectExt, ffi};

type Converted<'py> = PyResult<Bound<'py, PyAny>>;

/// Calls one of Python's constructors. PyO3's would panic if there is no memory.
macro_rules! make {
    ($py:expr, $function:ident($($arg:expr),*)) => {
        // SAFETY: the arguments are valid, and the result is a new reference or null with an error.
        unsafe { Bound::from_owned_ptr_or_err($py, ffi::$function($($arg),*)) }
    };
}

fn bytes<'py>(py: Python<'py>, bytes: &[u8]) -> Converted<'py> {
    make!(py, PyBytes_FromStringAndSize(bytes.as_ptr().cast(), bytes.len().cast_signed()))
}

/// The same tensor with no byte offset, which not every library can take.
fn without_offset(tensor: &Tensor) -> PyResult<Tensor> {
    if tensor.as_raw().byte_offset == 0 || !tensor.device().has_addresses() {
        return Ok(tensor.clone());
    }
    let raw = DLTensor { data: tensor.data_ptr(), byte_offset: 0, ..*tensor.as_raw() };
    // SAFETY: this describes the same elements.
    unsafe { opdock::TensorRef::borrow_raw(&raw).map(|layout| tensor.with_layout(layout)) }.raise()
}

#[allow(non_upper_case_globals, reason = "C names")]
impl<'py> Converter<'py> {
    /// A call's result. A tensor that was an argument comes back as the array that was passed.
    #[inline(always)]
    pub fn result(
        &self,
        result: &Value,
        args: &[Bound<'py, PyAny>],
        values: &[Value],
    ) -> Converted<'py> {
        let payload = result.as_raw().v_uint64;
        match result.type_index() {
            kTVMFFINone => Ok(PyNone::get(self.py).to_owned().into_any()),
            kTVMFFIInt => make!(self.py, PyLong_FromLongLong(payload.cast_signed())),
            kTVMFFIFloat => make!(self.py, PyFloat_FromDouble(f64::from_bits(payload))),
            kTVMFFITensor => {
                match values.iter().position(|v| v.as_object() == result.as_object()) {
                    Some(at) => Ok(args[at].clone()),
                    None => attached(self.py, || self.object(result)),
                }
            }
            _ => attached(self.py, || self.object(result)),
        }
    }

    pub fn object(&self, value: &Value) -> Converted<'py> {
        self.nested(value, 0)
    }

    fn nested(&self, value: &Value, depth: u32) -> Converted<'py> {
        let py = self.py;
        if let Some(text) = value.as_string_bytes() {
            return Ok(PyString::from_bytes(py, text)?.into_any());
        } else if let Some(contents) = value.as_bytes() {
            return bytes(py, contents);
        }
        match value.as_object().map_or(value.type_index(), opdock::Object::type_index) {
            kTVMFFINone | kTVMFFIInt | kTVMFFIFloat => self.result(value, &[], &[]),
            kTVMFFIBool => value.get::<bool>().raise()?.into_bound_py_any(py),
            kTVMFFIBigInt => self.big_integer(value.integer_words().unwrap_or_default()),
            kTVMFFIDataType => tensor::DType(value.get().raise()?).into_bound_py_any(py),
            kTVMFFIDevice => tensor::Device(value.get().raise()?).into_bound_py_any(py),
            kTVMFFIOpaquePtr => {
                py.import("ctypes")?.call_method1("c_void_p", (value.as_raw().v_uint64,))
            }
            kTVMFFITensor => self.array_of(value.get().raise()?),
            kTVMFFIShape | kTVMFFIArray => {
                Ok(self.list(value, depth)?.as_sequence().to_tuple()?.into_any())
            }
            kTVMFFIList => self.list(value, depth).map(Bound::into_any),
            kTVMFFIMap | kTVMFFIDict => self.dict(value, depth).map(Bound::into_any),
            kTVMFFIFunction => {
                let function: Function = value.get().raise()?;
                match callback::original(py, &function) {
                    Some(callable) => Ok(callable),
                    None => Ok(function::Function::anonymous(function).into_object(py)?.into_any()),
                }
            }
            kTVMFFIModule => {
                module::Module::new(value.get::<Module>().raise()?, None).into_bound_py_any(py)
            }
            kTVMFFIError => {
                exception_for(py, &value.get::<Error>().raise()?, 0).into_bound_py_any(py)
            }
            _ => {
                let object = value.get().raise()?;
                unwrap_opaque(py, &object)
                    .map_or_else(|| object::Object(object).into_bound_py_any(py), Ok)
            }
        }
    }

    fn list(&self, value: &Value, depth: u32) -> PyResult<Bound<'py, PyList>> {
        let list = make!(self.py, PyList_New(0))?.cast_into::<PyList>()?;
        for item in value.try_items().raise()?.unwrap_or_default().iter() {
            list.append(self.nested(item, deeper(depth)?)?)?;
        }
        Ok(list)
    }

    fn dict(&self, value: &Value, depth: u32) -> PyResult<Bound<'py, PyDict>> {
        let dict = make!(self.py, PyDict_New())?.cast_into::<PyDict>()?;
        for (at, (key, item)) in value.try_entries().raise()?.iter().flatten().enumerate() {
            dict.set_item(self.nested(key, deeper(depth)?)?, self.nested(item, deeper(depth)?)?)?;
            // Python takes 1, 1.0 and True for one key.
            if dict.len() <= at {
                let reason = "equals an earlier one in Python, so a dict cannot hold the map";
                return Err(error!(ValueError, "the key {key:?} {reason}")).raise();
            }
        }
        Ok(dict)
    }

    fn big_integer(&self, words: &[i64]) -> Converted<'py> {
        let words = try_collect(words.iter().map(|word| Ok(word.to_le_bytes()))).raise()?;
        let args = (bytes(self.py, words.as_flattened())?, "little");
        let signed = [("signed", true)].into_py_dict(self.py)?;
        self.py.get_type::<PyInt>().call_method("from_bytes", args, Some(&signed))
    }

    /// The tensor as an array of the call's family, if that can hold it exactly.
    fn in_family(&self, tensor: &Tensor) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (py, tensor) = (self.py, without_offset(tensor)?);
        check_has_data(&tensor)?;
        let of_scalars = self.has_scalar_tensor.then_some(&Family::NumPy);
        Ok(Some(match self.family.as_ref().or(of_scalars) {
            Some(Family::NumPy) => numpy::array(py, &tensor)?,
            Some(Family::Torch(_)) if !torch::can_hold(&tensor) => return Ok(None),
            Some(Family::Torch(None)) => {
                py.import("torch")?.call_method1("from_dlpack", (tensor::Tensor::from(tensor),))?
            }
            Some(Family::Torch(Some(library)) | Family::Exchange(library))
                if !tensor.is_read_only() =>
            {
                // What ran on the library's stream is in order already.
                let is_lent = self.lender == Some((*library, tensor.device()));
                let stream = (!is_lent).then(|| library.stream(py, tensor.device())).transpose()?;
                // SAFETY: the library is using that stream for the device.
                unsafe { order::hand_over(&tensor, stream) }.raise()?;
                library.array(py, tensor)?
            }
            Some(Family::Other(example)) => return protocols::array_like(example, &tensor),
            _ => return Ok(None),
        }))
    }

    /// The kernel has run by now, so a tensor that its family refuses stays an `opdock.Tensor`.
    fn array_of(&self, tensor: Tensor) -> Converted<'py> {
        let is_refusal = |error: &PyErr| {
            error.is_instance_of::<PyException>(self.py)
                && !error.is_instance_of::<PyMemoryError>(self.py)
        };
        match self.in_family(&tensor) {
            Ok(Some(array)) => Ok(array),
            Err(error) if !is_refusal(&error) => Err(error),
            _ => {
                if !self.is_mixed {
                    self.catch_up(tensor.device())?;
                }
                tensor::Tensor::from(tensor).into_bound_py_any(self.py)
            }
        }
    }
}
