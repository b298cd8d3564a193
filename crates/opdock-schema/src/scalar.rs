//! Parameters that are not tensors.

use crate::display::{join, quoted};
use opdock_abi::{DLDataType, DLDevice};
use std::fmt;

/// The type of a parameter, or of the items of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScalarType {
    /// `int`.
    Int,
    /// `float`.
    Float,
    /// `bool`.
    Bool,
    /// `str`, or one of a set of strings.
    Str,
    /// `dtype`.
    DType,
    /// `device`.
    Device,
    /// `seed`: 64 bits, given as a signed or an unsigned integer.
    Seed,
    /// `object`, which only the kernel understands.
    Object,
}

impl ScalarType {
    pub(crate) const NAMES: [(&str, Self); 9] = [
        ("int", Self::Int),
        ("float", Self::Float),
        ("bool", Self::Bool),
        ("str", Self::Str),
        ("string", Self::Str),
        ("dtype", Self::DType),
        ("device", Self::Device),
        ("seed", Self::Seed),
        ("object", Self::Object),
    ];

    /// The word for it in a schema.
    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, item)| *item == self).map_or("", |(name, _)| name)
    }
}

/// A parameter's type and default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scalar {
    /// Its type, or that of its items.
    pub item: ScalarType,
    /// The strings that it may be. Empty means any.
    pub choices: Vec<String>,
    /// The type that an object must have, or derive from.
    pub type_key: Option<String>,
    /// Whether it is a `list[...]`.
    pub is_list: bool,
    /// Whether it may be none, written `?`.
    pub is_optional: bool,
    /// What it is when the caller leaves it out, in exactly its type.
    pub default: Option<Literal>,
    /// The dimension name or the dtype variable that it gives a value to, by position.
    pub binds: Option<usize>,
}

/// A value that is written in a schema.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each is named after its type")]
pub enum Literal {
    None,
    Bool(bool),
    /// Wide enough for a seed, which may be an `i64` or a `u64`.
    Int(i128),
    Float(f64),
    Str(String),
    DType(DLDataType),
    Device(DLDevice),
    List(Vec<Literal>),
}

impl Literal {
    fn type_name(&self) -> &'static str {
        match self {
            Self::None => "None",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "float",
            Self::Str(_) => "str",
            Self::DType(_) => "dtype",
            Self::Device(_) => "device",
            Self::List(_) => "a list",
        }
    }
}

impl Scalar {
    /// A default in exactly the declared type, or why it cannot be one.
    pub(crate) fn convert(&self, literal: Literal) -> Result<Literal, String> {
        match literal {
            Literal::None if self.is_optional => Ok(literal),
            Literal::List(items) if self.is_list => {
                let items = items.into_iter().map(|item| self.convert_item(item));
                items.collect::<Result<_, _>>().map(Literal::List)
            }
            _ if self.is_list => Err(format!("expected {self}, got {}", literal.type_name())),
            _ => self.convert_item(literal),
        }
    }

    fn convert_item(&self, literal: Literal) -> Result<Literal, String> {
        use ScalarType as Type;
        let converted = match (self.item, &literal) {
            (Type::Bool, Literal::Bool(_)) | (Type::Float, Literal::Float(_)) => {
                return Ok(literal);
            }
            (Type::Int | Type::Float, Literal::Bool(flag)) => {
                return self.convert_item(Literal::Int((*flag).into()));
            }
            (Type::Int, Literal::Int(number)) => {
                i64::try_from(*number).ok().map(|_| literal.clone())
            }
            (Type::Seed, Literal::Int(number)) => {
                (i64::MIN.into()..=u64::MAX.into()).contains(number).then(|| literal.clone())
            }
            (Type::Float, Literal::Int(number)) => Some(Literal::Float(*number as f64)),
            (Type::Bool, Literal::Int(bit @ (0 | 1))) => Some(Literal::Bool(*bit == 1)),
            (Type::Str, Literal::Str(text)) => {
                (self.choices.is_empty() || self.choices.contains(text)).then(|| literal.clone())
            }
            (Type::DType, Literal::Str(name)) => {
                DLDataType::parse(name, |_| None).map(Literal::DType)
            }
            (Type::Device, Literal::Str(name)) => DLDevice::parse(name).map(Literal::Device),
            _ => return Err(format!("expected {}, got {}", self.item.name(), literal.type_name())),
        };
        converted.ok_or_else(|| format!("{literal} is not a valid {}", self.item_text()))
    }

    fn item_text(&self) -> String {
        match (&self.choices[..], &self.type_key) {
            ([], None) => self.item.name().to_owned(),
            ([], Some(key)) => format!("object({})", quoted(key)),
            (choices, _) => format!("({})", join(choices.iter().map(|it| quoted(it)), " | ")),
        }
    }
}

/// The type, without the default.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (open, close) = if self.is_list { ("list[", "]") } else { ("", "") };
        write!(f, "{open}{}{close}{}", self.item_text(), if self.is_optional { "?" } else { "" })
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Bool(flag) => flag.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Str(text) => f.write_str(&quoted(text)),
            Self::DType(dtype) => match dtype.to_string() {
                // `void` prints as nothing, and a custom type has brackets.
                name if name.is_empty() || name.contains('[') => f.write_str(&quoted(&name)),
                name => f.write_str(&name),
            },
            Self::Device(device) => device.fmt(f),
            Self::List(items) => write!(f, "[{}]", join(items, ", ")),
        }
    }
}
