//! Whether a tensor's memory is there, stays there, and holds the values that PyTorch means.

use super::Item;
use crate::arrays::exchange::Exchange;
use crate::arrays::{protocols, shared};
use crate::interpreter::attached;
use opdock::{DType, Tensor};
use pyo3::exceptions::{PyBufferError, PyRuntimeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

static TENSOR: Item = Item::new("torch", "Tensor");
static EMPTY: Item = Item::new("torch", "empty");
static INT8: Item = Item::new("torch", "int8");
static UINT8: Item = Item::new("torch", "uint8");

const COMPLEX: u8 = 5;

#[cold]
fn no_memory(why: impl std::fmt::Display) -> PyErr {
    PyBufferError::new_err(format!(
        "the tensor has no plain memory ({why}): pass a dense tensor that has data or, \
         in a trace or a transform, call an op through `opdock.torch.register`"
    ))
}

/// PyTorch explains that a tensor has no memory in many ways, each with a C++ backtrace.
#[cold]
fn explain(py: Python<'_>, error: PyErr) -> PyErr {
    attached(py, || match error.is_instance_of::<PyRuntimeError>(py) {
        true => no_memory(error.value(py).to_string().lines().next().unwrap_or_default()),
        false => error,
    })
}

/// Refuses a subclass that decides for itself what its memory means, as a fake tensor does.
pub fn check_class(array: &Bound<'_, PyAny>) -> PyResult<()> {
    let (class, hook) = (array.get_type(), "__torch_dispatch__");
    if class.getattr(hook)?.is(TENSOR.get(array.py())?.getattr(hook)?) {
        return Ok(());
    }
    Err(no_memory(format_args!("it is a `{}`, which has its own `{hook}`", class.name()?)))
}

/// The `UntypedStorage` that owns a tensor's memory. The tensor itself may be given another.
pub struct Storage<'py> {
    pub object: Bound<'py, PyAny>,
    start: usize,
    len: usize,
}

#[inline]
fn address_of(storage: &Bound<'_, PyAny>) -> PyResult<usize> {
    storage.call_method0(intern!(storage.py(), "data_ptr"))?.extract()
}

impl<'py> Storage<'py> {
    #[inline]
    pub fn new(object: Bound<'py, PyAny>) -> PyResult<Self> {
        let len = object.call_method0(intern!(object.py(), "nbytes"))?.extract()?;
        Ok(Self { start: address_of(&object)?, len, object })
    }

    /// Fails unless each of the tensor's elements is inside.
    #[inline]
    pub fn check_holds(&self, tensor: &Tensor) -> PyResult<()> {
        let memory = shared::addresses(tensor);
        let is_inside = self.start <= memory.start && memory.end <= self.start + self.len;
        if tensor.is_empty() || is_inside && self.start != 0 {
            return Ok(());
        }
        Err(no_memory("its storage is absent, or was shrunk or moved"))
    }

    #[inline]
    pub fn has_moved(&self) -> PyResult<bool> {
        Ok(address_of(&self.object)? != self.start)
    }

    /// Stops `resize_` from moving main memory, for good. `numpy` is PyTorch's one way to ask.
    pub fn fix_size(&self) -> PyResult<()> {
        let py = self.object.py();
        if self.object.call_method0("resizable")?.is_truthy()? {
            let device = self.object.getattr("device")?;
            let options = [("dtype", UINT8.get(py)?), ("device", &device)].into_py_dict(py)?;
            let bytes = EMPTY.get(py)?.call((0,), Some(&options))?;
            bytes.call_method1("set_", (&self.object,))?.call_method0("numpy")?;
        }
        Ok(())
    }
}

