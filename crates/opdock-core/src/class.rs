//! Rust structs as object types.

use crate::error::raised::{guard, status};
use crate::lock::lock;
use crate::object::ObjectWrapper;
use crate::object::alloc::{body, body_offset, new_object};
use crate::sys::calls::*;
use crate::types::{Attribute, FIELD_HAS_LOCK};
use crate::value::json_string;
use crate::{
    Arg, Context, Described, FromValue, Function, IntoArg, Object, Result, TypeSchema, Value,
};
use opdock_abi::*;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Mutex;

/// A struct that is an object type. Implement it with `#[derive(Object)]`.
///
/// # Safety
/// Every object with the index that `type_index` gives has a `Self` as its body.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an object type",
    note = "add `#[derive(Object)]` to it"
)]
pub unsafe trait ObjectType: Send + Sync + Sized + 'static {
    /// The type's name in every language.
    const KEY: &'static str;

    /// The type's index. The first call registers the type.
    fn type_index() -> Result<i32>;
}

/// A shared reference to an object of a Rust type.
#[repr(transparent)]
pub struct Ref<T>(Object, PhantomData<T>);

impl<T: ObjectType> Ref<T> {
    /// Moves `value` into a new object. Fails if its type could not be registered.
    pub fn new(value: T) -> Result<Self> {
        // SAFETY: the contract of `ObjectType`.
        Ok(Self(unsafe { new_object(T::type_index()?, value) }, PhantomData))
    }

    /// The same reference, without its type.
    pub fn as_object(this: &Self) -> &Object {
        &this.0
    }
}

// SAFETY: `Ref` is transparent, and `ObjectType` vouches for the index.
unsafe impl<T: ObjectType> ObjectWrapper for Ref<T> {
    fn holds(type_index: i32) -> bool {
        T::type_index().is_ok_and(|ours| ours == type_index)
    }
}

impl<T: ObjectType> std::ops::Deref for Ref<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the body is a `T`, which is only ever shared.
        unsafe { &*body(self.0.as_raw()) }
    }
}

impl<T> Clone for Ref<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T: ObjectType + fmt::Debug> fmt::Debug for Ref<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<T: ObjectType> Described for Ref<T> {
    fn schema() -> TypeSchema {
        TypeSchema::named(T::KEY)
    }
}

impl<T: ObjectType> FromValue for Ref<T> {
    fn from_value(value: &Value) -> Result<Self> {
        value.expect_ref().cloned()
    }
}

impl<T> From<Ref<T>> for Value {
    fn from(object: Ref<T>) -> Self {
        object.0.into()
    }
}

impl<T> From<Ref<T>> for Object {
    fn from(object: Ref<T>) -> Self {
        object.0
    }
}

impl<'a, T> IntoArg<'a> for &'a Ref<T> {
    fn into_arg(self) -> Result<Arg<'a>> {
        (&self.0).into_arg()
    }
}

/// The type of a public field of an object type. In a `Mutex`, it is writable.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a reflected field",
    note = "public fields are reflected; make this one private, or give it a type that converts to a value"
)]
pub trait Reflected {
    /// Whether `write` works.
    const WRITABLE: bool = false;

    /// The type as metadata names it.
    fn schema() -> TypeSchema;

    /// A copy of the field.
    fn read(&self) -> Value;

    /// Changes the field.
    fn write(&self, _value: &Value) -> Result<()> {
        fail!(AttributeError, "the field is read-only")
    }
}

impl<T: Clone + Into<Value> + Described> Reflected for T {
    fn schema() -> TypeSchema {
        T::schema()
    }

    fn read(&self) -> Value {
        self.clone().into()
    }
}

impl<T: Clone + Into<Value> + FromValue> Reflected for Mutex<T> {
    const WRITABLE: bool = true;

    fn schema() -> TypeSchema {
        T::schema()
    }

    fn read(&self) -> Value {
        lock(self).clone().into()
    }

    fn write(&self, value: &Value) -> Result<()> {
        let value = value.get()?;
        let _old = std::mem::replace(&mut *lock(self), value);
        Ok(())
    }
}

unsafe extern "C" fn read_field<F: Reflected>(field: *mut c_void, out: *mut TVMFFIAny) -> c_int {
    guard(|| {
        // SAFETY: the ABI passes the field's address and a result slot.
        unsafe { out.write((*field.cast::<F>()).read().into_raw()) };
        Ok(())
    })
}

