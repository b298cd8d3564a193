//! Chooses the Rust type for each type of the ABI.

use opdock::TypeSchema;
use opdock::metadata::Parameter;
use std::collections::HashMap;

const VALUE: &str = "opdock::Value";
const ANYTHING: &str = "impl opdock::IntoArg<'a>";

/// The names of the generated structs, by type key.
pub struct Types<'a>(pub HashMap<&'a str, String>);

fn is_tensor(schema: &TypeSchema) -> bool {
    matches!(schema.name(), "DLTensor*" | "ffi.Tensor")
}

impl Types<'_> {
    /// The type of a result, of a field, or of an item in a collection.
    pub fn owned(&self, schema: &TypeSchema) -> String {
        let args: Vec<String> = schema.args().iter().map(|arg| self.owned(arg)).collect();
        let plain = match (schema.name(), &args[..]) {
            ("Optional", [inner]) => return format!("Option<{inner}>"),
            ("ffi.Array", [item]) => return format!("Vec<{item}>"),
            ("ffi.Map", [key, value]) if key == "String" || key == "i64" => {
                return format!("std::collections::HashMap<{key}, {value}>");
            }
            ("Tuple", [only]) => return format!("({only},)"),
            ("Tuple", items) if (2..=6).contains(&items.len()) => {
                return format!("({})", items.join(", "));
            }
            ("None", _) => "()",
            ("bool", _) => "bool",
            ("int", _) => "i64",
            ("float", _) => "f64",
            ("void*", _) => "*mut std::ffi::c_void",
            ("ffi.String", _) => "String",
            ("DataType", _) => "opdock::DType",
            ("Device", _) => "opdock::Device",
            ("ffi.Array" | "Tuple", _) => "opdock::Array",
            ("ffi.BigInt", _) => "opdock::BigInt",
            ("ffi.Bytes", _) => "opdock::Bytes",
            ("ffi.Dict", _) => "opdock::Dict",
            ("ffi.Function", _) => "opdock::Function",
            ("ffi.List", _) => "opdock::List",
            ("ffi.Map", _) => "opdock::Map",
            ("ffi.Module", _) => "opdock::Module",
            ("ffi.Object", _) => "opdock::Object",
            ("ffi.Shape", _) => "opdock::Shape",
            ("ffi.Tensor", _) => "opdock::Tensor",
            (key, _) => self.0.get(key).map_or(VALUE, String::as_str),
        };
        plain.to_owned()
    }

    /// The type of a parameter, which borrows for `'a` where it can.
    pub fn parameter(&self, Parameter { schema, is_written, .. }: &Parameter) -> String {
        let owned = self.owned(schema);
        let borrowed = match (schema.name(), schema.args()) {
            _ if is_tensor(schema) && *is_written == Some(true) => "impl TensorOut<'a>",
            _ if is_tensor(schema) => "impl TensorArg<'a>",
            ("Optional", [inner]) if is_tensor(inner) => ANYTHING,
            ("ffi.String", _) => "&str",
            ("ffi.Object", _) => "&opdock::Object",
            ("ffi.Function", _) => "&opdock::Function",
            ("ffi.Module", _) => "&opdock::Module",
            (key, _) if self.0.contains_key(key) => return format!("&{owned}"),
            _ => match owned.as_str() {
                VALUE => ANYTHING,
                "Option<String>" => "Option<&str>",
                "Vec<opdock::Value>" => "Vec<impl Into<opdock::Value>>",
                owned => owned,
            },
        };
        borrowed.to_owned()
    }
}