/// Refuses a tensor whose memory does not hold its values as the dtype says.
#[inline]
fn check_meaning(array: &Bound<'_, PyAny>, dtype: DType) -> PyResult<()> {
    let py = array.py();
    let refuse = |advice| Err(PyBufferError::new_err(advice));
    if array.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
        return refuse("the tensor's memory is not negated yet; pass `resolve_neg()`");
    }
    if dtype.code() == COMPLEX && array.call_method0(intern!(py, "is_conj"))?.is_truthy()? {
        return refuse("the tensor's memory is not conjugated yet; pass `resolve_conj()`");
    }
    if dtype == DType::I8 || dtype == DType::U8 {
        let own = array.getattr(intern!(py, "dtype"))?;
        if !own.is(UINT8.get(py)?) && !own.is(INT8.get(py)?) {
            return refuse("PyTorch does not say how this dtype is stored; view it as `uint8`");
        }
    }
    Ok(())
}

/// A tensor that keeps the array and its storage alive. An older PyTorch has no `exchange`.
///
/// # Safety
/// `array` is a `torch.Tensor`, of the class that `exchange` was found on.
#[inline]
pub unsafe fn read<'py>(
    array: &Bound<'py, PyAny>,
    exchange: Option<Exchange>,
) -> PyResult<(Tensor, Storage<'py>)> {
    let py = array.py();
    let storage = array.call_method0(intern!(py, "untyped_storage")).and_then(Storage::new);
    let storage = storage.map_err(|error| explain(py, error))?;
    let share = |raw: &opdock::abi::DLTensor| {
        // SAFETY: a description has a stride for each axis, if it has any.
        let stride = |axis| (!raw.strides.is_null()).then(|| unsafe { *raw.strides.add(axis) });
        // SAFETY: the tensor is not used unless its memory is found to be the storage's.
        unsafe { shared::share(array, Some(&storage.object), raw, false, stride) }
    };
    // SAFETY: the array is of the table's class, and no Python code runs before the copy is made.
    let tensor = match exchange.and_then(|exchange| unsafe { exchange.describe(array) }) {
        Some(raw) => raw.and_then(|raw| share(&raw)),
        None => protocols::read_dlpack(&array.call_method0("detach")?)
            .and_then(|described| share(described.as_raw())),
    };
    let tensor = tensor.map_err(|error| explain(py, error))?;
    storage.check_holds(&tensor)?;
    check_meaning(array, tensor.dtype())?;
    Ok((tensor, storage))
}

fn has_negative_stride(tensor: &Tensor) -> bool {
    tensor.strides().iter().any(|stride| *stride < 0)
}

/// `torch.from_dlpack` aborts on a negative stride, and DLPack does not say who is asking.
pub fn check_export(py: Python<'_>, tensor: &Tensor) -> PyResult<()> {
    let caller = || {
        py.import("inspect")?
            .call_method0("currentframe")?
            .getattr("f_globals")?
            .get_item("__name__")
    };
    if has_negative_stride(tensor)
        && caller().is_ok_and(|name| name.to_string().starts_with("torch."))
    {
        let advice = "PyTorch cannot hold a negative stride; pass `copy=True`";
        return Err(PyBufferError::new_err(advice));
    }
    Ok(())
}

/// Whether PyTorch can hold a result exactly. It would forget that one is read-only.
pub fn can_hold(tensor: &Tensor) -> bool {
    let dtype = tensor.dtype();
    // The codes are DLPack's: ints, floats, bfloat, complex, bool, and the 8-bit and 4-bit floats.
    let has_dtype = matches!(
        (dtype.code(), dtype.bits(), dtype.lanes()),
        (0 | 1, 8 | 16 | 32 | 64, 1)
            | (2, 16 | 32 | 64, 1)
            | (4, 16, 1)
            | (COMPLEX, 32 | 64 | 128, 1)
            | (6 | 10..=14, 8, 1)
            | (17, 4, 2)
    );
    let is_aligned = tensor.data_ptr().addr().is_multiple_of(dtype.size().clamp(1, 8));
    has_dtype
        && !tensor.is_read_only()
        && !has_negative_stride(tensor)
        && (is_aligned || !tensor.device().has_addresses())
}
