//! Registering a class that the C++ headers declare. Sizes and offsets are those of the headers.

use super::instances;
use super::storage::Storage;
use crate::hooks::{self, Hook};
use crate::structural::Role;
use opdock_core::abi::*;
use opdock_core::internal::calls::*;
use opdock_core::internal::{json_literal, status};
use opdock_core::types::{Attribute, TypeInfo};
use opdock_core::{Described, FromValue, Function, IntoFunction, Result, TypeSchema, Value};

/// A field, ready to be registered.
pub(crate) struct FieldSpec {
    name: &'static str,
    offset: i64,
    flags: i64,
    schema: TypeSchema,
    /// Whether it is one pointer, whatever its schema is.
    is_object: bool,
    is_narrow: bool,
    convert: fn(&Value) -> Result<Value>,
}

impl FieldSpec {
    /// An `i32`, an `i64`, or a field that is stored as a `TVMFFIAny`.
    pub(crate) fn new<T: FromValue + Into<Value>>(name: &'static str, offset: i64) -> Self {
        let (schema, is_narrow) = (T::schema(), size_of::<T>() == size_of::<i32>());
        let convert = |value: &Value| value.get::<T>().map(Into::into);
        Self { name, offset, flags: 0, schema, is_object: false, is_narrow, convert }
    }

    /// A reference to an object, which may be null.
    pub(crate) fn object<T: FromValue + Into<Value>>(name: &'static str, offset: i64) -> Self {
        Self { is_object: true, ..Self::new::<T>(name, offset) }
    }

    pub(crate) fn flags(self, flags: i64) -> Self {
        Self { flags, ..self }
    }

    fn register(self, type_index: i32) -> Result<()> {
        let declared = match self.schema.name() {
            _ if self.is_object => kTVMFFIObject,
            "int" => kTVMFFIInt,
            _ => kTVMFFIAny,
        };
        let storage =
            if self.is_narrow { Storage::NARROW_INTEGER } else { Storage::of_index(declared)? };
        let setter = storage.setter(self.convert);
        let metadata = format!(r#"{{"type_schema":{}}}"#, json_literal(&self.schema.to_json()));
        let info = TVMFFIFieldInfo {
            name: TVMFFIByteArray::new(self.name),
            doc: TVMFFIByteArray::EMPTY,
            metadata: TVMFFIByteArray::new(&metadata),
            flags: self.flags | kTVMFFIFieldFlagBitSetterIsFunctionObj,
            size: storage.size as i64,
            alignment: storage.size.min(8) as i64,
            offset: self.offset,
            getter: Some(storage.getter),
            setter: setter.as_object().as_raw().cast(),
            default_value_or_factory: TVMFFIAny::NONE,
            field_static_type_index: declared,
        };
        // SAFETY: the runtime copies what it keeps.
        status(unsafe { TVMFFITypeRegisterField(type_index, &info) }?)
    }
}

/// A class, before it is registered.
pub(crate) struct Definition {
    schema: TypeSchema,
    size: i32,
    base: i32,
    role: Role,
    is_final: bool,
    is_mutable: bool,
}

impl Definition {
    /// The final class that `T` refers to, whose objects have `size` bytes.
    pub(crate) fn new<T: Described>(size: i32) -> Self {
        let (base, role) = (kTVMFFIObject, Role::Undeclared);
        Self { schema: T::schema(), size, base, role, is_final: true, is_mutable: false }
    }

    pub(crate) fn role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// Lets other classes derive from it.
    pub(crate) fn open(self) -> Self {
        Self { is_final: false, ..self }
    }

    pub(crate) fn mutable(self) -> Self {
        Self { is_mutable: true, ..self }
    }

    pub(crate) fn base(self, base: Class) -> Self {
        Self { base: base.0.index(), ..self }
    }

    pub(super) fn set_metadata(&self, type_index: i32) -> Result<()> {
        let metadata = TVMFFITypeMetadata {
            doc: TVMFFIByteArray::EMPTY,
            creator: None,
            total_size: self.size,
            structural_eq_hash_kind: self.role as i32,
        };
        // SAFETY: the runtime copies what it keeps.
        status(unsafe { TVMFFITypeRegisterMetadata(type_index, &metadata) }?)
    }

    /// Registers a class whose objects are made by other means.
    pub(crate) fn describe(self) -> Result<Class> {
        let key = self.schema.name();
        // SAFETY: the runtime copies what it keeps, and both attributes' readers expect a bool.
        unsafe {
            let index =
                TVMFFITypeGetOrAllocIndex(&TVMFFIByteArray::new(key), -1, 0, 0, 1, self.base)?;
            self.set_metadata(index)?;
            Attribute::new("__ffi_type_final__").set(index, &self.is_final.into())?;
            Attribute::new("__ffi_type_mutable__").set(index, &self.is_mutable.into())?;
        }
        TypeInfo::get(key).map(Class)
    }

    /// Registers a class whose objects consist of their base's fields and these.
    pub(crate) fn register(self, fields: impl IntoIterator<Item = FieldSpec>) -> Result<Class> {
        let (size, class) = (self.size as usize, self.describe()?);
        fields.into_iter().try_for_each(|field| field.register(class.0.index()))?;
        // SAFETY: it has all its fields now, and each is a `Storage`, for which zero is valid.
        unsafe { instances::provide(class.0, size) }?;
        Ok(class)
    }
}

/// A class that is registered, and can be given methods and hooks.
#[derive(Clone, Copy)]
pub(crate) struct Class(pub(crate) TypeInfo);

impl Class {
    pub(crate) fn hook<Params>(self, hook: &Hook, body: impl IntoFunction<Params>) -> Result<()> {
        // SAFETY: every hook may be a function, and this one checks its arguments.
        unsafe { hook.0.set(self.0.index(), &Function::new(body).into()) }
    }

    pub(crate) fn constructor<Params>(self, body: impl IntoFunction<Params> + Copy) -> Result<()> {
        self.static_method("__ffi_init__", body)?;
        self.hook(&hooks::INIT, body)
    }

    pub(crate) fn method<Params>(self, name: &str, body: impl IntoFunction<Params>) -> Result<()> {
        self.add_method(name, 0, body)
    }

    pub(crate) fn static_method<Params>(
        self,
        name: &str,
        body: impl IntoFunction<Params>,
    ) -> Result<()> {
        self.add_method(name, kTVMFFIFieldFlagBitMaskIsStaticMethod, body)
    }

    fn add_method<Params, F: IntoFunction<Params>>(
        self,
        name: &str,
        flags: i64,
        body: F,
    ) -> Result<()> {
        let (function, metadata) = (Value::from(body.into_function(Some(name))), F::metadata());
        let info = TVMFFIMethodInfo {
            name: TVMFFIByteArray::new(name),
            doc: TVMFFIByteArray::EMPTY,
            metadata: TVMFFIByteArray::new(&metadata),
            flags,
            method: *function.as_raw(),
        };
        // SAFETY: the runtime copies what it keeps.
        status(unsafe { TVMFFITypeRegisterMethod(self.0.index(), &info) }?)
    }
}
