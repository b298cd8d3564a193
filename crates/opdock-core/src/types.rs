//! Reflection: the fields, methods and attributes of registered types.

use crate::error::raised::status;
use crate::suggest::did_you_mean;
use crate::sys::calls::*;
use crate::{Error, Function, Object, Result, Value, registry};
use opdock_abi::*;
use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU64, Ordering};

/// A field flag of our own: the getter and the setter take a lock.
pub(crate) const FIELD_HAS_LOCK: i64 = 1 << 40;

/// The key of a live value's type, or `type N` if no runtime can name it.
pub(crate) fn type_key(index: i32) -> Cow<'static, str> {
    let fixed = STATIC_TYPE_KEYS.iter().find(|(known, _)| *known == index).map(|(_, key)| *key);
    let registered = || {
        TypeInfo::of_live_index(index).ok().filter(|_| index >= kTVMFFIObject).map(TypeInfo::key)
    };
    fixed.or_else(registered).map_or_else(|| format!("type {index}").into(), Cow::Borrowed)
}

/// Text that the runtime keeps for the life of the process.
fn kept_text(text: &TVMFFIByteArray) -> &'static str {
    // SAFETY: only fields of reflection records come here, and those are never freed.
    str::from_utf8(unsafe { text.as_slice() }).unwrap_or_default()
}

/// An array that the runtime may be growing. It publishes the array before the count, and never
/// frees or shortens one.
///
/// # Safety
/// `count` and `items` point to the length and the pointer of such an array in a runtime's record.
unsafe fn published<T>(count: *const i32, items: *const *const T) -> &'static [T] {
    // SAFETY: both fields are only accessed atomically. The array is published before its count, so
    // it has at least `count` items, and it is never freed.
    unsafe {
        let count = AtomicI32::from_ptr(count.cast_mut()).load(Ordering::Acquire);
        let items = AtomicPtr::<T>::from_ptr(items.cast_mut().cast()).load(Ordering::Acquire);
        slice_or_empty(items, count as usize)
    }
}

/// A registered type.
#[derive(Clone, Copy)]
pub struct TypeInfo(NonNull<TVMFFITypeInfo>);

// SAFETY: the record lives for ever, and the parts that change are read atomically.
unsafe impl Send for TypeInfo {}
// SAFETY: the record is never changed through a `TypeInfo`, and what changes is read atomically.
unsafe impl Sync for TypeInfo {}

impl TypeInfo {
    /// The type with this key. Fails with a `LookupError` that suggests near keys if there is none.
    pub fn get(key: &str) -> Result<Self> {
        let mut index = 0;
        // SAFETY: both pointers are valid during the call.
        if status(unsafe { TVMFFITypeKeyToIndex(&TVMFFIByteArray::new(key), &mut index) }?).is_err()
        {
            fail!(LookupError, "there is no type `{key}`{}", did_you_mean(key, Self::keys()?));
        }
        Self::of_live_index(index)
    }

    /// The keys of all registered types. Fails if there is no runtime.
    pub fn keys() -> Result<Vec<String>> {
        registry::get("ffi.GetRegisteredTypeKeys")?.call_as(())
    }

    /// Takes only the index of a live value, as Apache's runtime aborts on an unknown one.
    #[inline]
    pub(crate) fn of_live_index(index: i32) -> Result<Self> {
        // SAFETY: the function takes a plain number.
        let info = NonNull::new(unsafe { TVMFFIGetTypeInfo(index) }?.cast_mut());
        info.map(Self).ok_or_else(|| error!(LookupError, "there is no type with index {index}"))
    }

    /// From the C form. Null gives `None`.
    ///
    /// # Safety
    /// `raw` is null or a record of the runtime in use.
    pub unsafe fn from_raw(raw: *const TVMFFITypeInfo) -> Option<Self> {
        NonNull::new(raw.cast_mut()).map(Self)
    }

    /// The C form.
    pub fn as_raw(self) -> *const TVMFFITypeInfo {
        self.0.as_ptr()
    }

    /// The type's index in this process.
    #[inline]
    pub fn index(self) -> i32 {
        // SAFETY: the record is never freed, and its index never changes.
        unsafe { (*self.as_raw()).type_index }
    }

