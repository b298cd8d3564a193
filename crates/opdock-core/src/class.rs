//! Rust structs as object types.
//!
//! A type's key and index outlive a reload, but its layout may not, even deep inside a private
//! field. So each object is tagged with the build that made it, and only that build reads it.

use crate::error::raised::{guard, status};
use crate::lock::lock;
use crate::object::ObjectWrapper;
use crate::object::alloc::{body, body_offset, try_new_object_with_tail};
use crate::sys::calls::*;
use crate::types::{Attribute, FIELD_HAS_LOCK};
use crate::value::json_literal;
use crate::{
    Arg, Context, Described, Error, FromValue, Function, IntoArg, Object, Result, TypeSchema, Value,
};
use opdock_abi::*;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

/// A struct that is an object type. Implement it with `#[derive(Object)]`.
///
/// # Safety
/// `class` is the result of registering `Self`, and of no other type.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an object type",
    note = "add `#[derive(Object)]` to it"
)]
pub unsafe trait ObjectType: Send + Sync + Sized + 'static {
    /// The type's name in every language.
    const KEY: &'static str;

    /// This build's record of the type. The first call registers the type.
    #[doc(hidden)]
    fn class() -> &'static Result<Class>;

    /// The type's index. The first call registers the type. Fails if the runtime refuses that.
    fn type_index() -> Result<i32> {
        Ok(Self::class().as_ref().map_err(Error::clone)?.index)
    }
}

/// One build's record of a type. Its address tags that build's objects. Other builds read it too.
#[repr(C)]
pub struct Class {
    index: i32,
    /// The reflected fields, which are never freed.
    fields: *const TVMFFIFieldInfo,
    field_count: usize,
}

// SAFETY: the record and what it points to never change.
unsafe impl Send for Class {}
// SAFETY: the record and what it points to never change.
unsafe impl Sync for Class {}

#[repr(C)]
struct Tagged<T> {
    class: &'static Class,
    value: T,
}

impl<T> Tagged<T> {
    /// The header's mark for a tagged object. It encodes the alignment, and so the tag's offset.
    const MARK: u32 = 0x0d0c_0100 + align_of::<Self>().ilog2();
    const VALUE_OFFSET: usize = body_offset::<Self>() + std::mem::offset_of!(Self, value);

    /// The object's tag, if it has one at the offset where an object of `T` does.
    #[inline]
    fn class_of(object: &Object) -> Option<&'static Class> {
        let has_tag = object.marks().load(Ordering::Relaxed) == Self::MARK;
        // SAFETY: an object with this mark has a `&'static Class` at the start of its body.
        has_tag.then(|| unsafe { body::<Self>(object.as_raw()).cast::<&Class>().read() })
    }
}

fn of_another_build(key: &str) -> Error {
    error!(
        TypeError,
        "this `{key}` was made by another build, as before a reload, whose layout may differ: \
         make it again with the current build"
    )
}

/// A shared reference to an object of a Rust type, which this build of the code has made.
#[repr(transparent)]
pub struct Ref<T>(Object, PhantomData<T>);

impl<T: ObjectType> Ref<T> {
    /// Moves `value` into a new object. Fails if its type cannot be registered, or memory runs out.
    pub fn new(value: T) -> Result<Self> {
        let class = T::class().as_ref().map_err(Error::clone)?;
        let object = try_new_object_with_tail(class.index, 0, |_| Tagged { class, value })?;
        object.marks().store(Tagged::<T>::MARK, Ordering::Relaxed);
        Ok(Self(object, PhantomData))
    }

    /// The same reference, without its type.
    pub fn as_object(this: &Self) -> &Object {
        &this.0
    }
}

// SAFETY: `Ref` is transparent, and only `Ref::<T>::new` tags an object with `T`'s class.
unsafe impl<T: ObjectType> ObjectWrapper for Ref<T> {
    #[inline]
    fn holds(object: &Object) -> bool {
        let classes = Tagged::<T>::class_of(object).zip(T::class().as_ref().ok());
        classes.is_some_and(|(theirs, ours)| std::ptr::eq(theirs, ours))
    }

    fn refusal(value: &Value) -> Error {
        match value.as_object().map(Object::type_index) {
            Some(index) if T::type_index().is_ok_and(|ours| ours == index) => {
                of_another_build(T::KEY)
            }
            _ => value.mismatch(<Self as Described>::schema),
        }
    }
}

impl<T: ObjectType> std::ops::Deref for Ref<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the body is a tagged `T`, which is only ever shared.
        unsafe { &(*body::<Tagged<T>>(self.0.as_raw())).value }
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
        let copy = lock(self).clone();
        copy.into()
    }

    fn write(&self, value: &Value) -> Result<()> {
        let value = value.get()?;
        let _old = std::mem::replace(&mut *lock(self), value);
        Ok(())
    }
}

