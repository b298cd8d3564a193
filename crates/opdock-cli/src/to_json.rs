//! Shows any value as JSON. It is written as it is made, as a tensor's text may not fit in memory.
//!
//! A tensor is nested lists, a complex number is `[real, imaginary]`, bytes are a list of numbers,
//! and an object is its type with its fields. JSON has no `NaN` or `Infinity`, so those are strings.

use half::{bf16, f16};
use opdock::{BigInt, DType, Device, Object, Result, TensorRef, Value, abi, ensure, json};
use serde_json::json;
use std::fmt::{Debug, Display};
use std::io::Write;

type Output<'a> = &'a mut dyn Write;

/// A value as one line of JSON.
pub fn value(value: &Value) -> Result<String> {
    text_of(value, &mut Vec::new())
}

/// Writes what [`value`] gives.
pub fn write(output: Output<'_>, value: &Value) -> Result<()> {
    nested(output, value, &mut Vec::new())
}

fn text_of(value: &Value, around: &mut Vec<Object>) -> Result<String> {
    let mut text = Vec::new();
    nested(&mut text, value, around)?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

fn plain(output: Output<'_>, text: impl Display) -> Result<()> {
    Ok(write!(output, "{text}")?)
}

fn separated<T>(
    output: Output<'_>,
    [open, close]: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(Output<'_>, T) -> Result<()>,
) -> Result<()> {
    output.write_all(&[*open])?;
    for (at, item) in items.into_iter().enumerate() {
        if at > 0 {
            output.write_all(b",")?;
        }
        write(output, item)?;
    }
    Ok(output.write_all(&[*close])?)
}

fn bytes(output: Output<'_>, bytes: &[u8]) -> Result<()> {
    separated(output, b"[]", bytes, |output, byte| plain(output, byte))
}

/// A byte that is not UTF-8 becomes a lone surrogate, as with Python's `surrogateescape`.
fn string(output: Output<'_>, text: impl AsRef<[u8]>) -> Result<()> {
    plain(output, '"')?;
    for chunk in text.as_ref().utf8_chunks() {
        let mut rest = chunk.valid();
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(rest.floor_char_boundary(1 << 16));
            let quoted = json!(piece).to_string();
            plain(output, &quoted[1..quoted.len() - 1])?;
        }
        chunk.invalid().iter().try_for_each(|byte| write!(output, "\\udc{byte:02x}"))?;
    }
    plain(output, '"')
}

/// `Debug` gives the fewest digits that read back as the same number of that width.
fn float<T: Copy + Debug + Into<f64>>(output: Output<'_>, number: T) -> Result<()> {
    match number.into() {
        f64::INFINITY => string(output, "Infinity"),
        f64::NEG_INFINITY => string(output, "-Infinity"),
        wide if wide.is_nan() => string(output, "NaN"),
        _ => Ok(write!(output, "{number:?}")?),
    }
}

fn nested(output: Output<'_>, value: &Value, around: &mut Vec<Object>) -> Result<()> {
    if let Some(text) = value.as_string_bytes() {
        return string(output, text);
    } else if let Some(contents) = value.as_bytes() {
        return bytes(output, contents);
    } else if let Some(elements) = value.as_tensor() {
        return tensor(output, elements);
    }
    match (value.type_index(), value.as_object()) {
        (abi::kTVMFFINone, _) => plain(output, "null"),
        (abi::kTVMFFIBool, _) => plain(output, value.get::<bool>()?),
        (abi::kTVMFFIInt | abi::kTVMFFIBigInt, _) => plain(output, value.get::<BigInt>()?),
        (abi::kTVMFFIFloat, _) => float(output, value.get::<f64>()?),
        (abi::kTVMFFIDataType, _) => string(output, value.get::<DType>()?.to_string()),
        (abi::kTVMFFIDevice, _) => string(output, value.get::<Device>()?.to_string()),
        (_, None) => string(output, format!("{value:?}")),
        (_, Some(object)) if around.contains(object) => string(output, "(a cycle)"),
        (_, Some(object)) => {
            let limit = json::MAX_DEPTH;
            ensure!(around.len() < limit, ValueError, "the value is nested over {limit} deep");
            around.push(object.clone());
            contents(output, value, object, around)?;
            around.pop();
            Ok(())
        }
    }
}

fn contents(
    output: Output<'_>,
    value: &Value,
    object: &Object,
    around: &mut Vec<Object>,
) -> Result<()> {
    if let Some(items) = value.items() {
        return separated(output, b"[]", &*items, |output, item| nested(output, item, around));
    } else if let Some(entries) = value.entries() {
        return members(output, &entries, around);
    }
    let info = object.type_info()?;
    let fields = info.fields().map(|field| Ok((field.name().into(), field.get(object)?)));
    write!(output, r#"{{"type":{},"fields":"#, json!(info.key()))?;
    members(output, &fields.collect::<Result<Vec<_>>>()?, around)?;
    plain(output, '}')
}

fn members(output: Output<'_>, entries: &[(Value, Value)], around: &mut Vec<Object>) -> Result<()> {
    separated(output, b"{}", entries, |output, (key, value)| {
        let key = text_of(key, around)?;
        if key.starts_with('"') { plain(output, key) } else { string(output, key) }?;
        plain(output, ':')?;
        nested(output, value, around)
    })
}

/// Writes one element, given its bytes.
type Element = fn(Output<'_>, &[u8]) -> Result<()>;

fn element(dtype: DType) -> Option<Element> {
    macro_rules! read {
        ($type:ty, $bytes:expr) => {
            <$type>::from_le_bytes($bytes.try_into().unwrap_or_default())
        };
    }
    Some(match dtype {
        DType::BOOL => |output, bytes| plain(output, bytes != [0]),
        DType::I8 => |output, bytes| plain(output, read!(i8, bytes)),
        DType::I16 => |output, bytes| plain(output, read!(i16, bytes)),
        DType::I32 => |output, bytes| plain(output, read!(i32, bytes)),
        DType::I64 => |output, bytes| plain(output, read!(i64, bytes)),
        DType::U8 => |output, bytes| plain(output, read!(u8, bytes)),
        DType::U16 => |output, bytes| plain(output, read!(u16, bytes)),
        DType::U32 => |output, bytes| plain(output, read!(u32, bytes)),
        DType::U64 => |output, bytes| plain(output, read!(u64, bytes)),
        DType::F16 => |output, bytes| float(output, read!(f16, bytes).to_f32()),
        DType::BF16 => |output, bytes| float(output, read!(bf16, bytes).to_f32()),
        DType::F32 => |output, bytes| float(output, read!(f32, bytes)),
        DType::F64 => |output, bytes| float(output, read!(f64, bytes)),
        DType::COMPLEX64 => |output, bytes| {
            separated(output, b"[]", bytes.chunks(4), |output, it| float(output, read!(f32, it)))
        },
        DType::COMPLEX128 => |output, bytes| {
            separated(output, b"[]", bytes.chunks(8), |output, it| float(output, read!(f64, it)))
        },
        _ => return None,
    })
}

fn rows(output: Output<'_>, bytes: &[u8], shape: &[usize], element: Element) -> Result<()> {
    let Some((&count, inner)) = shape.split_first() else { return element(output, bytes) };
    let size = bytes.len() / count.max(1);
    separated(output, b"[]", 0..count, |output, at| {
        rows(output, &bytes[at * size..][..size], inner, element)
    })
}

/// A tensor's elements as nested lists. Where they cannot be shown, a description of it.
fn tensor(output: Output<'_>, elements: &TensorRef) -> Result<()> {
    let (dtype, shape, device) = (elements.dtype(), elements.shape(), elements.device());
    if device.is_cpu() && !elements.is_contiguous() {
        return tensor(output, &*elements.to_contiguous()?);
    }
    if let Some(element) =
        element(dtype).filter(|_| device.is_cpu() && shape.len() <= json::MAX_DEPTH)
    {
        return rows(output, elements.as_bytes()?, shape, element);
    }
    let [dtype, shape] = [json!(dtype.to_string()), json!(shape)];
    write!(output, r#"{{"dtype":{dtype},"shape":{shape},"device":{}"#, json!(device.to_string()))?;
    if device.is_cpu() {
        plain(output, r#","bytes":"#)?;
        bytes(output, elements.as_bytes()?)?;
    }
    plain(output, '}')
}
