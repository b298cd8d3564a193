//! Shows any value as JSON. It is written as it is made, as a tensor's text may not fit in memory.
//!
//! A tensor is nested lists, a complex number is `[real, imaginary]`, bytes are a list of numbers,
//! and an object is its type with its fields. JSON has no `NaN` or `Infinity`, so those are strings.

use half::{bf16, f16};
use opdock::{BigInt, DType, Device, Error, Object, Result, TensorRef, Value, abi, error, json};
use serde::ser::{Error as _, Serialize, SerializeMap, Serializer};
use serde_json::value::RawValue;
use std::cell::Cell;
use std::fmt::Debug;
use std::io::Write;

/// A value as one line of JSON.
pub fn value(value: &Value) -> Result<String> {
    let mut text = Vec::new();
    write(&mut text, value).map(|()| String::from_utf8_lossy(&text).into_owned())
}

/// Writes what [`value`] gives.
pub fn write(output: &mut impl Write, value: &Value) -> Result<()> {
    let failure = Cell::new(None);
    let written = serde_json::to_writer(output, &Shown { value, parent: None, failure: &failure });
    written.map_err(|error| failure.take().unwrap_or_else(|| std::io::Error::from(error).into()))
}

#[derive(Clone, Copy)]
struct Shown<'a> {
    value: &'a Value,
    parent: Option<&'a Shown<'a>>,
    /// Holds an error of ours, whose kind serde would lose.
    failure: &'a Cell<Option<Error>>,
}

impl Shown<'_> {
    fn check<T, S: Serializer>(&self, outcome: Result<T>) -> Result<T, S::Error> {
        outcome.map_err(|error| {
            self.failure.set(Some(error));
            S::Error::custom("")
        })
    }

    fn child<'a>(&'a self, value: &'a Value) -> Shown<'a> {
        Shown { value, parent: Some(self), ..*self }
    }

    /// A key that JSON cannot have is the text of its own JSON.
    fn key(&self, key: &Value) -> serde_json::Result<String> {
        let text = serde_json::to_string(&self.child(key))?;
        Ok(serde_json::from_str(&text).unwrap_or(text))
    }

    fn object<S: Serializer>(&self, object: &Object, out: S) -> Result<S::Ok, S::Error> {
        let around = std::iter::successors(self.parent, |it| it.parent);
        if around.clone().any(|it| it.value.as_object() == Some(object)) {
            return out.serialize_str("(a cycle)");
        } else if around.count() >= json::MAX_DEPTH {
            let limit = json::MAX_DEPTH;
            return self
                .check::<_, S>(Err(error!(ValueError, "the value is nested over {limit} deep")));
        } else if let Some(items) = self.value.items() {
            return out.collect_seq(items.iter().map(|item| self.child(item)));
        }
        let mut map = out.serialize_map(None)?;
        if let Some(entries) = self.value.entries() {
            for (key, value) in &entries {
                map.serialize_entry(&self.key(key).map_err(S::Error::custom)?, &self.child(value))?;
            }
        } else {
            let info = self.check::<_, S>(object.type_info())?;
            let fields = info.fields().map(|field| Ok((field.name(), field.get(object)?)));
            let fields: Vec<_> = self.check::<_, S>(fields.collect())?;
            map.serialize_entry("type", info.key())?;
            map.serialize_entry("fields", &Fields(self, &fields))?;
        }
        map.end()
    }

    /// A tensor's elements as nested lists. Where they cannot be shown, a description of it.
    fn tensor<S: Serializer>(&self, tensor: &TensorRef, out: S) -> Result<S::Ok, S::Error> {
        let (dtype, shape, device) = (tensor.dtype(), tensor.shape(), tensor.device());
        if device.is_cpu() && !tensor.is_contiguous() {
            return self.tensor(&*self.check::<_, S>(tensor.to_contiguous())?, out);
        }
        let bytes = self.check::<_, S>(device.is_cpu().then(|| tensor.as_bytes()).transpose())?;
        if let Some(bytes) =
            bytes.filter(|_| SHOWN.contains(&dtype) && shape.len() <= json::MAX_DEPTH)
        {
            return Rows { bytes, shape, dtype }.serialize(out);
        }
        let mut map = out.serialize_map(None)?;
        map.serialize_entry("dtype", &format_args!("{dtype}"))?;
        map.serialize_entry("shape", shape)?;
        map.serialize_entry("device", &format_args!("{device}"))?;
        bytes.iter().try_for_each(|bytes| map.serialize_entry("bytes", bytes))?;
        map.end()
    }
}

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let value = self.value;
        if let Some(text) = value.as_string_bytes() {
            return string(text, out);
        } else if let Some(bytes) = value.as_bytes() {
            return out.serialize_bytes(bytes);
        } else if let Some(tensor) = value.as_tensor() {
            return self.tensor(tensor, out);
        }
        match (value.type_index(), value.as_object()) {
            (abi::kTVMFFINone, _) => out.serialize_none(),
            (abi::kTVMFFIBool, _) => out.serialize_bool(self.check::<_, S>(value.get())?),
            (abi::kTVMFFIInt | abi::kTVMFFIBigInt, _) => {
                raw(self.check::<BigInt, S>(value.get())?.to_string(), out)
            }
            (abi::kTVMFFIFloat, _) => float(self.check::<f64, S>(value.get())?, out),
            (abi::kTVMFFIDataType, _) => out.collect_str(&self.check::<DType, S>(value.get())?),
            (abi::kTVMFFIDevice, _) => out.collect_str(&self.check::<Device, S>(value.get())?),
            (_, None) => out.collect_str(&format_args!("{value:?}")),
            (_, Some(object)) => self.object(object, out),
        }
    }
}

