//! Classes that are defined while the program runs: Python's dataclasses, and those that the C++
//! headers declare and expect the runtime to provide. Both are zeroed memory with reflected fields.

/// Declares a reference to an object of the class with this key, or of one derived from it.
macro_rules! class {
    ($(#[$doc:meta])* $visibility:vis $name:ident = $key:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        $visibility struct $name(opdock_core::Object);

        #[allow(dead_code, reason = "not every class needs both")]
        impl $name {
            pub(crate) fn info() -> opdock_core::Result<opdock_core::types::TypeInfo> {
                static INFO: std::sync::OnceLock<opdock_core::types::TypeInfo> = std::sync::OnceLock::new();
                match INFO.get() {
                    Some(info) => Ok(*info),
                    None => opdock_core::types::TypeInfo::get($key).map(|info| *INFO.get_or_init(|| info)),
                }
            }

            pub(crate) fn includes(object: &opdock_core::Object) -> bool {
                matches!((object.type_info(), Self::info()), (Ok(own), Ok(base)) if own.is_a(base))
            }
        }

        impl opdock_core::Described for $name {
            fn schema() -> opdock_core::TypeSchema {
                opdock_core::TypeSchema::named($key)
            }
        }

        impl opdock_core::FromValue for $name {
            fn from_value(value: &opdock_core::Value) -> opdock_core::Result<Self> {
                let object = value.as_object().filter(|object| Self::includes(object));
                object.cloned().map(Self).ok_or_else(|| value.mismatch(<Self as opdock_core::Described>::schema))
            }
        }

        impl From<$name> for opdock_core::Value {
            fn from(instance: $name) -> Self {
                instance.0.into()
            }
        }
    };
}

mod builtin;
mod definition;
mod instances;
mod python;
mod storage;

pub(crate) use builtin::Enum;
pub(crate) use definition::{Class, Definition, FieldSpec};

use opdock_core::types::TypeInfo;
use opdock_core::{Object, Result, Value, registry};

/// A new object of any type that has a creator. Fields that are not named take their defaults.
pub(crate) fn construct<'a>(
    info: TypeInfo,
    fields: impl IntoIterator<Item = (&'a str, Value)>,
) -> Result<Object> {
    let fields = fields.into_iter();
    let mut args = Vec::with_capacity(1 + 2 * fields.size_hint().0);
    args.push(info.index().into());
    fields.for_each(|(name, value)| args.extend([name.into(), value]));
    registry::get("ffi.MakeObjectFromPackedArgs")?.call_as(args.as_slice())
}

pub(crate) fn register() -> Result<()> {
    builtin::register()?;
    python::register()
}
