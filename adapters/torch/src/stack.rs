//! Reads the arguments that PyTorch's dispatcher passes to a kernel.

use crate::signature::{Argument, MeaningOfNone};
use opdock_core::{Result, Value};
use opdock_ops::schema::ScalarType;
use opdock_torch_abi::{Handle, Torch, TorchTensor};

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
                Item::Tensors(torch.take_items(raw)?.into_iter().map(tensor).collect())
            }
            (Some(raw), Some(kind), false) => Item::Plain(scalar(torch, kind, raw)?),
            (Some(raw), Some(kind), true) => {
                let all: Vec<_> =
                    torch.take_items(raw)?.into_iter().map(|it| scalar(torch, kind, it)).collect();
                Item::Plain(all.into_iter().collect::<Result<Vec<_>>>()?.into())
            }
        })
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
        // SAFETY: it is a string, and is given up.
        ScalarType::Str => unsafe { torch.take_text(raw) }?,
        _ => raw.cast_signed().into(),
    })
}