    /// The type's name, which is the same in every process.
    pub fn key(self) -> &'static str {
        // SAFETY: the record is never freed, and its key never changes.
        kept_text(unsafe { &(*self.as_raw()).type_key })
    }

    /// A hash of the key, with which structural hashes start.
    #[doc(hidden)]
    #[inline]
    pub fn key_hash(self) -> u64 {
        // SAFETY: the record is never freed, and its key's hash never changes.
        unsafe { (*self.as_raw()).type_key_hash }
    }

    #[inline]
    fn ancestors(self) -> &'static [*const TVMFFITypeInfo] {
        // SAFETY: the record has `type_depth` ancestors, which never change and are never freed.
        unsafe {
            slice_or_empty((*self.as_raw()).type_ancestors, (*self.as_raw()).type_depth as usize)
        }
    }

    /// The ancestor that is so many levels below the root, or past those the type itself.
    #[inline]
    fn at_depth(self, depth: usize) -> Self {
        let ancestor = self.ancestors().get(depth).and_then(|info| NonNull::new(info.cast_mut()));
        ancestor.map_or(self, Self)
    }

    /// The type's ancestors from the root down, and then the type itself.
    #[inline]
    pub fn lineage(self) -> impl DoubleEndedIterator<Item = TypeInfo> {
        (0..self.ancestors().len() + 1).map(move |depth| self.at_depth(depth))
    }

    /// Whether this is `base` or derives from it.
    #[inline]
    pub fn is_a(self, base: TypeInfo) -> bool {
        self.at_depth(base.ancestors().len()) == base
    }

    /// The type's size, creator and kind of structural comparison, if they were registered.
    #[doc(hidden)]
    #[inline]
    pub fn raw_metadata(self) -> Option<&'static TVMFFITypeMetadata> {
        // SAFETY: the pointer is published atomically, and what it points to is never freed.
        unsafe {
            AtomicPtr::<TVMFFITypeMetadata>::from_ptr((&raw mut (*self.0.as_ptr()).metadata).cast())
                .load(Ordering::Acquire)
                .as_ref()
        }
    }

    /// The type's documentation.
    pub fn doc(self) -> &'static str {
        self.raw_metadata().map_or("", |metadata| kept_text(&metadata.doc))
    }

    /// The fields, those of base types first.
    #[inline]
    pub fn fields(self) -> impl Iterator<Item = Field> {
        // Traversals spend much of their time here, and `flat_map` is slow in a `for` loop.
        let (mut lineage, mut owner, mut fields) = (self.lineage(), self, [].iter());
        std::iter::from_fn(
            #[inline(always)]
            move || loop {
                if let Some(raw) = fields.next() {
                    return Some(Field { owner, raw });
                }
                owner = lineage.next()?;
                let raw = owner.as_raw();
                // SAFETY: these are the count and the pointer of the runtime's array of fields.
                fields =
                    unsafe { published(&raw const (*raw).num_fields, &raw const (*raw).fields) }
                        .iter();
            },
        )
    }

    /// The methods, those of base types last.
    pub fn methods(self) -> impl Iterator<Item = Method> {
        self.lineage().rev().flat_map(|owner| {
            // SAFETY: these are the count and the pointer of the runtime's array of methods.
            let methods = unsafe {
                published(
                    &raw const (*owner.as_raw()).num_methods,
                    &raw const (*owner.as_raw()).methods,
                )
            };
            methods.iter().map(move |raw| Method { owner, raw })
        })
    }

    /// The field of this name. Fails with an `AttributeError` if there is none.
    pub fn field(self, name: &str) -> Result<Field> {
        self.fields().find(|field| field.name() == name).ok_or_else(|| {
            let hint = did_you_mean(name, self.fields().map(Field::name));
            error!(AttributeError, "`{}` has no field `{name}`{hint}", self.key())
        })
    }

    /// The method of this name. Fails with an `AttributeError` if there is none.
    pub fn method(self, name: &str) -> Result<Method> {
        self.methods().find(|method| method.name() == name).ok_or_else(|| {
            let hint = did_you_mean(name, self.methods().map(Method::name));
            error!(AttributeError, "`{}` has no method `{name}`{hint}", self.key())
        })
    }

    /// The type's own value of an attribute, such as `__ffi_init__`.
    pub fn attribute(self, name: &str) -> Option<Value> {
        Attribute::new(name).of_index(self.index())
    }

    /// The function that makes an object of this type. Fails with a `TypeError` if it has none.
    pub fn constructor(self) -> Result<Function> {
        const INIT: &str = "__ffi_init__";
        match (self.attribute(INIT), self.method(INIT)) {
            (Some(function), _) => function.get(),
            (None, Ok(method)) if method.owner == self => method.function(),
            _ => fail!(TypeError, "`{}` has no constructor", self.key()),
        }
    }
}

