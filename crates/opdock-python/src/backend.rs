//! `opdock.Backend`.

use crate::convert::Converter;
use crate::errors::Raise;
use crate::op::Op;
use crate::tensor::{DType, Device, Tensor};
use opdock::backends::{self as manager, Instance};
use pyo3::prelude::*;
use std::collections::BTreeMap;

/// A device's driver. Run an op on it with `op.on(backend)`.
#[pyclass(frozen, module = "opdock")]
pub struct Backend(pub Instance);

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
        let dtype = dtype.map(DType::new).transpose()?.map_or(opdock::DType::F32, |dtype| dtype.0);
        py.detach(|| self.0.zeros(dtype, &shape)).map(Tensor).raise()
    }

    /// A copy on the device.
    fn upload(&self, array: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        let mut converter = Converter::new(array.py());
        let tensor = converter.tensor(array)?;
        converter.run(true, || self.0.upload(&tensor)).map(Tensor)
    }

    /// A copy in main memory.
    fn download(&self, tensor: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        let mut converter = Converter::new(tensor.py());
        let tensor = converter.tensor(tensor)?;
        converter.run(true, || self.0.download(&tensor)).map(Tensor)
    }

    /// Waits for the work that is queued.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.synchronize()).raise()
    }

    /// Whether the op has a kernel for the device.
    fn supports(&self, op: &Op) -> PyResult<bool> {
        self.0.supports(&op.inner).raise()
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

/// Creates a backend from `name[:options]`, such as `opencl:0` or `auto`.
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