unsafe extern "C" fn write_field<F: Reflected>(
    field: *mut c_void,
    value: *const TVMFFIAny,
) -> c_int {
    // SAFETY: the ABI passes the field's address and a valid value.
    guard(|| unsafe { (*field.cast::<F>()).write(&*value.cast()) })
}

/// A field, ready to be registered.
pub struct FieldSpec(TVMFFIFieldInfo, String);

impl FieldSpec {
    /// Describes the field of type `F` at `offset` in its struct.
    pub fn new<F: Reflected>(name: &'static str, doc: &'static str, offset: usize) -> Self {
        let info = TVMFFIFieldInfo {
            name: TVMFFIByteArray::new(name),
            doc: TVMFFIByteArray::new(doc),
            metadata: TVMFFIByteArray::EMPTY,
            flags: if F::WRITABLE { kTVMFFIFieldFlagBitMaskWritable | FIELD_HAS_LOCK } else { 0 },
            size: size_of::<F>() as i64,
            alignment: align_of::<F>() as i64,
            offset: offset as i64,
            getter: Some(read_field::<F>),
            setter: write_field::<F> as *mut c_void,
            default_value_or_factory: TVMFFIAny::NONE,
            field_static_type_index: kTVMFFIAny,
        };
        Self(info, format!("{{\"type_schema\":{}}}", json_string(&F::schema().to_json())))
    }
}

fn set_attribute(index: i32, name: &str, value: &Value) -> Result<()> {
    // SAFETY: the runtime copies what it keeps.
    unsafe { Attribute::new(name).set(index, value) }
}

/// Registers an object type. `layout` lists all its fields, so that a reload notices a change.
///
/// # Safety
/// Each of `fields` describes a field of `T`.
pub unsafe fn register_class<T: ObjectType>(
    doc: &str,
    layout: String,
    fields: Vec<FieldSpec>,
) -> Result<i32> {
    let metadata = TVMFFITypeMetadata {
        doc: TVMFFIByteArray::new(doc),
        creator: None,
        total_size: i32::try_from(body_offset::<T>() + size_of::<T>()).unwrap_or(i32::MAX),
        structural_eq_hash_kind: kTVMFFISEqHashKindUnsupported,
    };
    // SAFETY: the runtime copies what it keeps, and the caller vouches for the fields. Only one
    // type can register metadata under a key, so the index is `T`'s alone.
    let register = || unsafe {
        let index =
            TVMFFITypeGetOrAllocIndex(&TVMFFIByteArray::new(T::KEY), -1, 1, 0, 0, kTVMFFIObject)?;
        ensure!(index >= kTVMFFIDynObjectBegin, ValueError, "its key is reserved");
        status(TVMFFITypeRegisterMetadata(index, &metadata)?)?;
        for FieldSpec(mut info, metadata) in fields {
            info.offset += body_offset::<T>() as i64;
            info.metadata = TVMFFIByteArray::new(&metadata);
            status(TVMFFITypeRegisterField(index, &info)?)?;
        }
        set_attribute(index, "__opdock_layout__", &layout.into())?;
        set_attribute(index, "__ffi_type_final__", &true.into())?;
        Ok(index)
    };
    register().context(|| format!("cannot register the type `{}`", T::KEY))
}

/// Registers a method of an object type. `__ffi_init__` is its constructor.
pub fn register_method<T: ObjectType>(
    name: &str,
    doc: &str,
    metadata: &str,
    is_static: bool,
    function: Function,
) -> Result<()> {
    let (index, function) = (T::type_index()?, Value::from(function));
    let info = TVMFFIMethodInfo {
        name: TVMFFIByteArray::new(name),
        doc: TVMFFIByteArray::new(doc),
        metadata: TVMFFIByteArray::new(metadata),
        flags: if is_static { kTVMFFIFieldFlagBitMaskIsStaticMethod } else { 0 },
        method: *function.as_raw(),
    };
    // SAFETY: the runtime copies what it keeps.
    status(unsafe { TVMFFITypeRegisterMethod(index, &info) }?)?;
    if name == "__ffi_init__" { set_attribute(index, name, &function) } else { Ok(()) }
}
