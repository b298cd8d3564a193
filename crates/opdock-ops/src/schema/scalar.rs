//! Parameters that are not tensors.

use opdock_core::{Array, Context, DType, Device, Result, Value, abi, fail};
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
    /// `str`.
    Str,
    /// `dtype`.
    DType,
    /// `device`.
    Device,
}

impl ScalarType {
    pub(super) const NAMES: [(&str, Self); 7] = [
        ("int", Self::Int),
        ("float", Self::Float),
        ("bool", Self::Bool),
        ("str", Self::Str),
        ("string", Self::Str),
        ("dtype", Self::DType),
        ("device", Self::Device),
    ];

    #[inline]
    fn coerce(self, value: &Value) -> Result<Value> {
        Ok(match self {
            Self::Int => value.get::<i64>()?.into(),
            Self::Float => value.get::<f64>()?.into(),
            Self::Bool => value.get::<bool>()?.into(),
            Self::Str => value.to_str().and_then(|_| value.try_clone())?,
            Self::DType => value.get::<DType>()?.into(),
            Self::Device => value.get::<Device>()?.into(),
        })
    }
}

/// A parameter's type and default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scalar {
    /// Its type, or that of its items.
    pub item: ScalarType,
    /// Whether it is a `list[...]`.
    pub is_list: bool,
    /// Whether it may be none, written `?`.
    pub is_optional: bool,
    /// What it is when the caller leaves it out.
    pub default: Option<Value>,
    /// The dimension name or the dtype variable that it gives a value to, by position.
    pub(crate) binds: Option<usize>,
}

impl Scalar {
    /// The value in exactly the declared type, which is what a kernel gets. An integer becomes a
    /// float, and a name becomes a dtype or a device.
    #[inline]
    pub fn coerce(&self, value: &Value) -> Result<Value> {
        if self.is_optional && value.is_none() {
            return Ok(Value::NONE);
        } else if !self.is_list {
            return self.item.coerce(value);
        }
        let Some(items) = value.try_items()? else {
            fail!(TypeError, "expected {self}, got {}", value.type_name())
        };
        let items = items
            .iter()
            .enumerate()
            .map(|(at, item)| self.item.coerce(item).context(|| format!("item {at}")));
        Array::try_from_items(items).map(Value::from)
    }

    /// Whether the value is a number, a flag or a dtype that needs no coercing.
    #[inline]
    pub(crate) fn is_exactly(&self, value: &Value) -> bool {
        let wanted = match self.item {
            _ if self.is_list => return false,
            ScalarType::Int => abi::kTVMFFIInt,
            ScalarType::Float => abi::kTVMFFIFloat,
            ScalarType::Bool => abi::kTVMFFIBool,
            ScalarType::DType => abi::kTVMFFIDataType,
            ScalarType::Str | ScalarType::Device => return false,
        };
        value.type_index() == wanted
    }

    /// The coerced value, or the default if there is no value. `None` if there is neither.
    #[inline]
    pub(crate) fn or_default(&self, value: Option<&Value>) -> Result<Option<Value>> {
        match value {
            Some(value) => self.coerce(value).map(Some),
            None => Ok(self.default.clone().or_else(|| self.is_optional.then_some(Value::NONE))),
        }
    }
}

/// The type, without the default.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = ScalarType::NAMES
            .iter()
            .find(|(_, item)| *item == self.item)
            .map_or("", |(name, _)| name);
        let (open, close) = if self.is_list { ("list[", "]") } else { ("", "") };
        write!(f, "{open}{name}{close}{}", if self.is_optional { "?" } else { "" })
    }
}
