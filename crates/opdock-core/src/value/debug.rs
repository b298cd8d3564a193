//! Shows a value in an error or a log.

use crate::{BigInt, DType, Device, Value};
use opdock_abi::*;
use std::fmt::{self, Debug, Formatter};

/// Limits the nesting that is shown, as a list may contain itself.
const MAX_DEPTH: u32 = 4;

struct Nested<'a>(&'a Value, u32);

impl Debug for Nested<'_> {
    #[allow(non_upper_case_globals, reason = "C names")]
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(value, depth) = *self;
        let inner = |value| Nested(value, depth + 1);
        if depth > MAX_DEPTH {
            f.write_str("...")
        } else if let Some(text) = value.as_string_bytes() {
            String::from_utf8_lossy(text).fmt(f)
        } else if let Some(bytes) = value.as_bytes() {
            write!(f, "b\"{}\"", bytes.escape_ascii())
        } else if let Some(words) = value.integer_words() {
            // Converting to decimal takes quadratic time.
            match words.len() {
                ..=16 => write!(f, "{}", BigInt::from_words(words)),
                count => write!(f, "an integer of about {} bits", 64 * count),
            }
        } else if let Some(tensor) = value.as_tensor() {
            tensor.fmt(f)
        } else if let Some(items) = &value.items() {
            f.debug_list().entries(items.iter().map(inner)).finish()
        } else if let Some(entries) = &value.entries() {
            let entries = entries
                .iter()
                .map(|(key, value)| (Nested(key, depth + 1), Nested(value, depth + 1)));
            f.debug_map().entries(entries).finish()
        } else if let Some(object) = value.as_object() {
            object.fmt(f)
        } else {
            let payload = value.payload;
            match value.type_index() {
                kTVMFFINone => f.write_str("None"),
                kTVMFFIBool => (payload != 0).fmt(f),
                kTVMFFIFloat => f64::from_bits(payload).fmt(f),
                kTVMFFIDataType => DType::from_payload(payload).fmt(f),
                kTVMFFIDevice => Device::from_payload(payload).fmt(f),
                _ => write!(f, "{}({payload:#x})", value.type_name()),
            }
        }
    }
}

impl Debug for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Nested(self, 0).fmt(f)
    }
}
