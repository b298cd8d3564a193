//! Descriptions of types, for metadata and for errors.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Write};

/// A type as the ABI's metadata names it, such as `Optional` of `ffi.String`.
///
/// `Display` gives the short form that errors use: `str | None`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeSchema {
    name: Cow<'static, str>,
    args: Vec<TypeSchema>,
}

impl TypeSchema {
    /// A type without parameters.
    pub fn named(name: impl Into<Cow<'static, str>>) -> Self {
        Self::generic(name, Vec::new())
    }

    /// A type with parameters.
    pub fn generic(name: impl Into<Cow<'static, str>>, args: Vec<TypeSchema>) -> Self {
        Self { name: name.into(), args }
    }

    /// The type's key.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type's parameters.
    pub fn args(&self) -> &[TypeSchema] {
        &self.args
    }

    /// The form that metadata holds.
    pub fn to_json(&self) -> String {
        let name = json_literal(&self.name);
        if self.args.is_empty() {
            return format!("{{\"type\":{name}}}");
        }
        let args: Vec<String> = self.args.iter().map(Self::to_json).collect();
        format!("{{\"type\":{name},\"args\":[{}]}}", args.join(","))
    }
}

impl fmt::Display for TypeSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let args: Vec<String> = self.args.iter().map(Self::to_string).collect();
        let name = match self.name() {
            "Optional" => return write!(f, "{} | None", args.join(" | ")),
            "Variant" => return f.write_str(&args.join(" | ")),
            "ffi.String" | "ffi.SmallStr" | "const char*" | "std::string" => "str",
            "ffi.Bytes" | "ffi.SmallBytes" | "TVMFFIByteArray*" => "bytes",
            "ffi.BigInt" => "int",
            "DLTensor*" => "TensorView",
            "DataType" => "dtype",
            name => name.strip_prefix("ffi.").unwrap_or(name),
        };
        if args.is_empty() { f.write_str(name) } else { write!(f, "{name}[{}]", args.join(", ")) }
    }
}

/// `text` as a JSON string, with its quotes.
pub fn json_literal(text: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        f.write_char('"')?;
        let mut rest = text;
        while let Some(at) = rest.bytes().position(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
            f.write_str(&rest[..at])?;
            match rest.as_bytes()[at] {
                b'\n' => f.write_str("\\n"),
                b'\r' => f.write_str("\\r"),
                b'\t' => f.write_str("\\t"),
                0x08 => f.write_str("\\b"),
                0x0c => f.write_str("\\f"),
                control @ ..b' ' => write!(f, "\\u{control:04x}"),
                other => write!(f, "\\{}", char::from(other)),
            }?;
            rest = &rest[at + 1..];
        }
        write!(f, "{rest}\"")
    })
}

/// A Rust type that has a name in the ABI.
#[diagnostic::on_unimplemented(message = "`{Self}` has no counterpart in the ABI")]
pub trait Described {
    /// The type as metadata names it.
    fn schema() -> TypeSchema;
}

macro_rules! described {
    ($($name:literal: $($type:ty),+;)*) => {$($(
        impl Described for $type {
            fn schema() -> TypeSchema {
                TypeSchema::named($name)
            }
        }
    )+)*};
}

described! {
    "None": ();
    "bool": bool;
    "int": i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, usize;
    "float": f32, f64;
    "void*": *mut std::ffi::c_void;
    "ffi.String": String, &str, std::path::PathBuf;
    "ffi.Object": crate::Object;
    "Any": crate::Value;
    "DataType": crate::DType;
    "Device": crate::Device;
}

impl<T: Described> Described for Option<T> {
    fn schema() -> TypeSchema {
        TypeSchema::generic("Optional", vec![T::schema()])
    }
}

impl<T: Described> Described for Vec<T> {
    fn schema() -> TypeSchema {
        TypeSchema::generic("ffi.Array", vec![T::schema()])
    }
}

impl<T: Described, const N: usize> Described for [T; N] {
    fn schema() -> TypeSchema {
        Vec::<T>::schema()
    }
}

impl<K: Described, V: Described> Described for BTreeMap<K, V> {
    fn schema() -> TypeSchema {
        TypeSchema::generic("ffi.Map", vec![K::schema(), V::schema()])
    }
}

impl<K: Described, V: Described, S> Described for HashMap<K, V, S> {
    fn schema() -> TypeSchema {
        BTreeMap::<K, V>::schema()
    }
}
