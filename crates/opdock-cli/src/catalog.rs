//! What a loaded library provides, with the signatures and docs that it gives.

use opdock::metadata::{Signature, field_type};
use opdock::types::TypeInfo;
use opdock::{Module, Registrations, Result, TypeSchema, registry};
use serde::{Serialize, Serializer};

pub const CONSTRUCTOR: &str = "__ffi_init__";

#[derive(Default, Serialize)]
pub struct Catalog {
    pub functions: Vec<Function>,
    pub globals: Vec<Function>,
    pub types: Vec<Type>,
}

#[derive(Serialize)]
pub struct Function {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub doc: String,
}

/// An object type, without what it inherits.
#[derive(Serialize)]
pub struct Type {
    pub key: String,
    /// The parent first.
    pub ancestors: Vec<String>,
    pub doc: String,
    pub fields: Vec<Field>,
    pub constructor: Option<Function>,
    pub methods: Vec<Function>,
    pub static_methods: Vec<Function>,
}

#[derive(Serialize)]
pub struct Field {
    pub name: String,
    #[serde(rename = "type", serialize_with = "text")]
    pub schema: TypeSchema,
    pub writable: bool,
    pub doc: String,
}

fn text<S: Serializer>(schema: &TypeSchema, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(schema)
}

impl Function {
    pub fn new(name: &str, metadata: Option<String>, doc: Option<String>) -> Self {
        let signature = metadata.and_then(|metadata| Signature::parse(&metadata));
        Self { name: name.to_owned(), signature, doc: doc.unwrap_or_default() }
    }
}

impl Type {
    fn new(info: TypeInfo) -> Self {
        let own = |owner: TypeInfo| owner.index() == info.index();
        let fields = info.fields().filter(|field| own(field.owner())).map(|field| Field {
            name: field.name().to_owned(),
            schema: field_type(field.metadata()),
            writable: field.is_writable(),
            doc: field.doc().to_owned(),
        });
        let mut constructor =
            info.constructor().ok().map(|_| Function::new(CONSTRUCTOR, None, None));
        let (mut methods, mut static_methods) = (Vec::new(), Vec::new());
        for method in info.methods().filter(|method| own(method.owner())) {
            let (metadata, doc) = (method.metadata().to_owned(), method.doc().to_owned());
            let function = Function::new(method.name(), Some(metadata), Some(doc));
            match method.name() {
                CONSTRUCTOR => constructor = Some(function),
                _ if method.is_static() => static_methods.push(function),
                _ => methods.push(function),
            }
        }
        Self {
            key: info.key().to_owned(),
            ancestors: info.lineage().rev().skip(1).map(|info| info.key().to_owned()).collect(),
            doc: info.doc().to_owned(),
            fields: fields.collect(),
            constructor,
            methods,
            static_methods,
        }
    }
}

impl Catalog {
    pub fn new(module: &Module, registered: &Registrations) -> Result<Self> {
        let function =
            |name: &String| Ok(Function::new(name, module.metadata(name)?, module.doc(name)?));
        let global = |name: &String| {
            Ok(Function::new(name, registry::metadata(name)?, registry::doc(name)?))
        };
        let object_type = |key: &String| TypeInfo::get(key).map(Type::new);
        Ok(Self {
            functions: module.function_names()?.iter().map(function).collect::<Result<_>>()?,
            globals: registered.globals.iter().map(global).collect::<Result<_>>()?,
            types: registered.types.iter().map(object_type).collect::<Result<_>>()?,
        })
    }
}
