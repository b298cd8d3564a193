//! Reads the arguments that PyTorch's dispatcher passes to a kernel.

use crate::abi::{Handle, Torch, ask};
use crate::signature::{Argument, MeaningOfNone};
use crate::tensor::TorchTensor;
use opdock_core::{Result, Value, error};
use opdock_ops::schema::ScalarType;
use smallvec::SmallVec;

/// Owns the tensors that it has read. Whatever it is given is freed, even if it cannot be read.
pub(crate) struct Reader {
    torch: &'static Torch,
    tensors: SmallVec<[TorchTensor; 8]>,
}

impl Reader {
    #[inline]
    pub(crate) fn new(torch: &'static Torch) -> Self {
        Self { torch, tensors: SmallVec::new() }
    }

    /// The argument's value, or `None` if it is left to its default.
    ///
    /// # Safety
    /// `raw` is of the argument's type, and is not used again. The value goes only into a frame,
    /// which this outlives.
    #[inline]
    pub(crate) unsafe fn read(&mut self, argument: &Argument, raw: u64) -> Result<Option<Value>> {
        // SAFETY: the argument says which layers `raw` has: a box, a list, and an item.
        unsafe {
            let present = match argument.none {
                MeaningOfNone::NotAllowed => Some(raw),
                _ => self.torch.unboxed(raw),
            };
            match present {
                None => Ok((argument.none == MeaningOfNone::Itself).then_some(Value::NONE)),
                Some(list) if argument.is_list => self.list(argument, list as Handle).map(Some),
                Some(item) => self.item(argument, item).map(Some),
            }
        }
    }

    /// # Safety
    /// As for `read`, of a list.
    #[inline(never)]
    unsafe fn list(&mut self, argument: &Argument, list: Handle) -> Result<Value> {
        let torch = self.torch;
        // SAFETY: the list is ours, and each of its items is taken once before it is freed.
        unsafe {
            let count = ask!(torch, torch_list_size(list))?;
            let item = |at| self.item(argument, ask!(torch, torch_list_get_item(list, at))?);
            let items: Vec<Result<Value>> = (0..count).map(item).collect();
            (torch.functions.torch_delete_list)(list);
            items.into_iter().collect::<Result<Vec<_>>>().map(Value::from)
        }
    }

    /// # Safety
    /// As for `read`, of what is neither optional nor a list.
    #[inline]
    unsafe fn item(&mut self, argument: &Argument, raw: u64) -> Result<Value> {
        Ok(match argument.scalar {
            // SAFETY: the handle is ours, and is kept for as long as the frame.
            None => unsafe {
                let tensor = TorchTensor::adopt(self.torch, raw as Handle);
                let lent = tensor.lend(argument.is_written);
                self.tensors.push(tensor);
                lent?
            },
            Some(ScalarType::Float) => f64::from_bits(raw).into(),
            Some(ScalarType::Bool) => (raw as u8 != 0).into(),
            Some(ScalarType::DType) => self.torch.dtype_of(raw as i32)?.into(),
            Some(ScalarType::Device) => {
                self.torch.device_of((raw >> 32) as i32, raw as i32)?.into()
            }
            // SAFETY: the handle is a string's, and is ours.
            Some(ScalarType::Str) => unsafe { self.text(raw as Handle) }?,
            Some(_) => raw.cast_signed().into(),
        })
    }

    /// # Safety
    /// The handle is a string's, and is not used again.
    #[inline(never)]
    unsafe fn text(&self, handle: Handle) -> Result<Value> {
        let torch = self.torch;
        // SAFETY: a string has as many bytes as it says, and they are copied before it is freed.
        unsafe {
            let start = ask!(torch, torch_string_c_str(handle))?.cast::<u8>();
            let bytes =
                std::slice::from_raw_parts(start, ask!(torch, torch_string_length(handle))?);
            let text = str::from_utf8(bytes).map(Value::from);
            (torch.functions.torch_delete_string)(handle);
            text.map_err(|_| error!(ValueError, "it is not UTF-8"))
        }
    }
}
