//! `opdock.Tensor`, `opdock.DType` and `opdock.Device`.

use crate::arrays::{numpy, order, protocols};
use crate::convert::Converter;
use crate::errors::Raise;
use opdock::backends::internal::serving;
use opdock::error;
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple, PyType};
use std::ffi::c_void;

macro_rules! named_class {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[pyclass(frozen, eq, hash, module = "opdock")]
        #[derive(PartialEq, Hash)]
        pub struct $name(pub opdock::$name);

        #[pymethods]
        impl $name {
            #[new]
            pub fn new(name: &Bound<'_, PyAny>) -> PyResult<Self> {
                Converter::new(name.py()).value(name)?.get().map(Self).raise()
            }

            fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (String,)) {
                (py.get_type::<Self>(), (self.__str__(),))
            }

            fn __str__(&self) -> String {
                self.0.to_string()
            }

            fn __repr__(&self) -> String {
                format!("opdock.{}('{}')", stringify!($name), self.0)
            }
        }
    };
}

named_class! {
    /// The type of a tensor's elements. `str` gives its name. An unknown name raises `ValueError`.
    DType
}

named_class! {
    /// A device, such as `cuda:1`. `str` gives its name. An unknown name raises `ValueError`.
    Device
}

/// A tensor on any device, which shares the memory of the array that it is made from.
///
/// `numpy.asarray` and any library's `from_dlpack` take it with no copy. Making one from what is no
/// array raises `TypeError`.
#[pyclass(frozen, module = "opdock")]
pub struct Tensor(
    pub opdock::Tensor,
    /// Whether it is another library's memory on a device.
    pub bool,
);

impl From<opdock::Tensor> for Tensor {
    fn from(tensor: opdock::Tensor) -> Self {
        Self(tensor, false)
    }
}

#[pymethods]
impl Tensor {
    #[new]
    fn new(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut converter = Converter::new(array.py());
        let tensor = converter.tensor(array)?;
        let is_borrowed = array.cast::<Self>().map_or(!tensor.device().is_cpu(), |it| it.get().1);
        converter.catch_up(tensor.device()).map(|()| Self(tensor, is_borrowed))
    }

    /// The size of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The step along each axis, in elements.
    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &*self.0.strides())
    }

    /// The type of the elements.
    #[getter]
    fn dtype(&self) -> DType {
        DType(self.0.dtype())
    }

    /// Where the elements are.
    #[getter]
    fn device(&self) -> Device {
        Device(self.0.device())
    }

    /// Whether writing to it is forbidden.
    #[getter]
    fn read_only(&self) -> bool {
        self.0.is_read_only()
    }

    /// The address of the first element.
    fn data_ptr(&self) -> usize {
        self.0.data_ptr().addr()
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (own, cpu) = (self.0.device(), opdock::Device::CPU);
        let device = dl_device.map_or(own, |(kind, index)| opdock::Device::new(kind, index));
        if device != own && (device != cpu || copy == Some(false)) {
            let message = format!(
                "the tensor is on {own}, and can be given only there, or as a copy on the CPU"
            );
            return Err(PyBufferError::new_err(message));
        }
        if order::is_cuda(device) && stream.is_some_and(|it| it == 0 || it < -1) {
            return Err(PyValueError::new_err(
                "`stream` must be a stream of CUDA, 1 for the legacy one, or -1",
            ));
        }
        let is_copied = device != own || copy == Some(true);
        let export = || {
            let backend = || {
                serving(own)?.ok_or_else(|| {
                    error!(BufferError, "no backend serves {own}, so it cannot be copied")
                })
            };
            let tensor = match (is_copied, own.is_cpu(), device.is_cpu()) {
                (false, ..) => self.0.clone(),
                (_, true, _) => self.0.to_contiguous()?,
                (_, _, true) => backend()?.download(&self.0)?,
                _ => backend()?.upload(&self.0)?,
            };
            let stream = (stream != Some(-1)).then(|| stream.unwrap_or(0) as *mut c_void);
            // SAFETY: by DLPack's protocol, the stream is the consumer's on that device.
            unsafe { order::hand_over(&tensor, stream) }.map(|()| tensor)
        };
        let tensor =
            if own.is_cpu() && !is_copied { self.0.clone() } else { py.detach(export).raise()? };
        crate::torch::check_export(py, &tensor)?;
        protocols::capsule(py, tensor, max_version.is_some_and(|(major, _)| major >= 1), is_copied)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        (self.0.device().kind(), self.0.device().index())
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let array = numpy::array(py, &self.0)?;
        let dtype = dtype.map_or_else(|| array.getattr("dtype"), Ok)?;
        let options = [("copy", copy == Some(true))].into_py_dict(py)?;
        let converted = array.call_method("astype", (&dtype,), Some(&options))?;
        if copy == Some(false) && !converted.is(&array) {
            let message = format!("a {} tensor cannot be {dtype} without a copy", self.0.dtype());
            return Err(PyValueError::new_err(message));
        }
        Ok(converted)
    }

    fn __repr__(&self) -> String {
        format!("<opdock.Tensor {}{:?} on {}>", self.0.dtype(), self.0.shape(), self.0.device())
    }
}