impl PartialEq for TypeInfo {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.index() == other.index()
    }
}

impl Eq for TypeInfo {}

impl Hash for TypeInfo {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.index().hash(state);
    }
}

impl fmt::Debug for TypeInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key())
    }
}

macro_rules! member {
    ($(#[$doc:meta])* $name:ident, $raw:ty) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name {
            owner: TypeInfo,
            raw: &'static $raw,
        }

        // SAFETY: the record lives for ever and never changes.
        unsafe impl Send for $name {}
        // SAFETY: the record never changes, so threads that share it only read.
        unsafe impl Sync for $name {}

        impl $name {
            /// Its name.
            pub fn name(self) -> &'static str {
                kept_text(&self.raw.name)
            }

            /// Its documentation.
            pub fn doc(self) -> &'static str {
                kept_text(&self.raw.doc)
            }

            /// Its metadata, as JSON.
            pub fn metadata(self) -> &'static str {
                kept_text(&self.raw.metadata)
            }

            /// The type that declares it.
            pub fn owner(self) -> TypeInfo {
                self.owner
            }

            /// The C form.
            pub fn as_raw(self) -> &'static $raw {
                self.raw
            }

            /// Whether one of the ABI's field flags is set.
            #[inline]
            pub fn has_flag(self, flag: i64) -> bool {
                self.raw.flags & flag != 0
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "`{}.{}`", self.owner.key(), self.name())
            }
        }
    };
}

member!(
    /// A reflected field.
    Field,
    TVMFFIFieldInfo
);
member!(
    /// A reflected method.
    Method,
    TVMFFIMethodInfo
);

impl Field {
    /// Whether it may be changed after construction.
    pub fn is_writable(self) -> bool {
        self.has_flag(kTVMFFIFieldFlagBitMaskWritable)
    }

    pub(crate) fn has_lock(self) -> bool {
        self.has_flag(FIELD_HAS_LOCK)
    }

    #[inline(always)]
    fn address(self, object: &Object) -> Result<*mut c_void> {
        let belongs =
            object.type_index() == self.owner.index() || object.type_info()?.is_a(self.owner);
        if !belongs {
            return Err(self.missing_from(object));
        }
        Ok(object.as_raw().wrapping_byte_offset(self.raw.offset as isize).cast())
    }

    #[cold]
    fn missing_from(self, object: &Object) -> Error {
        error!(TypeError, "{object:?} has no field {self}")
    }

    /// Reads the field of `object`. Fails with a `TypeError` if the object's type lacks this field,
    /// or if the getter is missing or fails.
    #[inline(always)]
    pub fn get(self, object: &Object) -> Result<Value> {
        let Some(getter) = self.raw.getter else { fail!(AttributeError, "{self} cannot be read") };
        let mut value = TVMFFIAny::NONE;
        // SAFETY: the getter is given its own field, and the result is ours.
        unsafe {
            status(getter(self.address(object)?, &mut value))?;
            Ok(Value::from_raw(value))
        }
    }

    /// Writes the field of `object`, even one that is read-only. Fails with a `TypeError` if the
    /// object's type lacks this field, or if the setter is missing or refuses the value.
    ///
    /// # Safety
    /// Nothing else is using the field, and the object's type can cope with the change.
    pub unsafe fn set(self, object: &Object, value: &Value) -> Result<()> {
        // SAFETY: nothing else is using the field, and the object's type can cope with the change.
        unsafe { self.call_setter(object, value) }.map_err(|error| error.prefixed(self))
    }

