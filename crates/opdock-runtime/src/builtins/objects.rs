//! Constructing objects from their reflected fields.

use super::{define, define_variadic};
use crate::registry::{self, Space};
use crate::types;
use opdock_abi::*;
use opdock_core::internal::{combine_hashes, did_you_mean, new_object, status};
use opdock_core::types::{Attribute, Field, TypeInfo};
use opdock_core::{BigInt, Call, Error, Function, Object, Result, Value, ensure, error, fail};
use std::sync::LazyLock;

fn sentinel() -> Object {
    // SAFETY: a plain object has no body.
    unsafe { new_object(kTVMFFIObject, ()) }
}

/// Stands for "no value" where `None` is a value.
static MISSING: LazyLock<Object> = LazyLock::new(sentinel);
/// In a constructor's arguments, comes before those given by name.
static KWARGS: LazyLock<Object> = LazyLock::new(sentinel);

fn type_of(key_or_index: &Value) -> Result<TypeInfo> {
    let Ok(index) = key_or_index.get::<i32>() else {
        return TypeInfo::get(key_or_index.to_str()?);
    };
    // SAFETY: `types::info` returns null or a record that is never freed.
    let info = unsafe { TypeInfo::from_raw(types::info(index)) };
    info.ok_or_else(|| error!(ValueError, "there is no type with index {index}"))
}

fn create_empty(info: TypeInfo) -> Result<Object> {
    if let Some(creator) = info.raw_metadata().and_then(|metadata| metadata.creator) {
        let mut handle = std::ptr::null_mut();
        // SAFETY: the type's own creator hands over a new object.
        let object = unsafe { status(creator(&mut handle)).map(|()| Object::from_raw(handle)) }?;
        return object
            .ok_or_else(|| error!(RuntimeError, "the creator of `{}` made nothing", info.key()));
    }
    static NEW: Attribute<'_> = Attribute::new("__ffi_new__");
    match NEW.of_index(info.index()) {
        Some(new) => new.expect_ref::<Function>()?.call_as(()),
        None => {
            fail!(RuntimeError, "the type `{}` does not support reflection creation", info.key())
        }
    }
}

/// The values given so far for the fields of an object that is being constructed.
struct Assignment<'a> {
    info: TypeInfo,
    fields: Vec<(Field, Option<&'a Value>)>,
}

impl<'a> Assignment<'a> {
    fn new(info: TypeInfo) -> Self {
        Self { info, fields: info.fields().map(|field| (field, None)).collect() }
    }

    /// `pairs` holds names and values in turn.
    fn assign_by_name(
        &mut self,
        pairs: &'a [Value],
        accepts: impl Fn(Field) -> bool,
    ) -> Result<()> {
        let key = self.info.key();
        let (pairs, []) = pairs.as_chunks() else {
            fail!(TypeError, "{key}: expected names and values in turn")
        };
        for [name, value] in pairs {
            let name = name.to_str()?;
            let Some((_, slot)) =
                self.fields.iter_mut().find(|(field, _)| field.name() == name && accepts(*field))
            else {
                let hint = did_you_mean(
                    name,
                    self.info.fields().filter(|field| accepts(*field)).map(Field::name),
                );
                fail!(
                    TypeError,
                    "{key}.__ffi_init__() got an unexpected keyword argument '{name}'{hint}"
                );
            };
            ensure!(
                slot.replace(value).is_none(),
                TypeError,
                "{key}.__ffi_init__() got multiple values for argument '{name}'"
            );
        }
        Ok(())
    }

