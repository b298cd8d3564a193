//! `--backend`: where a command runs, and how its tensors get there and back.

use opdock::backends::{self, OpenBackend};
use opdock::ops::Op;
use opdock::ops::schema::{Arity, Param};
use opdock::{Array, Map, Result, Tensor, TensorRef, Value};

pub fn create(config: &str) -> Result<OpenBackend> {
    // SAFETY: installing a backend is how the user says that it is trusted.
    unsafe { backends::create(config) }
}

/// The option of every command that runs kernels.
#[derive(clap::Args)]
pub struct Placement {
    /// Where to run, such as `opencl`, `cuda:1`, `cpu:threads=4` or `auto` (see `opdock backends`)
    #[arg(long, value_name = "CONFIG", default_value = "cpu")]
    backend: String,
}

impl Placement {
    /// Call this before loading a library, which may embed code for the backend's device.
    pub fn open(&self) -> Result<OpenBackend> {
        create(&self.backend).map(|backend| backend.check_ranges(true))
    }
}

/// Moves a tensor to the backend's device, unless it is there.
pub fn move_there(backend: &OpenBackend, tensor: &mut Tensor) -> Result<()> {
    if tensor.device() != backend.device() {
        *tensor = backend.upload(tensor)?;
    }
    Ok(())
}

/// Moves a tensor to main memory, if it is on the backend's device.
pub fn move_back(backend: &OpenBackend, tensor: &mut Tensor) -> Result<()> {
    if tensor.device() == backend.device() && !tensor.device().is_cpu() {
        *tensor = backend.download(tensor)?;
    }
    Ok(())
}

/// An op's inputs with their tensors copied to the backend's device, or to main memory if they
/// stay there.
pub fn uploaded(backend: &OpenBackend, op: &Op, inputs: &[Value]) -> Result<Vec<Value>> {
    let place = |(param, input): (&Param, &Value)| {
        let Some(declared) = param.tensor() else { return Ok(input.clone()) };
        let copy = |(_, tensor): (_, &TensorRef)| {
            if declared.on_cpu { tensor.to_contiguous() } else { backend.upload(tensor) }
        };
        let mut copies = input.tensors().map(copy).collect::<Result<Vec<_>>>()?;
        Ok(if declared.arity == Arity::Variadic { copies.into() } else { copies.pop().into() })
    };
    op.schema().inputs().iter().zip(inputs).map(place).collect()
}

/// A result with its tensors in main memory, those in arrays and maps too.
pub fn fetched(backend: &OpenBackend, value: &Value) -> Result<Value> {
    // Deeper nesting is left as it is, so that no result can overflow the stack.
    fn fetch(backend: &OpenBackend, value: &Value, depth: u32) -> Result<Value> {
        let inner = |value| fetch(backend, value, depth - 1);
        if let Some(mut tensor) = value.downcast_ref::<Tensor>().cloned() {
            move_back(backend, &mut tensor).map(|()| tensor.into())
        } else if depth == 0 || backend.device().is_cpu() {
            Ok(value.clone())
        } else if let Some(items) = value.downcast_ref::<Array>() {
            items.iter().map(inner).collect::<Result<Array>>().map(Value::from)
        } else if let Some(map) = value.downcast_ref::<Map>() {
            let entries = map.iter().map(|(key, value)| Ok((key.clone(), inner(value)?)));
            entries.collect::<Result<Map>>().map(Value::from)
        } else {
            Ok(value.clone())
        }
    }
    fetch(backend, value, 64)
}
