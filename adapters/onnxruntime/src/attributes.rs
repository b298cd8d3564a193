//! A node's attributes as an op's parameters.

use crate::api::{Api, ask, c_text, call, dtype_of};
use opdock::abi::kTVMFFIInt;
use opdock::ops::schema::{Scalar, ScalarType};
use opdock::{Result, Value, error, fail};
use ort_sys::OrtKernelInfo;
use std::ffi::{CStr, c_char};
use std::ptr::null_mut;

/// The attribute of this name in the form that the parameter takes, if the node has one.
///
/// # Safety
/// `info` is a node's.
pub(crate) unsafe fn read(
    api: Api,
    info: *const OrtKernelInfo,
    name: &str,
    declared: &Scalar,
) -> Result<Option<Value>> {
    // SAFETY: the caller passes a node's live `info`, and the name outlives the call.
    let Some(value) = unsafe { find(api, info, c_text(name).as_ptr()) }? else { return Ok(None) };
    Ok(Some(match value.items() {
        Some(items) => {
            items.iter().map(|it| convert(it, declared.item)).collect::<Result<Vec<_>>>()?.into()
        }
        None => convert(&value, declared.item)?,
    }))
}

/// ONNX gives bools and dtypes as integers. A float may be a string, as ONNX's have only 32 bits.
fn convert(value: &Value, to: ScalarType) -> Result<Value> {
    let number = (value.type_index() == kTVMFFIInt).then(|| value.get::<i64>()).transpose()?;
    Ok(match (to, number, value.to_str()) {
        (ScalarType::Bool, Some(flag @ (0 | 1)), _) => (flag == 1).into(),
        (ScalarType::Bool, Some(other), _) => fail!(ValueError, "a bool is 0 or 1, not {other}"),
        (ScalarType::DType, Some(number), _) => dtype_of(number)?.into(),
        (ScalarType::Float, _, Ok(text)) => {
            text.parse::<f64>().map_err(|_| error!(ValueError, "{text:?} is not a number"))?.into()
        }
        _ => value.clone(),
    })
}

/// ONNX Runtime gives the same error for an attribute of another type as for a missing one. So each
/// type is tried, or a parameter of the wrong type would silently take its default.
///
/// # Safety
/// `info` is a node's, and `name` is a C string.
unsafe fn find(api: Api, info: *const OrtKernelInfo, name: *const c_char) -> Result<Option<Value>> {
    let table = api.table();
    // SAFETY: `info` and `name` are valid, and what the allocator gives is copied, then freed.
    unsafe {
        if let Ok(number) = ask!(api, KernelInfoGetAttribute_int64(info, name)) {
            return Ok(Some(number.into()));
        } else if let Ok(number) = ask!(api, KernelInfoGetAttribute_float(info, name)) {
            return Ok(Some(number.into()));
        } else if ask!(api, KernelInfoGetAttribute_string(info, name, null_mut())).is_ok() {
            let text = api
                .text(|text, size| (table.KernelInfoGetAttribute_string)(info, name, text, size));
            return text.map(|it| Some(it.into()));
        }
        let allocator = ask!(api, GetAllocatorWithDefaultOptions())?;
        if let Ok(tensor) = ask!(api, KernelInfoGetAttribute_tensor(info, name, allocator)) {
            (table.ReleaseValue)(tensor);
            fail!(TypeError, "it is a tensor, but must be a number, a string or a list");
        }
        let mut texts = null_mut();
        let strings =
            ask!(api, KernelInfoGetAttributeArray_string(info, name, allocator, &mut texts)).map(
                |count| {
                    let take = |text: *mut c_char| {
                        let value = CStr::from_ptr(text).to_str().map(Value::from);
                        call!(api, AllocatorFree(allocator, text.cast()))?;
                        value.map_err(|_| error!(ValueError, "it is not UTF-8"))
                    };
                    let all: Vec<_> = (0..count).map(|at| take(*texts.add(at))).collect();
                    _ = (count > 0).then(|| call!(api, AllocatorFree(allocator, texts.cast())));
                    all.into_iter().collect::<Result<Vec<_>>>()
                },
            );
        let lists = [
            values(api.array(|items, count| {
                (table.KernelInfoGetAttributeArray_int64)(info, name, items, count)
            })),
            values(api.array(|items, count| {
                (table.KernelInfoGetAttributeArray_float)(info, name, items, count)
            })),
            strings.ok().transpose()?,
        ];
        // A list of another type may be read as empty.
        Ok(lists.into_iter().flatten().max_by_key(Vec::len).map(Value::from))
    }
}

fn values<T: Into<Value>>(numbers: Result<Vec<T>>) -> Option<Vec<Value>> {
    Some(numbers.ok()?.into_iter().map(Into::into).collect())
}
