//! Python objects as values.

use super::simple::{big_integer, foreign, own, scalar};
use super::{Converter, Family, Values, deeper};
use crate::arrays::exchange::Exchange;
use crate::arrays::{Reader, is_from, numpy, order, protocols};
use crate::errors::{Raise, blame, to_error};
use crate::interpreter::attached;
use crate::{callback, tensor, torch};
use opdock::{Array, Bytes, Device, Map, Tensor, Value};
use pyo3::exceptions::{PyBaseException, PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::*;

impl<'py> Converter<'py> {
    /// `is_tensor` says which arguments the callee declares to be tensors.
    #[inline(always)]
    pub fn arguments(
        &mut self,
        args: &[Bound<'py, PyAny>],
        values: &mut Values<'py>,
        is_tensor: impl Fn(usize) -> bool,
    ) -> PyResult<()> {
        for (at, object) in args.iter().enumerate() {
            let py = self.py;
            let blamed = |error| blame(py, error, at);
            self.argument = at;
            if let Some(reader) = Reader::known(object) {
                values.1.push(self.array(object, reader).map_err(blamed)?.into());
            } else if let Some(value) = scalar(object) {
                values.1.push(value);
            } else {
                self.wants_tensor = is_tensor(at);
                values.1.push(self.compound(object, 0).map_err(blamed)?);
            }
        }
        Ok(())
    }

    /// Converts one more argument, which takes the place of that at `at`, or else comes last.
    pub fn put(
        &mut self,
        at: usize,
        object: &Bound<'py, PyAny>,
        values: &mut Values<'py>,
    ) -> PyResult<()> {
        self.argument = at;
        let value = self.value(object)?;
        match values.1.get_mut(at) {
            Some(place) => *place = value,
            None => values.1.push(value),
        }
        Ok(())
    }

    /// A value that native code will compute with, though it is no argument of a call.
    pub fn operand(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Value> {
        let value = self.value(object)?;
        self.loans.check_unobserved().map(|()| value)
    }

    pub fn value(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Value> {
        self.item(object, 0)
    }

    pub fn tensor(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Tensor> {
        if object.is_instance_of::<PyBytes>() {
            return protocols::read_buffer(object);
        }
        (self.wants_tensor, self.is_mixed) = (true, true);
        let tensor = self.value(object)?.get().raise()?;
        self.loans.check_untraced().map(|()| tensor)
    }

    fn item(&mut self, object: &Bound<'py, PyAny>, depth: u32) -> PyResult<Value> {
        scalar(object).map_or_else(|| self.compound(object, depth), Ok)
    }

    fn compound(&mut self, object: &Bound<'py, PyAny>, depth: u32) -> PyResult<Value> {
        if let Some(reader) = Reader::known(object) {
            self.array(object, reader).map(Value::from)
        } else if let Ok(tensor) = object.cast_exact::<tensor::Tensor>() {
            self.family.get_or_insert(Family::Own);
            self.note_unlent(&tensor.get().0, tensor.get().1);
            self.loans.add_detached(self.py, &tensor.get().0, self.argument)?;
            Ok(tensor.get().0.clone().into())
        } else if let Ok(text) = object.cast::<PyString>() {
            Value::try_string(text.to_str()?).raise()
        } else if let Some(value) = own(object) {
            value.downcast_ref().into_iter().for_each(|function| self.note_function(function));
            Ok(value)
        } else {
            attached(self.py, || self.uncommon(object, deeper(depth)?))
        }
    }

    #[inline(always)]
    fn array(&mut self, object: &Bound<'py, PyAny>, reader: Reader) -> PyResult<Tensor> {
        match reader {
            Reader::NumPy | Reader::MaskedNumPy => {
                if matches!(reader, Reader::MaskedNumPy) {
                    numpy::check_unmasked(object)?;
                }
                self.family.get_or_insert(Family::NumPy);
                // SAFETY: the reader was chosen by the object's class.
                unsafe { numpy::read(object) }
            }
            Reader::Torch(library) => self.torch_array(object, library),
            Reader::Exchange(library) => {
                self.family.get_or_insert(Family::Exchange(library));
                // SAFETY: the reader was chosen by the object's class.
                let tensor = unsafe { library.read(object) }?;
                self.borrow_for(object, Some(library), tensor.device()).map(|()| tensor)
            }
        }
    }

    #[inline(never)]
    fn torch_array(
        &mut self,
        object: &Bound<'py, PyAny>,
        library: Option<Exchange>,
    ) -> PyResult<Tensor> {
        self.family.get_or_insert(Family::Torch(library));
        // SAFETY: the library was found on the object's class, which is a tensor's.
        let (tensor, storage) = unsafe { torch::read(object, library) }?;
        self.loans.add(object, storage, &tensor, self.argument)?;
        self.borrow_for(object, library, tensor.device()).map(|()| tensor)
    }

    /// A call has one stream. An array of a second library, or of one that does not say its stream,
    /// is put in order through `__dlpack__`.
    #[inline]
    fn borrow_for(
        &mut self,
        array: &Bound<'py, PyAny>,
        library: Option<Exchange>,
        device: Device,
    ) -> PyResult<()> {
        library.into_iter().for_each(|library| self.borrow_from(library, device));
        let is_lender = library.is_some() && library == self.lender.map(|(lender, _)| lender);
        if !device.is_cpu() && !is_lender {
            let detached =
                array.getattr_opt("detach")?.map_or(Ok(array.clone()), |it| it.call0())?;
            self.note_unlent(&protocols::read_dlpack(&detached)?, true);
        }
        Ok(())
    }

    #[inline]
    fn borrow_from(&mut self, library: Exchange, device: Device) {
        if self.lender.is_none_or(|(_, lent)| lent.is_cpu()) {
            self.lender = Some((library, device));
        }
    }

    /// Takes note of a tensor that is in order with opdock's own stream.
    fn note_unlent(&mut self, tensor: &Tensor, is_borrowed: bool) {
        if !tensor.device().is_cpu() {
            self.is_mixed = true;
            self.unordered = self.unordered.or(is_borrowed.then_some(tensor.device()));
        }
    }

    /// A call that names one of PyTorch's GPUs runs as if it had a tensor there.
    fn torch_device(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Value> {
        let (torch, mut device) =
            (self.py.import("torch")?, object.to_string().parse::<Device>().raise()?);
        if order::is_cuda(device)
            && torch.getattr("cuda")?.call_method0("is_available")?.is_truthy()?
        {
            if object.getattr("index")?.is_none() {
                device =
                    Device::cuda(torch.getattr("cuda")?.call_method0("current_device")?.extract()?);
            }
            let library = Exchange::of(&torch.call_method1("empty", (0,))?)?;
            self.family.get_or_insert(Family::Torch(library));
            library.into_iter().for_each(|library| self.borrow_from(library, device));
        }
        Ok(device.into())
    }

    fn sequence(&mut self, object: &Bound<'py, PyAny>, depth: u32) -> PyResult<Array> {
        // Converting an item may run code that changes a list.
        let items = object.cast::<PySequence>()?.to_tuple()?;
        let mut failure = None;
        // An exception waits here, as wrapping it in an error would need memory.
        let array = Array::try_from_items(items.iter().map(|item| match failure {
            Some(_) => Ok(Value::NONE),
            None => {
                Ok(self.item(&item, depth).map_err(|it| failure = Some(it)).unwrap_or_default())
            }
        }));
        failure.map_or_else(|| array.raise(), Err)
    }

    fn map(&mut self, dict: &Bound<'py, PyDict>, depth: u32) -> PyResult<Map> {
        let dict = dict.copy()?;
        let mut map = Map::try_with_capacity(dict.len()).raise()?;
        for (key, value) in dict {
            let key = self.item(&key, depth)?;
            if map.insert(key.clone(), self.item(&value, depth)?).raise()?.is_some() {
                let key = opdock::internal::excerpt(format_args!("{key:?}"));
                return Err(PyValueError::new_err(format!(
                    "two keys of the dict both become {key}"
                )));
            }
        }
        Ok(map)
    }

    /// The equal Python number, unless a tensor is wanted or nothing else can carry it.
    fn numpy_scalar(&mut self, object: &Bound<'py, PyAny>, depth: u32) -> PyResult<Value> {
        numpy::check_scalar(object)?;
        let number = object.call_method0("item")?;
        if !self.wants_tensor
            && (number.is_instance_of::<PyInt>() || number.is_instance_of::<PyFloat>())
        {
            return self.item(&number, depth);
        }
        self.has_scalar_tensor = true;
        numpy::read_scalar(object).map(Value::from)
    }

    fn callback(&mut self, callable: &Bound<'py, PyAny>) -> Value {
        self.has_callback = true;
        callback::wrap(callable).into()
    }

    fn uncommon(&mut self, object: &Bound<'py, PyAny>, depth: u32) -> PyResult<Value> {
        Ok(if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            self.sequence(object, depth)?.into()
        } else if let Ok(dict) = object.cast::<PyDict>() {
            self.map(dict, depth)?.into()
        } else if let Ok(bytes) = object.cast::<PyBytes>() {
            Bytes::try_new(bytes.as_bytes()).raise()?.into()
        } else if object.is_instance_of::<PyInt>() {
            big_integer(object)?
        } else if object.is_instance_of::<PyFunction>() {
            self.callback(object)
        } else if is_from(object, "numpy", "generic")? {
            self.numpy_scalar(object, depth)?
        } else if let Ok(number) = object.cast::<PyFloat>() {
            number.value().into()
        } else if let Some(reader) = Reader::discover(object)? {
            self.array(object, reader)?.into()
        } else if is_from(object, "torch", "device")? {
            self.torch_device(object)?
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
        Ok(if is_from(object, "jax.core", "Tracer")? {
            return Err(PyTypeError::new_err(
                "JAX cannot trace a direct call: call an op through `opdock.jax.register`",
            ));
        } else if class.hasattr("__dlpack__")? {
            self.family.get_or_insert_with(|| Family::Other(object.clone()));
            protocols::read_dlpack(object).inspect(|it| self.note_unlent(it, true))?.into()
        } else if is_buffer {
            protocols::read_buffer(object)?.into()
        } else if is_from(object, "torch.fx", "Proxy")? {
            return Err(torch::unseen_by("`torch.fx`"));
        } else if object.is_callable() {
            self.callback(object)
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
