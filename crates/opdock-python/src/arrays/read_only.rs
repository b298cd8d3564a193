//! A raw function does not say what it writes, so its read-only tensors are checked afterwards.

use super::shared::{addresses, spanned_bytes};
use opdock::internal::try_copy;
use opdock::{Result, Tensor, Value, error};
use std::ops::Range;

/// A larger tensor, such as a mapped file of weights, would cost more to check than to use.
const MAX_BYTES: usize = 1 << 20;

#[inline]
pub fn is_read_only(value: &Value) -> bool {
    value.downcast_ref().is_some_and(Tensor::is_read_only)
}

/// Whether only a forbidden write can change the bytes that the tensor spans.
fn is_checked(tensor: &Tensor, args: &[Value]) -> bool {
    let mut writable = args.iter().filter(|arg| !is_read_only(arg)).filter_map(Value::as_tensor);
    let (ours, meets) =
        (addresses(tensor), |a: &Range<usize>, b: Range<usize>| a.start < b.end && b.start < a.end);
    tensor.is_read_only()
        && tensor.device().is_cpu()
        && ours.len() <= tensor.byte_len().min(MAX_BYTES)
        && !writable.any(|other| meets(&ours, addresses(other)))
}

/// Runs `call`. If it changes a read-only argument, that is undone and the call fails.
#[cold]
pub fn undoing_writes(args: &[Value], call: impl FnOnce() -> Result<Value>) -> Result<Value> {
    let mut copies = Vec::new();
    for (at, arg) in args.iter().enumerate() {
        if let Some(tensor) = arg.downcast_ref().filter(|tensor| is_checked(tensor, args)) {
            // SAFETY: the tensor is in main memory, and the call has not started.
            copies.push((at, tensor, try_copy(unsafe { spanned_bytes(tensor) })?));
        }
    }
    let mut result = call();
    for (at, tensor, before) in copies {
        // SAFETY: the call has ended, and memory that it has written can be written again.
        unsafe {
            if spanned_bytes(tensor) != before {
                let start = tensor.as_raw().data.byte_offset(tensor.span().start);
                start.cast::<u8>().copy_from_nonoverlapping(before.as_ptr(), before.len());
                result = Err(error!(
                    ValueError,
                    "argument {at}: the tensor is read-only, but the function writes to it"
                ));
            }
        }
    }
    result
}