    /// Required fields come first, and then those with defaults.
    fn assign_in_order(&mut self, values: &'a [Value]) -> Result<()> {
        let by_name_only = kTVMFFIFieldFlagBitMaskInitOff | kTVMFFIFieldFlagBitMaskKwOnly;
        let mut slots: Vec<_> =
            self.fields.iter_mut().filter(|(field, _)| !field.has_flag(by_name_only)).collect();
        slots.sort_by_key(|(field, _)| field.has_flag(kTVMFFIFieldFlagBitMaskHasDefault));
        let (key, most, given) = (self.info.key(), slots.len(), values.len());
        ensure!(
            given <= most,
            TypeError,
            "{key}.__ffi_init__() takes at most {most} positional argument(s), but {given} were given"
        );
        slots.into_iter().zip(values).for_each(|((_, slot), value)| *slot = Some(value));
        Ok(())
    }

    fn construct(self) -> Result<Value> {
        let (key, object) = (self.info.key(), create_empty(self.info)?);
        ensure!(object.is_unique(), RuntimeError, "the creator of `{key}` gave a shared object");
        for (field, given) in self.fields {
            let default = if given.is_none() { field.default_value()? } else { None };
            match given.or(default.as_ref()) {
                // SAFETY: nobody else has the object yet.
                Some(value) => unsafe { field.call_setter(&object, value) }.map_err(|error| {
                    let what = if given.is_some() { "field" } else { "default for field" };
                    let (name, reason) = (field.name(), error.message().replace('\n', "\n  "));
                    Error::new(
                        error.kind(),
                        &format!("{key}.__ffi_init__() {what} '{name}':\n  {reason}"),
                    )
                })?,
                None if field.has_flag(kTVMFFIFieldFlagBitMaskInitOff) => {}
                None => {
                    let by_name = field.has_flag(kTVMFFIFieldFlagBitMaskKwOnly);
                    let (kind, name) = (if by_name { "keyword-only " } else { "" }, field.name());
                    fail!(
                        TypeError,
                        "{key}.__ffi_init__() missing required {kind}argument: '{name}'"
                    )
                }
            }
        }
        Ok(object.into())
    }
}

fn initialise(info: TypeInfo, call: Call<'_>) -> Result<Value> {
    let mut parts = call.args().splitn(2, |value| value.as_object() == Some(&KWARGS));
    let mut assignment = Assignment::new(info);
    assignment.assign_in_order(parts.next().unwrap_or_default())?;
    assignment.assign_by_name(parts.next().unwrap_or_default(), |field| {
        !field.has_flag(kTVMFFIFieldFlagBitMaskInitOff)
    })?;
    assignment.construct()
}

/// C++ caches these two columns, so they must exist before any library is loaded.
fn register_key_hooks() -> Result<()> {
    let hash = |integer: BigInt| {
        integer
            .words()
            .iter()
            .fold(0, |hash, word| combine_hashes(hash, word.cast_unsigned()))
            .cast_signed()
    };
    types::set_attribute(kTVMFFIBigInt, b"__any_hash__", &Function::new(hash).into())?;
    types::set_attribute(
        kTVMFFIBigInt,
        b"__any_equal__",
        &Function::new(|a: BigInt, b: BigInt| a.words() == b.words()).into(),
    )
}

pub(super) fn register() -> Result<()> {
    register_key_hooks()?;
    define("ffi.GetInvalidObject", || MISSING.clone())?;
    define("ffi.GetKwargsObject", || KWARGS.clone())?;
    define("ffi.GetRegisteredTypeKeys", || {
        registry::names(Space::Type)
            .iter()
            .map(|key| Value::string_from_bytes(key))
            .collect::<Vec<_>>()
    })?;
    define("ffi._RegisterFFIInit", |index: &Value| {
        let info = type_of(index)?;
        types::set_attribute(
            info.index(),
            b"__ffi_init__",
            &Function::variadic(move |call| initialise(info, call)).into(),
        )
    })?;
    define_variadic("ffi.MakeObjectFromPackedArgs", |call| {
        let mut assignment = Assignment::new(type_of(&call.arg(0)?)?);
        assignment.assign_by_name(&call.args()[1..], |_| true)?;
        assignment.construct()
    })
}
