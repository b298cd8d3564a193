//! Python objects as values.

use super::{Converter, Family, Values, deeper};
use crate::arrays::{Reader, is_from, numpy, protocols};
use crate::errors::{Raise, to_error};
use crate::interpreter::attached;
use crate::{callback, function, module, object, op, tensor};
use opdock::{Array, BigInt, Bytes, DType, Device, Function, Map, Object, Tensor, Value};
use pyo3::exceptions::{PyBaseException, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::*;
use std::ffi::c_void;

/// An int that is not negative and has at most one digit, of 30 bits, read without a call.
///
/// # Safety
/// `object` is an int.
#[inline(always)]
unsafe fn one_digit(object: &Bound<'_, PyAny>) -> Option<u32> {
    #[repr(C)]
    struct Long {
        head: ffi::PyObject,
        /// The signed count of digits. Since 3.12, the count above three bits for the sign.
        tag: usize,
        digit: u32,
    }
    // A later version's layout is not known.
    if cfg!(any(Py_3_14, target_pointer_width = "32")) {
        return None;
    }
    let (zero, positive) = if cfg!(Py_3_12) { (1, 1 << 3) } else { (0, 1) };
    let long = object.as_ptr().cast::<Long>();
    // SAFETY: the caller's promise, and the tag says that there is a digit.
    unsafe {
        if (*long).tag == positive {
            Some((*long).digit)
        } else {
            ((*long).tag == zero).then_some(0)
        }
    }
}

/// The values that most arguments are, which need no allocation.
#[inline(always)]
pub fn scalar(object: &Bound<'_, PyAny>) -> Option<Value> {
    if object.is_exact_instance_of::<PyInt>() {
        // SAFETY: the object is an int.
        if let Some(number) = unsafe { one_digit(object) } {
            return Some(number.into());
        }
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

fn big_integer(number: &Bound<'_, PyAny>) -> PyResult<Value> {
    let words = number.call_method0("bit_length")?.extract::<usize>()? / 64 + 1;
    let signed = [("signed", true)].into_py_dict(number.py())?;
    let bytes = number.call_method("to_bytes", (8 * words, "little"), Some(&signed))?;
    let (words, _) = bytes.cast::<PyBytes>()?.as_bytes().as_chunks();
    let words: Vec<_> = words.iter().copied().map(i64::from_le_bytes).collect();
    Ok(BigInt::from_words(&words).into())
}

/// An instance of one of our own classes.
fn own(object: &Bound<'_, PyAny>) -> Option<Value> {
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
        Function::from(object.cast_exact::<op::Op>().ok()?.get().unplaced()?).into()
    })
}

/// What other libraries have for numbers, dtypes, devices, pointers and objects.
fn foreign(object: &Bound<'_, PyAny>) -> PyResult<Option<Value>> {
    let dtype = |name: &str| name.trim_start_matches("torch.").parse::<DType>().raise();
    let is_numpy_type =
        |class: &Bound<'_, PyType>| class.module().is_ok_and(|name| name == "numpy");
    Ok(Some(if is_from(object, "numpy", "generic")? {
        return Ok(scalar(&object.call_method0("item")?));
    } else if is_from(object, "numpy", "dtype")? || is_from(object, "torch", "dtype")? {
        dtype(&object.to_string())?.into()
    } else if object.cast::<PyType>().is_ok_and(is_numpy_type) {
        dtype(&object.getattr("__name__")?.to_string())?.into()
    } else if is_from(object, "torch", "device")? {
        object.to_string().parse::<Device>().raise()?.into()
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

#[cold]
fn blame(py: Python<'_>, error: PyErr, argument: usize) -> PyErr {
    attached(py, || {
        // An exception with a traceback came from Python code, and is passed on as it is.
        if error.traceback(py).is_some() {
            return error;
        }
        PyErr::from_type(error.get_type(py), format!("argument {argument}: {}", error.value(py)))
    })
}

impl<'py> Converter<'py> {
    #[inline(always)]
    pub fn arguments(
        &mut self,
        args: &[Bound<'py, PyAny>],
        values: &mut Values<'py>,
    ) -> PyResult<()> {
        for (at, object) in args.iter().enumerate() {
            let py = self.py;
            let blamed = |error| blame(py, error, at);
            if let Some(reader) = Reader::known(object) {
                values.1.push(self.array(object, reader).map_err(blamed)?.into());
            } else if let Some(value) = scalar(object) {
                values.1.push(value);
            } else {
                values.1.push(self.compound(object, 0).map_err(blamed)?);
            }
        }
        Ok(())
    }

    pub fn value(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Value> {
        self.item(object, 0)
    }

    pub fn tensor(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Tensor> {
        if object.is_instance_of::<PyBytes>() {
            return protocols::read_buffer(object);
        }
        self.value(object)?.get().raise()
    }

    fn item(&mut self, object: &Bound<'py, PyAny>, depth: u32) -> PyResult<Value> {
        scalar(object).map_or_else(|| self.compound(object, depth), Ok)
    }

    fn compound(&mut self, object: &Bound<'py, PyAny>, depth: u32) -> PyResult<Value> {
        if let Some(reader) = Reader::known(object) {
            self.array(object, reader).map(Value::from)
        } else if let Ok(tensor) = object.cast_exact::<tensor::Tensor>() {
            self.family.get_or_insert(Family::Own);
            Ok(tensor.get().0.clone().into())
        } else if let Ok(text) = object.cast::<PyString>() {
            Ok(text.to_str()?.into())
        } else if let Some(value) = own(object) {
            Ok(value)
        } else {
            attached(self.py, || self.uncommon(object, deeper(depth)?))
        }
    }

    #[inline(always)]
    fn array(&mut self, object: &Bound<'py, PyAny>, reader: Reader) -> PyResult<Tensor> {
        match reader {
            Reader::NumPy => {
                self.family.get_or_insert(Family::NumPy);
                // SAFETY: the reader was chosen by the object's class.
                unsafe { numpy::read(object) }
            }
            Reader::Exchange(library) => {
                self.family.get_or_insert(Family::Exchange(library));
                // SAFETY: as above.
                let tensor = unsafe { library.read(object) }?;
                if self.lender.is_none_or(|(_, device)| device.is_cpu()) {
                    self.lender = Some((library, tensor.device()));
                }
                Ok(tensor)
            }
        }
    }

    fn uncommon(&mut self, object: &Bound<'py, PyAny>, depth: u32) -> PyResult<Value> {
        Ok(if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            let items = object.try_iter()?.map(|item| self.item(&item?, depth));
            items.collect::<PyResult<Array>>()?.into()
        } else if let Ok(dict) = object.cast::<PyDict>() {
            let entry = |(key, value)| Ok((self.item(&key, depth)?, self.item(&value, depth)?));
            let entries = dict.copy()?.iter().map(entry).collect::<PyResult<Vec<_>>>()?;
            Map::from_entries(entries).raise()?.into()
        } else if let Ok(bytes) = object.cast::<PyBytes>() {
            Bytes::new(bytes.as_bytes()).into()
        } else if object.is_instance_of::<PyInt>() {
            big_integer(object)?
        } else if let Ok(number) = object.cast::<PyFloat>() {
            number.value().into()
        } else if object.is_instance_of::<PyFunction>() {
            callback::wrap(object).into()
        } else if let Some(reader) = Reader::discover(object)? {
            self.array(object, reader)?.into()
        } else if let Some(value) = foreign(object)? {
            value
        } else {
            self.by_protocol(object)?
        })
    }

    fn by_protocol(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Value> {
        let class = object.get_type();
        // SAFETY: the object is alive.
        let is_buffer = unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0;
        Ok(if class.hasattr("__dlpack__")? {
            self.family.get_or_insert_with(|| Family::Other(object.clone()));
            protocols::read_dlpack(object)?.into()
        } else if is_buffer {
            protocols::read_buffer(object)?.into()
        } else if object.is_callable() {
            callback::wrap(object).into()
        } else if class.hasattr("__fspath__")? {
            object.extract::<std::path::PathBuf>()?.as_path().into()
        } else if object.is_instance_of::<PyBaseException>() {
            to_error(self.py, PyErr::from_value(object.clone())).into()
        } else {
            let name = class.fully_qualified_name()?;
            return Err(PyTypeError::new_err(format!(
                "a `{name}` cannot be passed to native code"
            )));
        })
    }
}
