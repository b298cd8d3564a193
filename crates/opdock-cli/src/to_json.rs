//! Shows any value as JSON.
//!
//! A tensor is nested lists, a complex number is `[real, imaginary]`, bytes are a list of numbers,
//! and an object is its type with its fields. JSON has no `NaN` or `Infinity`, so those are strings.

use half::{bf16, f16};
use opdock::{BigInt, DType, Device, Object, Result, TensorRef, Value, abi, ensure, json};
use serde_json::json;
use std::fmt::Debug;

/// A value as one line of JSON.
pub fn value(value: &Value) -> Result<String> {
    nested(value, &mut Vec::new())
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}

fn string(text: impl ToString) -> String {
    json!(text.to_string()).to_string()
}

/// `Debug` gives the fewest digits that read back as the same number of that width.
fn float<T: Copy + Debug + Into<f64>>(number: T) -> String {
    match number.into() {
        f64::INFINITY => string("Infinity"),
        f64::NEG_INFINITY => string("-Infinity"),
        wide if wide.is_nan() => string("NaN"),
        _ => format!("{number:?}"),
    }
}

fn nested(value: &Value, around: &mut Vec<Object>) -> Result<String> {
    if let Some(text) = value.as_string_bytes() {
        return Ok(string(String::from_utf8_lossy(text)));
    } else if let Some(bytes) = value.as_bytes() {
        return Ok(list(bytes.iter().map(u8::to_string)));
    } else if let Some(elements) = value.as_tensor() {
        return tensor(elements);
    }
    Ok(match (value.type_index(), value.as_object()) {
        (abi::kTVMFFINone, _) => "null".to_owned(),
        (abi::kTVMFFIBool, _) => value.get::<bool>()?.to_string(),
        (abi::kTVMFFIInt | abi::kTVMFFIBigInt, _) => value.get::<BigInt>()?.to_string(),
        (abi::kTVMFFIFloat, _) => float(value.get::<f64>()?),
        (abi::kTVMFFIDataType, _) => string(value.get::<DType>()?),
        (abi::kTVMFFIDevice, _) => string(value.get::<Device>()?),
        (_, None) => string(format!("{value:?}")),
        (_, Some(object)) if around.contains(object) => string("(a cycle)"),
        (_, Some(object)) => {
            let limit = json::MAX_DEPTH;
            ensure!(around.len() < limit, ValueError, "the value is nested over {limit} deep");
            around.push(object.clone());
            let text = contents(value, object, around)?;
            around.pop();
            text
        }
    })
}

fn contents(value: &Value, object: &Object, around: &mut Vec<Object>) -> Result<String> {
    if let Some(items) = value.items() {
        let items = items.iter().map(|item| nested(item, around)).collect::<Result<Vec<_>>>()?;
        return Ok(list(items.into_iter()));
    }
    let Some(entries) = value.entries() else {
        let info = object.type_info()?;
        let fields = info.fields().map(|field| Ok((field.name().into(), field.get(object)?)));
        let fields = members(&fields.collect::<Result<Vec<_>>>()?, around)?;
        return Ok(format!(r#"{{"type":{},"fields":{fields}}}"#, string(info.key())));
    };
    members(&entries, around)
}

fn members(entries: &[(Value, Value)], around: &mut Vec<Object>) -> Result<String> {
    let members = entries.iter().map(|(key, value)| {
        let key = nested(key, around)?;
        let key = if key.starts_with('"') { key } else { string(key) };
        Ok(format!("{key}:{}", nested(value, around)?))
    });
    Ok(format!("{{{}}}", members.collect::<Result<Vec<_>>>()?.join(",")))
}

/// How to show the bytes of one element.
fn element(dtype: DType) -> Option<fn(&[u8]) -> String> {
    macro_rules! read {
        ($type:ty, $bytes:expr) => {
            <$type>::from_le_bytes($bytes.try_into().unwrap_or_default())
        };
    }
    Some(match dtype {
        DType::BOOL => |bytes| (bytes != [0]).to_string(),
        DType::I8 => |bytes| read!(i8, bytes).to_string(),
        DType::I16 => |bytes| read!(i16, bytes).to_string(),
        DType::I32 => |bytes| read!(i32, bytes).to_string(),
        DType::I64 => |bytes| read!(i64, bytes).to_string(),
        DType::U8 => |bytes| read!(u8, bytes).to_string(),
        DType::U16 => |bytes| read!(u16, bytes).to_string(),
        DType::U32 => |bytes| read!(u32, bytes).to_string(),
        DType::U64 => |bytes| read!(u64, bytes).to_string(),
        DType::F16 => |bytes| float(read!(f16, bytes).to_f32()),
        DType::BF16 => |bytes| float(read!(bf16, bytes).to_f32()),
        DType::F32 => |bytes| float(read!(f32, bytes)),
        DType::F64 => |bytes| float(read!(f64, bytes)),
        DType::COMPLEX64 => |bytes| list(bytes.chunks(4).map(|part| float(read!(f32, part)))),
        DType::COMPLEX128 => |bytes| list(bytes.chunks(8).map(|part| float(read!(f64, part)))),
        _ => return None,
    })
}

/// A tensor's elements as nested lists. Where they cannot be shown, a description of it.
pub fn tensor(tensor: &TensorRef) -> Result<String> {
    fn rows(bytes: &[u8], shape: &[usize], show: fn(&[u8]) -> String) -> String {
        let Some((&count, inner)) = shape.split_first() else { return show(bytes) };
        let size = bytes.len() / count.max(1);
        list((0..count).map(|at| rows(&bytes[at * size..][..size], inner, show)))
    }
    let (dtype, shape, device) = (tensor.dtype(), tensor.shape(), tensor.device());
    let mut description =
        json!({"dtype": dtype.to_string(), "shape": shape, "device": device.to_string()});
    if device.is_cpu() {
        let copy = tensor.to_contiguous()?;
        match element(dtype).filter(|_| shape.len() <= json::MAX_DEPTH) {
            Some(show) => return Ok(rows(copy.as_bytes()?, shape, show)),
            None => description["bytes"] = copy.as_bytes()?.into(),
        }
    }
    Ok(description.to_string())
}
