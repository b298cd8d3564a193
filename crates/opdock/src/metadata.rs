//! Reads types and signatures out of metadata.

#![allow(missing_docs, reason = "it is hidden from users")]

use crate::TypeSchema;
use serde_json::Value as Json;
use std::fmt;

pub struct Parameter {
    pub name: Option<String>,
    pub schema: TypeSchema,
    /// Whether the function writes to it, or `None` if the metadata does not say.
    pub is_written: Option<bool>,
}

pub struct Signature {
    pub params: Vec<Parameter>,
    pub returns: TypeSchema,
}

/// The `type_schema` of metadata, which is JSON within a JSON string.
fn embedded_schema(metadata: &Json) -> Option<Json> {
    serde_json::from_str(metadata["type_schema"].as_str()?).ok()
}

fn schema(json: &Json) -> TypeSchema {
    let args = json["args"].as_array().into_iter().flatten().filter(|arg| arg.is_object());
    let mut args: Vec<TypeSchema> = args.map(schema).collect();
    // C++ has more names than there are types in the ABI.
    let name = match json["type"].as_str().unwrap_or("Any") {
        "Expected" | "ObjectRValueRef" if !args.is_empty() => return args.swap_remove(0),
        "std::optional" => "Optional",
        "std::variant" => "Variant",
        "std::tuple" => "Tuple",
        "std::vector" | "std::array" => "ffi.Array",
        "std::map" | "std::unordered_map" => "ffi.Map",
        "std::function" => "ffi.Function",
        "std::string" | "const char*" | "ffi.SmallStr" => "ffi.String",
        "TVMFFIByteArray*" | "ffi.SmallBytes" => "ffi.Bytes",
        name => name,
    };
    TypeSchema::generic(name.to_owned(), args)
}

/// The type of a field with this metadata.
pub fn field_type(metadata: &str) -> TypeSchema {
    let metadata = serde_json::from_str(metadata).unwrap_or_default();
    schema(&embedded_schema(&metadata).unwrap_or_default())
}

impl Signature {
    /// `None` if the metadata gives no signature.
    pub fn parse(metadata: &str) -> Option<Self> {
        let metadata: Json = serde_json::from_str(metadata).ok()?;
        let function = embedded_schema(&metadata)?;
        let (returns, params) = match function.get("named_args") {
            Some(named) => (&named["return"][0], &named["params"].as_array()?[..]),
            // Older libraries have one list, with the result first.
            None => function["args"].as_array()?.split_first()?,
        };
        let params = params.iter().enumerate().map(|(at, param)| Parameter {
            name: metadata["param_names"][at].as_str().map(str::to_owned),
            schema: schema(param),
            is_written: metadata["written_params"].as_array().map(|all| all.contains(&at.into())),
        });
        Some(Self { params: params.collect(), returns: schema(returns) })
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let params = self.params.iter().map(|Parameter { name, schema, is_written }| {
            let name = name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
            format!("{name}{}{schema}", if *is_written == Some(true) { "mut " } else { "" })
        });
        write!(f, "({}) -> {}", params.collect::<Vec<_>>().join(", "), self.returns)
    }
}

impl serde::Serialize for Signature {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}
