//! Classifies a parameter's Rust type by its syntax, as a macro cannot resolve types.

use opdock_abi::DLDataType;
use opdock_schema::ScalarType;
use syn::{GenericArgument, PathArguments, Type};

/// The Rust types of tensor elements, and their dtypes.
const ELEMENTS: [(&str, &str); 13] = [
    ("bool", "bool"),
    ("i8", "int8"),
    ("i16", "int16"),
    ("i32", "int32"),
    ("i64", "int64"),
    ("u8", "uint8"),
    ("u16", "uint16"),
    ("u32", "uint32"),
    ("u64", "uint64"),
    ("f16", "float16"),
    ("bf16", "bfloat16"),
    ("f32", "float32"),
    ("f64", "float64"),
];

pub(super) fn element_type(dtype: DLDataType) -> Option<&'static str> {
    ELEMENTS.iter().find(|(_, name)| *name == dtype.to_string()).map(|(rust, _)| *rust)
}

pub(super) fn is_element_type(name: &str) -> bool {
    ELEMENTS.iter().any(|(rust, _)| *rust == name)
}

/// A type that is recognised by its name. An alias has no `Form`, and is checked at each call.
pub(super) struct Form {
    pub(super) is_option: bool,
    pub(super) is_vec: bool,
    pub(super) item: Item,
}

pub(super) enum Item {
    Tensor {
        access: Access,
        is_slice: bool,
        /// The name of the element type, which may be a type parameter.
        element: Option<String>,
    },
    Scalar(ScalarType, String),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Reads,
    Writes,
    /// A `Tensor`, which may be passed on to code that writes it.
    Unknown,
}

/// The last name of a path, and its first type argument.
pub(super) fn named(ty: &Type) -> Option<(String, Option<&Type>)> {
    let last = match ty {
        Type::Path(path) => path.path.segments.last()?,
        Type::Group(group) => return named(&group.elem),
        _ => return None,
    };
    let inner = match &last.arguments {
        PathArguments::AngleBracketed(arguments) => arguments.args.iter().find_map(|it| match it {
            GenericArgument::Type(ty) => Some(ty),
            _ => None,
        }),
        _ => None,
    };
    Some((last.ident.to_string(), inner))
}

/// What is inside `wrapper<...>`, or else the type itself.
fn unwrapped<'a>(ty: &'a Type, wrapper: &str) -> (bool, &'a Type) {
    match named(ty) {
        Some((name, Some(inner))) if name == wrapper => (true, inner),
        _ => (false, ty),
    }
}

impl Form {
    pub(super) fn of(ty: &Type) -> Option<Self> {
        let (is_option, ty) = unwrapped(ty, "Option");
        let (is_vec, ty) = unwrapped(ty, "Vec");
        Some(Self { is_option, is_vec, item: Item::of(ty)? })
    }

    pub(super) fn element(&self) -> Option<&str> {
        match &self.item {
            Item::Tensor { element, .. } => element.as_deref(),
            Item::Scalar(..) => None,
        }
    }
}

impl Item {
    fn of(ty: &Type) -> Option<Self> {
        let tensor = |access, is_slice, element: Option<&Type>| {
            let element = element.and_then(named).map(|(name, _)| name);
            Some(Self::Tensor { access, is_slice, element })
        };
        if let Type::Reference(reference) = ty {
            let Type::Slice(slice) = &*reference.elem else { return Self::of(&reference.elem) };
            let access =
                if reference.mutability.is_some() { Access::Writes } else { Access::Reads };
            return tensor(access, true, Some(&slice.elem));
        }
        let (name, inner) = named(ty)?;
        let scalar = match name.as_str() {
            "TensorView" => return tensor(Access::Reads, false, inner),
            "TensorViewMut" => return tensor(Access::Writes, false, inner),
            "Tensor" => return tensor(Access::Unknown, false, None),
            "i8" | "i16" | "i32" | "i64" | "isize" | "u8" | "u16" | "u32" | "u64" | "usize" => {
                ScalarType::Int
            }
            "f32" | "f64" => ScalarType::Float,
            "bool" => ScalarType::Bool,
            "str" | "String" => ScalarType::Str,
            "DType" => ScalarType::DType,
            "Device" => ScalarType::Device,
            _ => return None,
        };
        Some(Self::Scalar(scalar, name))
    }
}