    /// Like `set`, for a caller that names the field in its own error.
    ///
    /// # Safety
    /// Nothing else is using the field, and the object's type can cope with the change.
    #[doc(hidden)]
    pub unsafe fn call_setter(self, object: &Object, value: &Value) -> Result<()> {
        let (address, setter) = (self.address(object)?, self.raw.setter);
        ensure!(!setter.is_null(), AttributeError, "the field has no setter");
        // SAFETY: the flag says what the setter is, and it gets its own field, which is not in use.
        unsafe {
            if self.has_flag(kTVMFFIFieldFlagBitSetterIsFunctionObj) {
                let function = Value::borrow_raw(&[TVMFFIAny::from_ptr(kTVMFFIFunction, setter)])
                    [0]
                .get::<Function>()?;
                function.call_unchecked((address, value)).map(drop)
            } else {
                status(std::mem::transmute::<*mut c_void, TVMFFIFieldSetter>(setter)(
                    address,
                    value.as_raw(),
                ))
            }
        }
    }

    /// The value that the field has when a constructor is given none. Fails if its factory does.
    pub fn default_value(self) -> Result<Option<Value>> {
        // SAFETY: the record owns the value, for ever.
        let stored = unsafe {
            &Value::borrow_raw(std::slice::from_ref(&self.raw.default_value_or_factory))[0]
        };
        if !self.has_flag(kTVMFFIFieldFlagBitMaskHasDefault) {
            Ok(None)
        } else if self.has_flag(kTVMFFIFieldFlagBitMaskDefaultFromFactory) {
            stored.expect_ref::<Function>()?.call(()).map(Some)
        } else {
            Ok(Some(stored.clone()))
        }
    }
}

impl Method {
    /// Whether it is called without an object.
    pub fn is_static(self) -> bool {
        self.has_flag(kTVMFFIFieldFlagBitMaskIsStaticMethod)
    }

    /// The function. Unless the method is static, its first argument is the object. Fails with a
    /// `TypeError` if the method was registered with a value that is not a function.
    pub fn function(self) -> Result<Function> {
        // SAFETY: the record owns the value, for ever.
        unsafe { Value::borrow_raw(std::slice::from_ref(&self.raw.method))[0].get() }
    }
}

/// One attribute's values across all types. Once its column is found, reading takes no lock.
#[doc(hidden)]
pub struct Attribute<'a> {
    name: &'a str,
    column: AtomicPtr<TVMFFITypeAttrColumn>,
}

impl<'a> Attribute<'a> {
    /// The attribute of this name, which need not have been registered yet.
    pub const fn new(name: &'a str) -> Self {
        Self { name, column: AtomicPtr::new(std::ptr::null_mut()) }
    }

    /// Its name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    #[inline]
    fn column(&self) -> Option<NonNull<TVMFFITypeAttrColumn>> {
        NonNull::new(self.column.load(Ordering::Acquire)).or_else(|| {
            // SAFETY: the name is valid during the call.
            let found = unsafe { TVMFFIGetTypeAttrColumn(&TVMFFIByteArray::new(self.name)) };
            NonNull::new(found.ok()?.cast_mut())
                .inspect(|found| self.column.store(found.as_ptr(), Ordering::Release))
        })
    }

    /// Sets the value for the type with this index. For `kTVMFFINone`, only creates the column.
    ///
    /// # Safety
    /// `value` is what readers of the attribute expect for that type.
    pub unsafe fn set(&self, type_index: i32, value: &Value) -> Result<()> {
        let name = TVMFFIByteArray::new(self.name);
        // SAFETY: the runtime copies what it keeps.
        status(unsafe { TVMFFITypeRegisterAttr(type_index, &name, value.as_raw()) }?)
    }

    /// The value for the type with this index.
    #[inline(always)]
    pub fn of_index(&self, type_index: i32) -> Option<Value> {
        let column = self.column()?.as_ptr();
        // SAFETY: the runtime publishes a cell's payload before its tag, changes only the payload
        // of a cell that is set, and never releases a value that was in one.
        unsafe {
            let cells = published::<[AtomicU64; 2]>(
                &raw const (*column).size,
                (&raw const (*column).data).cast(),
            );
            let [tag, payload] =
                cells.get(usize::try_from(type_index - (*column).begin_index).ok()?)?;
            let tag = tag.load(Ordering::Acquire);
            let raw = TVMFFIAny {
                type_index: tag as i32,
                small_str_len: (tag >> 32) as u32,
                v_uint64: payload.load(Ordering::Acquire),
            };
            (raw.type_index != kTVMFFINone).then(|| Value::borrow_raw(&[raw])[0].clone())
        }
    }
}
