//! Values as Python objects.

use super::{Converter, Family, deeper};
use crate::arrays::{numpy, protocols};
use crate::errors::{Raise, exception_for, unwrap_opaque};
use crate::interpreter::attached;
use crate::vectorcall::Vectorcall;
use crate::{callback, function, module, object, tensor};
use opdock::abi::*;
use opdock::{Error, Function, Module, Tensor, Value};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::*;

type Converted<'py> = PyResult<Bound<'py, PyAny>>;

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
            kTVMFFIInt => payload.cast_signed().into_bound_py_any(self.py),
            kTVMFFIFloat => f64::from_bits(payload).into_bound_py_any(self.py),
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
        let all = |items: &[Value]| -> PyResult<Vec<_>> {
            items.iter().map(|item| self.nested(item, deeper(depth)?)).collect()
        };
        if let Some(text) = value.as_string_bytes() {
            return Ok(PyString::from_bytes(py, text)?.into_any());
        } else if let Some(bytes) = value.as_bytes() {
            return Ok(PyBytes::new(py, bytes).into_any());
        }
        match value.as_object().map_or(value.type_index(), opdock::Object::type_index) {
            kTVMFFINone => Ok(py.None().into_bound(py)),
            kTVMFFIInt => value.get::<i64>().raise()?.into_bound_py_any(py),
            kTVMFFIBool => value.get::<bool>().raise()?.into_bound_py_any(py),
            kTVMFFIFloat => value.get::<f64>().raise()?.into_bound_py_any(py),
            kTVMFFIBigInt => self.big_integer(value.integer_words().unwrap_or_default()),
            kTVMFFIDataType => tensor::DType(value.get().raise()?).into_bound_py_any(py),
            kTVMFFIDevice => tensor::Device(value.get().raise()?).into_bound_py_any(py),
            kTVMFFIOpaquePtr => {
                py.import("ctypes")?.call_method1("c_void_p", (value.as_raw().v_uint64,))
            }
            kTVMFFITensor => self.array_of(value.get().raise()?),
            kTVMFFIShape => Ok(PyTuple::new(py, value.get::<Vec<i64>>().raise()?)?.into_any()),
            kTVMFFIArray => {
                Ok(PyTuple::new(py, all(&value.items().unwrap_or_default())?)?.into_any())
            }
            kTVMFFIList => all(&value.items().unwrap_or_default())?.into_bound_py_any(py),
            kTVMFFIMap | kTVMFFIDict => {
                let (keys, values): (Vec<_>, Vec<_>) =
                    value.entries().into_iter().flatten().unzip();
                Ok(all(&keys)?.into_iter().zip(all(&values)?).into_py_dict(py)?.into_any())
            }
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

    fn big_integer(&self, words: &[i64]) -> Converted<'py> {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let signed = [("signed", true)].into_py_dict(self.py)?;
        self.py.get_type::<PyInt>().call_method("from_bytes", (bytes, "little"), Some(&signed))
    }

    fn array_of(&self, tensor: Tensor) -> Converted<'py> {
        let own = |tensor| tensor::Tensor(tensor).into_bound_py_any(self.py);
        match &self.family {
            Some(Family::NumPy) if tensor.device().is_cpu() => numpy::array(self.py, &tensor),
            // PyTorch would forget that a tensor is read-only.
            Some(Family::Exchange(library)) if !tensor.is_read_only() => {
                library.array(self.py, tensor)
            }
            Some(Family::Other(array)) => match protocols::importer(array)? {
                Some(from_dlpack) => from_dlpack.call1((own(tensor)?,)),
                None => own(tensor),
            },
            _ => own(tensor),
        }
    }
}