struct Fields<'a>(&'a Shown<'a>, &'a [(&'a str, Value)]);

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.1.iter().map(|(name, value)| (name, self.0.child(value))))
    }
}

fn raw<S: Serializer>(json: String, out: S) -> Result<S::Ok, S::Error> {
    RawValue::from_string(json).map_err(S::Error::custom)?.serialize(out)
}

/// A byte that is not UTF-8 becomes a lone surrogate, as with Python's `surrogateescape`.
fn string<S: Serializer>(text: &[u8], out: S) -> Result<S::Ok, S::Error> {
    if let Ok(text) = str::from_utf8(text) {
        return out.serialize_str(text);
    }
    let mut escaped = String::new();
    for chunk in text.utf8_chunks() {
        let quoted = serde_json::Value::from(chunk.valid()).to_string();
        escaped += &quoted[1..quoted.len() - 1];
        escaped.extend(chunk.invalid().iter().map(|byte| format!("\\udc{byte:02x}")));
    }
    raw(format!("\"{escaped}\""), out)
}

/// `Debug` gives the fewest digits that read back as the same number of that width.
fn float<S: Serializer>(number: impl Copy + Debug + Into<f64>, out: S) -> Result<S::Ok, S::Error> {
    match number.into() {
        f64::INFINITY => out.serialize_str("Infinity"),
        f64::NEG_INFINITY => out.serialize_str("-Infinity"),
        wide if wide.is_nan() => out.serialize_str("NaN"),
        _ => raw(format!("{number:?}"), out),
    }
}

/// The packed elements of a tensor whose dtype is among [`SHOWN`].
struct Rows<'a> {
    bytes: &'a [u8],
    shape: &'a [usize],
    dtype: DType,
}

#[rustfmt::skip]
const SHOWN: [DType; 15] = [
    DType::BOOL, DType::I8, DType::I16, DType::I32, DType::I64, DType::U8, DType::U16, DType::U32,
    DType::U64, DType::F16, DType::BF16, DType::F32, DType::F64, DType::COMPLEX64, DType::COMPLEX128,
];

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self { bytes, shape, dtype } = *self;
        if let Some((&count, shape)) = shape.split_first() {
            let size = bytes.len() / count.max(1);
            let row = |at| Rows { bytes: &bytes[at * size..][..size], shape, dtype };
            return out.collect_seq((0..count).map(row));
        }
        let mut word = [0; 8];
        word.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        let (bits, unused) = (u64::from_le_bytes(word), 64 - u32::from(dtype.bits()).min(64));
        match dtype {
            DType::BOOL => out.serialize_bool(bits != 0),
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => out.serialize_u64(bits),
            DType::F16 => float(f16::from_bits(bits as u16).to_f32(), out),
            DType::BF16 => float(bf16::from_bits(bits as u16).to_f32(), out),
            DType::F32 => float(f32::from_bits(bits as u32), out),
            DType::F64 => float(f64::from_bits(bits), out),
            DType::COMPLEX64 => Rows { bytes, shape: &[2], dtype: DType::F32 }.serialize(out),
            DType::COMPLEX128 => Rows { bytes, shape: &[2], dtype: DType::F64 }.serialize(out),
            _ => out.serialize_i64(bits.cast_signed() << unused >> unused),
        }
    }
}