/// The field at `OFFSET` as the build that made the object describes it, or `None` if this build
/// made it. Fails if the other build has no field of `F`'s size there.
///
/// # Safety
/// `field` points to `OFFSET` in the value of a live object that has `T`'s type index.
unsafe fn maker_of<T: ObjectType, F, const OFFSET: usize>(
    field: *mut c_void,
) -> Result<Option<&'static TVMFFIFieldInfo>> {
    let offset = Tagged::<T>::VALUE_OFFSET + OFFSET;
    let handle: TVMFFIObjectHandle = field.wrapping_byte_sub(offset).cast();
    // SAFETY: the caller's object is alive, and its header is `offset` bytes before `field`.
    let Some(object) = (unsafe { Object::borrow_raw(&handle) }).filter(|it| !Ref::<T>::holds(it))
    else {
        return Ok(None);
    };
    // SAFETY: a class's fields are never freed.
    let fields = Tagged::<T>::class_of(object)
        .map(|it| unsafe { slice_or_empty(it.fields, it.field_count) });
    let same = fields
        .into_iter()
        .flatten()
        .find(|it| [it.offset, it.size] == [offset as i64, size_of::<F>() as i64]);
    same.map(Some).ok_or_else(|| of_another_build(T::KEY))
}

unsafe extern "C" fn read_field<T: ObjectType, F: Reflected, const OFFSET: usize>(
    field: *mut c_void,
    out: *mut TVMFFIAny,
) -> c_int {
    // SAFETY: the ABI passes the field's address and a result slot. In this build's object, the
    // field is an `F`.
    guard(|| unsafe {
        match maker_of::<T, F, OFFSET>(field)?.and_then(|theirs| theirs.getter) {
            Some(read) => status(read(field, out))?,
            None => out.write((*field.cast::<F>()).read().into_raw()),
        }
        Ok(())
    })
}

unsafe extern "C" fn write_field<T: ObjectType, F: Reflected, const OFFSET: usize>(
    field: *mut c_void,
    value: *const TVMFFIAny,
) -> c_int {
    // SAFETY: the ABI passes the field's address and a valid value. In this build's object, the
    // field is an `F`. Another build's setter is its own `write_field`, a `TVMFFIFieldSetter`.
    guard(|| unsafe {
        match maker_of::<T, F, OFFSET>(field)? {
            Some(theirs) => status(std::mem::transmute::<*mut c_void, TVMFFIFieldSetter>(
                theirs.setter,
            )(field, value)),
            None => (*field.cast::<F>()).write(&*value.cast()),
        }
    })
}

/// A field, ready to be registered.
pub struct FieldSpec(TVMFFIFieldInfo, String);

impl FieldSpec {
    /// Describes the field of type `F` at `OFFSET` in a `T`.
    pub fn new<T: ObjectType, F: Reflected, const OFFSET: usize>(
        name: &'static str,
        doc: &'static str,
    ) -> Self {
        let info = TVMFFIFieldInfo {
            name: TVMFFIByteArray::new(name),
            doc: TVMFFIByteArray::new(doc),
            metadata: TVMFFIByteArray::EMPTY,
            flags: if F::WRITABLE { kTVMFFIFieldFlagBitMaskWritable | FIELD_HAS_LOCK } else { 0 },
            size: size_of::<F>() as i64,
            alignment: align_of::<F>() as i64,
            offset: (Tagged::<T>::VALUE_OFFSET + OFFSET) as i64,
            getter: Some(read_field::<T, F, OFFSET>),
            setter: write_field::<T, F, OFFSET> as *mut c_void,
            default_value_or_factory: TVMFFIAny::NONE,
            field_static_type_index: kTVMFFIAny,
        };
        Self(info, format!("{{\"type_schema\":{}}}", json_literal(&F::schema().to_json())))
    }
}

fn set_attribute(index: i32, name: &str, value: &Value) -> Result<()> {
    // SAFETY: this module sets only a layout string, a flag and a constructor, as readers expect.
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
) -> Result<Class> {
    let metadata = TVMFFITypeMetadata {
        doc: TVMFFIByteArray::new(doc),
        creator: None,
        total_size: i32::try_from(Tagged::<T>::VALUE_OFFSET + size_of::<T>()).unwrap_or(i32::MAX),
        structural_eq_hash_kind: kTVMFFISEqHashKindUnsupported,
    };
    // SAFETY: the runtime copies what it keeps, and each `FieldSpec` describes a field of `T`.
    let register = || unsafe {
        let index =
            TVMFFITypeGetOrAllocIndex(&TVMFFIByteArray::new(T::KEY), -1, 1, 0, 0, kTVMFFIObject)?;
        ensure!(index >= kTVMFFIDynObjectBegin, ValueError, "its key is reserved");
        status(TVMFFITypeRegisterMetadata(index, &metadata)?)?;
        for FieldSpec(info, metadata) in &fields {
            let info = TVMFFIFieldInfo { metadata: TVMFFIByteArray::new(metadata), ..*info };
            status(TVMFFITypeRegisterField(index, &info)?)?;
        }
        set_attribute(index, "__opdock_layout__", &layout.into())?;
        set_attribute(index, "__ffi_type_final__", &true.into())?;
        let fields = Vec::from_iter(fields.iter().map(|field| field.0)).leak();
        Ok(Class { index, fields: fields.as_ptr(), field_count: fields.len() })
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
