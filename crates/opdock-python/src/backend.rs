//! `opdock.Backend`.

use crate::convert::{Converter, Values};
use crate::errors::Raise;
use crate::streams::{self, Event, Graph, Stream, Transfer};
use crate::tensor::{DType, Device, Tensor};
use crate::torch::Access;
use opdock::backends::{self as manager, Handle, OpenBackend};
use opdock::{TensorViewMut, ensure};
use pyo3::prelude::*;
use std::collections::BTreeMap;

/// A device's driver. Run an op on it with `op.on(backend)`.
///
/// Its methods, and those of its streams, events and graphs, raise `MemoryError` if memory runs
/// out, and `RuntimeError` if the driver fails.
#[pyclass(frozen, module = "opdock")]
pub struct Backend(pub OpenBackend);

impl Backend {
    fn allocate(
        &self,
        py: Python<'_>,
        method: fn(&Handle, opdock::DType, &[usize]) -> opdock::Result<opdock::Tensor>,
        shape: &[usize],
        dtype: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Tensor> {
        let dtype = dtype.map(DType::new).transpose()?.map_or(opdock::DType::F32, |dtype| dtype.0);
        py.detach(|| method(&self.0, dtype, shape)).map(Tensor::from).raise()
    }
}

#[pymethods]
impl Backend {
    /// Its name, in lower case.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The device that it drives.
    #[getter]
    fn device(&self) -> Device {
        Device(self.0.device())
    }

    /// A tensor of zeros on the device. The dtype is float32 unless another is given.
    #[pyo3(signature = (shape, dtype = None))]
    fn zeros(
        &self,
        py: Python<'_>,
        shape: Vec<usize>,
        dtype: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Tensor> {
        self.allocate(py, Handle::zeros, &shape, dtype)
    }

    /// A tensor on the device that may hold anything, for later work on the current stream.
    #[pyo3(signature = (shape, dtype = None))]
    fn empty(
        &self,
        py: Python<'_>,
        shape: Vec<usize>,
        dtype: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Tensor> {
        self.allocate(py, Handle::empty, &shape, dtype)
    }

    /// A tensor of zeros in main memory that the device copies quickly.
    #[pyo3(signature = (shape, dtype = None))]
    fn pinned(
        &self,
        py: Python<'_>,
        shape: Vec<usize>,
        dtype: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Tensor> {
        self.allocate(py, Handle::pinned, &shape, dtype)
    }

    /// A packed copy on the device. Raises `ValueError` if the array is on another device.
    fn upload(&self, array: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        let mut converter = Converter::new(array.py());
        let tensor = converter.tensor(array)?;
        converter.run(true, || self.0.upload(&tensor)).map(Tensor::from)
    }

    /// A packed copy in main memory. Raises `ValueError` if the tensor is on another device.
    fn download(&self, tensor: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        let mut converter = Converter::new(tensor.py());
        let tensor = converter.tensor(tensor)?;
        converter.run(true, || self.0.download(&tensor)).map(Tensor::from)
    }

    /// Starts a copy to new pinned memory. Raises `ValueError` unless packed and on the device.
    fn start_download(&self, tensor: &Bound<'_, PyAny>) -> PyResult<Transfer> {
        let mut converter = Converter::new(tensor.py());
        let tensor = converter.tensor(tensor)?;
        let start =
            || self.0.start_download(&tensor, self.0.pinned(tensor.dtype(), tensor.shape())?);
        converter.run(true, start).map(|it| Transfer(Some(it).into()))
    }

    /// Copies into a tensor of the same dtype and shape, in the current stream's order. Raises
    /// `ValueError` if the two differ in those or overlap, or if the target is read-only.
    fn copy(&self, source: &Bound<'_, PyAny>, target: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, mut values) = (source.py(), Values::new(source.py()));
        let mut converter = Converter::new(py);
        converter.arguments(&[source.clone(), target.clone()], &mut values, |_| true)?;
        let [source, target] = [0, 1].map(|at| values[at].get::<opdock::Tensor>().raise());
        let (source, target) = (source?, target?);
        let copy = move || {
            ensure!(!target.is_read_only(), ValueError, "the target is read-only");
            ensure!(!source.overlaps(&target), ValueError, "the source and the target overlap");
            // SAFETY: the target is neither read-only nor part of the source. The Python program
            // keeps other threads away from it.
            self.0.copy(&source, &mut unsafe { TensorViewMut::from_ref(&target) }?)
        };
        converter.call(true, |at| Access::of(at == 1), copy)
    }

    /// Waits for the work on all of the device's streams.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.synchronize_device()).raise()
    }

    /// A new stream.
    fn stream(&self, py: Python<'_>) -> PyResult<Stream> {
        py.detach(|| self.0.stream()).map(|it| Stream(it.into())).raise()
    }

    /// An event after the work that is on the current stream.
    fn record(&self, py: Python<'_>) -> PyResult<Event> {
        py.detach(|| self.0.record()).map(Event).raise()
    }

    /// Records the work that a function queues, and runs none of it. Gives its result and the
    /// graph. Raises `NotImplementedError` if the backend has no graphs.
    fn capture(&self, py: Python<'_>, function: Py<PyAny>) -> PyResult<(Py<PyAny>, Graph)> {
        let capture = || self.0.capture(|| streams::call(&function));
        py.detach(capture).map(|(result, graph)| (result, Graph(graph))).raise()
    }

    /// What its pool of memory holds and has done.
    fn memory(&self, py: Python<'_>) -> PyResult<BTreeMap<String, u64>> {
        py.detach(|| self.0.memory()).raise()
    }

    /// Waits for the device, and gives the pool's idle memory back to the driver.
    fn empty_cache(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.empty_cache()).raise()
    }

    /// The calls and the seconds of each op that has run here.
    fn stats(&self) -> BTreeMap<String, (u64, f64)> {
        let all = self.0.stats().into_iter();
        all.map(|(op, stats)| (op, (stats.calls, stats.time.as_secs_f64()))).collect()
    }

    fn __repr__(&self) -> String {
        format!("<opdock.Backend {} on {}>", self.name(), self.0.device())
    }
}

/// Creates a backend from `name[:options]`, such as `opencl:0` or `auto`. Raises `LookupError` for
/// an unknown name, `ValueError` for a bad option, and `RuntimeError` if its driver cannot start.
#[pyfunction(name = "backend")]
#[pyo3(signature = (config, *, cpu_fallback = false, profiling = false, check_ranges = false))]
pub fn create_backend(
    py: Python<'_>,
    config: &str,
    cpu_fallback: bool,
    profiling: bool,
    check_ranges: bool,
) -> PyResult<Backend> {
    // SAFETY: installing a backend is how the user says that it is trusted.
    let backend = py.detach(|| unsafe { manager::create(config) }).raise()?;
    Ok(Backend(backend.cpu_fallback(cpu_fallback).profiling(profiling).check_ranges(check_ranges)))
}

/// The names of the backends that are built in or on disk.
#[pyfunction]
pub fn backends(py: Python<'_>) -> Vec<String> {
    py.detach(manager::list).into_iter().map(|listed| listed.name).collect()
}
