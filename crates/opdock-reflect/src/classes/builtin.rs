//! The base classes of enums, and the metadata and hooks of the ABI's built-in types.

use super::{Class, Definition, FieldSpec, construct};
use crate::hooks;
use crate::node::type_key;
use crate::structural::Role;
use opdock_core::abi::*;
use opdock_core::types::TypeInfo;
use opdock_core::{
    Array, BigInt, Bytes, Described, Dict, Error, FromValue, Function, List, Map, Module, Object,
    Result, Shape, Tensor, Value, error,
};

class!(pub(crate) Enum = "ffi.Enum");
class!(IntEnum = "ffi.IntEnum");
class!(StrEnum = "ffi.StrEnum");
class!(EnumState = "ffi.EnumState");

impl Enum {
    /// What a JSON graph stores for a member: the number for an `IntEnum`, and otherwise the name.
    pub(crate) fn stored_form(member: &Object) -> Result<Value> {
        member.field(if IntEnum::includes(member) { "_int_index" } else { "_str_index" })
    }

    /// The member of an enum that has this name or number.
    pub(crate) fn member(class: TypeInfo, index: &Value) -> Result<Value> {
        let state = class.attribute("__ffi_enum__").map(|state| state.get::<EnumState>());
        let members = state.map(|state| state?.0.field("indexes")?.get::<Dict>()).transpose()?;
        let member = members.unwrap_or_default().get(index.clone())?;
        member.ok_or_else(|| error!(ValueError, "the enum `{class:?}` has no member {index:?}"))
    }
}

fn new_enum_state() -> Result<Object> {
    let fields = [
        ("entries", List::new().into()),
        ("indexes", Dict::new().into()),
        ("attrs", Dict::new().into()),
    ];
    construct(EnumState::info()?, fields)
}

fn register_enums() -> Result<()> {
    let (derived, ignored) = (kTVMFFIFieldFlagBitMaskInitOff, kTVMFFIFieldFlagBitMaskSEqHashIgnore);
    let state = Definition::new::<EnumState>(48).register([
        FieldSpec::object::<List>("entries", 24).flags(derived),
        FieldSpec::object::<Dict>("indexes", 32).flags(derived),
        FieldSpec::object::<Dict>("attrs", 40).flags(derived),
    ])?;
    state.constructor(new_enum_state)?;

    let (number, name) =
        (|field| FieldSpec::new::<i64>(field, 24), |field| FieldSpec::new::<String>(field, 32));
    let members = |definition: Definition| definition.role(Role::Singleton).open();
    let base = members(Definition::new::<Enum>(48))
        .register([number("_int_index").flags(ignored), name("_str_index")])?;
    members(Definition::new::<IntEnum>(48))
        .base(base)
        .register([number("value").flags(derived | ignored)])?;
    members(Definition::new::<StrEnum>(48))
        .base(base)
        .register([name("value").flags(derived | ignored)])?;
    Ok(())
}

/// Gives `T`'s registered type an `__ffi_convert__` hook, which converts a value to a `V`.
fn convert_to<T: Described, V: FromValue + Into<Value> + 'static>() -> Result<()> {
    let target = TypeInfo::get(T::schema().name())?;
    Class(target).hook(&hooks::CONVERT, move |value: &Value| {
        value.get::<V>().map_err(|cause| {
            error!(TypeError, "Cannot cast from `{}` to `{target:?}`: {cause}", type_key(value))
        })
    })
}

pub(super) fn register() -> Result<()> {
    // Of the base of all classes, only the size is known.
    Definition::new::<Object>(24).set_metadata(kTVMFFIObject)?;
    Definition::new::<Module>(48).mutable().describe()?;
    Definition::new::<BigInt>(32).describe()?;
    register_enums()?;

    convert_to::<Object, Option<Object>>()?;
    convert_to::<Error, Error>()?;
    convert_to::<Function, Option<Function>>()?;
    convert_to::<Tensor, Option<Tensor>>()?;
    convert_to::<String, String>()?;
    convert_to::<Bytes, Bytes>()?;
    convert_to::<Shape, Shape>()?;
    convert_to::<Array, Array>()?;
    convert_to::<List, List>()?;
    convert_to::<Map, Map>()?;
    convert_to::<Dict, Dict>()?;
    convert_to::<IntEnum, Option<IntEnum>>()?;
    convert_to::<StrEnum, Option<StrEnum>>()
}
