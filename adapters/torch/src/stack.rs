//! Reads the arguments that PyTorch's dispatcher passes to a kernel.

use crate::abi::{Handle, Torch, ask};
use crate::signature::{Argument, MeaningOfNone};
use crate::tensor::TorchTensor;
use opdock_core::{Result, Value, error};
use opdock_ops::schema::ScalarType;

/// An argument, which frees what it has from PyTorch when it is dropped.
pub(crate) enum Item {
    /// It is left to its default.
    Default,
    Plain(Value),
    Tensor(TorchTensor),
    Tensors(Vec<TorchTensor>),
}

/// Whatever this is given is freed, even if it cannot be read.
///
/// # Safety
/// `raw` is of the argument's type, and is not used again.
#[inline(always)]
pub(crate) unsafe fn read(torch: &'static Torch, argument: &Argument, raw: u64) -> Result<Item> {
    // SAFETY: the argument says which layers `raw` has: a box, a list, and a tensor or a scalar.
    unsafe {
        let present = match argument.none {
            MeaningOfNone::NotAllowed => Some(raw),
            _ => torch.unboxed(raw),
        };
        let tensor = |raw| TorchTensor::adopt(torch, raw as Handle);
        Ok(match (present, argument.scalar, argument.is_list) {
            (None, ..) if argument.none == MeaningOfNone::Default => Item::Default,
            (None, ..) => Item::Plain(Value::NONE),
            (Some(raw), None, false) => Item::Tensor(tensor(raw)),
            (Some(raw), None, true) => {
                Item::Tensors(list(torch, raw)?.into_iter().map(tensor).collect())
            }
            (Some(raw), Some(kind), false) => Item::Plain(scalar(torch, kind, raw)?),
            (Some(raw), Some(kind), true) => {
                let all: Vec<_> =
                    list(torch, raw)?.into_iter().map(|it| scalar(torch, kind, it)).collect();
                Item::Plain(all.into_iter().collect::<Result<Vec<_>>>()?.into())
            }
        })
    }
}

/// # Safety
/// `raw` is a list, and is not used again.
#[inline(never)]
unsafe fn list(torch: &Torch, raw: u64) -> Result<Vec<u64>> {
    let list = raw as Handle;
    // SAFETY: the list is ours. Freeing it does not free its items.
    unsafe {
        let items = (0..ask!(torch, torch_list_size(list))?)
            .map(|at| ask!(torch, torch_list_get_item(list, at)));
        let items = items.collect();
        (torch.functions.torch_delete_list)(list);
        items
    }
}

/// # Safety
/// `raw` is of this kind, and is not used again.
#[inline]
unsafe fn scalar(torch: &Torch, kind: ScalarType, raw: u64) -> Result<Value> {
    Ok(match kind {
        ScalarType::Float => f64::from_bits(raw).into(),
        ScalarType::Bool => (raw as u8 != 0).into(),
        ScalarType::DType => torch.dtype_of(raw as i32)?.into(),
        ScalarType::Device => torch.device_of((raw >> 32) as i32, raw as i32)?.into(),
        // SAFETY: a string has as many bytes as it says, and they are copied before it is freed.
        ScalarType::Str => unsafe {
            let handle = raw as Handle;
            let start = ask!(torch, torch_string_c_str(handle))?.cast::<u8>();
            let bytes =
                std::slice::from_raw_parts(start, ask!(torch, torch_string_length(handle))?);
            let text = str::from_utf8(bytes).map(Value::from);
            (torch.functions.torch_delete_string)(handle);
            text.map_err(|_| error!(ValueError, "it is not UTF-8"))?
        },
        _ => raw.cast_signed().into(),
    })
}
