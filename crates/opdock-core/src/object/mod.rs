//! Counted references to the ABI's heap objects.

pub(crate) mod alloc;
pub(crate) mod nested;
mod recycle;

use crate::types::TypeInfo;
use crate::{Args, Result, Value};
use opdock_abi::*;
use std::fmt;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

const STRONG_ONE: u64 = 1;
const WEAK_ONE: u64 = 1 << 32;
const STRONG_MASK: u64 = WEAK_ONE - 1;
const SOLE_OWNER: u64 = STRONG_ONE | WEAK_ONE;
/// Far below where the strong count would spill into the weak one.
const MAX_COUNT: u64 = 1 << 31;

/// A shared reference to an object of any type, from any language.
#[repr(transparent)]
pub struct Object(NonNull<TVMFFIObject>);

// SAFETY: counts are atomic, the ABI lets any thread release an object, and every safe way to
// change one needs sole ownership or takes a lock.
unsafe impl Send for Object {}
// SAFETY: a shared reference changes only the counts, or what is behind a lock.
unsafe impl Sync for Object {}

/// An [`Object`] of a known type, such as a tensor, an array or a [`Ref`](crate::Ref).
///
/// # Safety
/// The type is `repr(transparent)` over `Object`, and is valid for any object that `holds` accepts.
pub unsafe trait ObjectWrapper: Sized + crate::Described {
    #[doc(hidden)]
    fn holds(object: &Object) -> bool;

    /// Why a value that it does not hold is refused.
    #[doc(hidden)]
    fn refusal(value: &Value) -> crate::Error {
        value.mismatch(Self::schema)
    }
}

/// # Safety
/// `header` is the header of an object that is still allocated during `'a`.
#[inline]
unsafe fn counts<'a>(header: NonNull<TVMFFIObject>) -> &'a AtomicU64 {
    // SAFETY: the counts come first, and everyone accesses them atomically.
    unsafe { AtomicU64::from_ptr(header.as_ptr().cast()) }
}

/// # Safety
/// The counts that `flags` names have just reached zero.
#[inline]
unsafe fn delete(header: NonNull<TVMFFIObject>, flags: i32) {
    fence(Ordering::Acquire);
    // SAFETY: the header is still allocated, and the counts in `flags` have just reached zero.
    unsafe {
        if let Some(deleter) = (*header.as_ptr()).deleter {
            deleter(header.as_ptr().cast(), flags);
        }
    }
}

impl Object {
    /// Takes over a reference that C owned. Null gives `None`.
    ///
    /// # Safety
    /// `handle` is null or an owned reference to a live object.
    #[inline]
    pub unsafe fn from_raw(handle: TVMFFIObjectHandle) -> Option<Self> {
        NonNull::new(handle).map(Self)
    }

    /// Borrows a handle that C still owns. Null gives `None`.
    ///
    /// # Safety
    /// `handle` is null, or its object lives as long as the borrow.
    #[inline]
    pub unsafe fn borrow_raw(handle: &TVMFFIObjectHandle) -> Option<&Self> {
        // SAFETY: `Option<Object>` has the layout of a nullable handle.
        unsafe { &*std::ptr::from_ref(handle).cast::<Option<Self>>() }.as_ref()
    }

    /// The handle, still owned by `self`.
    #[inline]
    pub fn as_raw(&self) -> TVMFFIObjectHandle {
        self.0.as_ptr()
    }

    /// The handle, now owned by the caller.
    #[inline]
    pub fn into_raw(self) -> TVMFFIObjectHandle {
        std::mem::ManuallyDrop::new(self).as_raw()
    }

    #[inline]
    fn counts(&self) -> &AtomicU64 {
        // SAFETY: `self` keeps the object allocated.
        unsafe { counts(self.0) }
    }

    /// The header's spare word. Other implementations zero it, so opdock keeps marks there.
    #[inline]
    pub(crate) fn marks(&self) -> &AtomicU32 {
        // SAFETY: the header is live, and only opdock touches this word after construction.
        unsafe { AtomicU32::from_ptr(&raw mut (*self.as_raw()).__padding) }
    }

    /// The index of the object's type.
    #[inline]
    pub fn type_index(&self) -> i32 {
        // SAFETY: the header is live, and the index never changes.
        unsafe { (*self.as_raw()).type_index }
    }

    /// The description of the object's type. Fails if the type is not registered.
    #[inline]
    pub fn type_info(&self) -> Result<TypeInfo> {
        TypeInfo::of_live_index(self.type_index())
    }

    /// How many strong references there are.
    pub fn strong_count(&self) -> usize {
        (self.counts().load(Ordering::Relaxed) & STRONG_MASK) as usize
    }

    /// Whether this is the only reference, strong or weak.
    #[inline]
    pub fn is_unique(&self) -> bool {
        self.counts().load(Ordering::Acquire) == SOLE_OWNER
    }

    /// A reference that does not keep the object alive.
    pub fn downgrade(&self) -> WeakObject {
        // SAFETY: `self` keeps the header allocated.
        unsafe { WeakObject::new(self.0) }
    }

    /// Borrows the object as a more specific type, such as [`Tensor`](crate::Tensor).
    #[inline]
    pub fn downcast_ref<T: ObjectWrapper>(&self) -> Option<&T> {
        // SAFETY: a wrapper is transparent over `Object`, and valid for any that `holds` accepts.
        T::holds(self).then(|| unsafe { &*std::ptr::from_ref(self).cast() })
    }

    /// Converts to a more specific type. Fails, and gives the object back, if it is not one.
    #[inline]
    pub fn downcast<T: ObjectWrapper>(self) -> Result<T, Self> {
        if !T::holds(&self) {
            return Err(self);
        }
        // SAFETY: `T` is transparent over `Object`, and `holds` accepted it. The reference moves.
        Ok(unsafe { std::mem::transmute_copy(&self.into_raw()) })
    }

    /// Makes an object of a registered type by calling its constructor. Fails if the key is
    /// unknown, if the type has no constructor, or if the constructor fails.
    pub fn construct(type_key: &str, args: impl Args) -> Result<Self> {
        TypeInfo::get(type_key)?.constructor()?.call_as(args)
    }

    /// Reads a field by name. Fails if there is none, or if its getter does.
    pub fn field(&self, name: &str) -> Result<Value> {
        self.type_info()?.field(name)?.get(self)
    }

    /// Writes a field by name. Fails if it is missing or read-only, if it refuses the value, or if
    /// the object is shared and the field has no lock of its own.
    pub fn set_field(&mut self, name: &str, value: impl Into<Value>) -> Result<()> {
        let field = self.type_info()?.field(name)?;
        ensure!(field.is_writable(), AttributeError, "{field} is read-only");
        ensure!(
            field.has_lock() || self.is_unique(),
            RuntimeError,
            "cannot write {field} while the object is shared: drop its other references first"
        );
        // SAFETY: nobody else can be using the field, or it has a lock.
        unsafe { field.set(self, &value.into()) }
    }

    /// Calls a method by name. Fails if there is none, or if the call does.
    pub fn call_method(&self, name: &str, args: impl Args) -> Result<Value> {
        let method = self.type_info()?.method(name)?;
        if method.is_static() {
            method.function()?.call(args)
        } else {
            method.function()?.call(crate::function::WithReceiver(self, args))
        }
    }
}

impl Clone for Object {
    #[inline]
    fn clone(&self) -> Self {
        if self.counts().fetch_add(STRONG_ONE, Ordering::Relaxed) & STRONG_MASK > MAX_COUNT {
            // Only leaked clones get here. `Arc` does the same.
            std::process::abort();
        }
        Self(self.0)
    }
}

impl Drop for Object {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `self` owns a strong reference, and is not used again.
        unsafe { release_apart(self.0) }
    }
}

/// [`decrement`] out of line, which keeps each drop short and lets the value stay in registers.
///
/// # Safety
/// The caller owns a strong reference, and does not use it again.
#[inline(never)]
unsafe extern "C" fn release_apart(header: NonNull<TVMFFIObject>) {
    // SAFETY: the caller gives up the strong reference that it owns.
    unsafe { decrement(header) }
}

/// Gives up a strong reference.
///
/// # Safety
/// The caller owns one, and does not use it again.
#[inline(always)]
pub unsafe fn decrement(header: NonNull<TVMFFIObject>) {
    // SAFETY: the caller's reference keeps the header allocated.
    let counts = unsafe { counts(header) };
    // A sole owner has nobody to race with, and so skips the locked instruction.
    let before = if counts.load(Ordering::Acquire) == SOLE_OWNER {
        counts.store(WEAK_ONE, Ordering::Relaxed);
        SOLE_OWNER
    } else {
        counts.fetch_sub(STRONG_ONE, Ordering::Release)
    };
    debug_assert!(before & STRONG_MASK != 0, "an object was released once too often");
    if before == SOLE_OWNER {
        // SAFETY: this was the last reference of either kind.
        unsafe { delete(header, kTVMFFIObjectDeleterFlagBitMaskBoth) }
    } else if before & STRONG_MASK == STRONG_ONE {
        // SAFETY: this was the last strong reference.
        unsafe { delete(header, kTVMFFIObjectDeleterFlagBitMaskStrong) }
        drop(WeakObject(header));
    }
}

/// Objects are equal when they are the same object.
impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Object {}

impl std::hash::Hash for Object {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({:p})", crate::types::type_key(self.type_index()), self.0)
    }
}

/// A reference that does not keep its object alive.
pub struct WeakObject(NonNull<TVMFFIObject>);

// SAFETY: the counts are atomic, and the ABI lets any thread free an object.
unsafe impl Send for WeakObject {}
// SAFETY: a shared weak reference touches only the counts, which are atomic.
unsafe impl Sync for WeakObject {}

impl WeakObject {
    /// # Safety
    /// The caller holds a reference of either kind.
    unsafe fn new(header: NonNull<TVMFFIObject>) -> Self {
        // SAFETY: the caller's reference keeps the header allocated.
        if unsafe { counts(header) }.fetch_add(WEAK_ONE, Ordering::Relaxed) >> 32 > MAX_COUNT {
            std::process::abort();
        }
        Self(header)
    }

    /// The object, if it is still alive.
    pub fn upgrade(&self) -> Option<Object> {
        // SAFETY: `self` keeps the header allocated.
        unsafe { Self::upgrade_raw(self.0.as_ptr()) }
    }

    /// Like `upgrade`, for a weak reference that is held elsewhere.
    ///
    /// # Safety
    /// The header at `handle` is still allocated.
    #[doc(hidden)]
    pub unsafe fn upgrade_raw(handle: TVMFFIObjectHandle) -> Option<Object> {
        let header = NonNull::new(handle)?;
        let revive = |counts: u64| {
            (1..MAX_COUNT).contains(&(counts & STRONG_MASK)).then(|| counts + STRONG_ONE)
        };
        // SAFETY: the caller keeps `header` allocated, and its counts are only accessed atomically.
        let counts = unsafe { counts(header) };
        counts
            .fetch_update(Ordering::Acquire, Ordering::Relaxed, revive)
            .ok()
            .map(|_| Object(header))
    }
}

impl Clone for WeakObject {
    fn clone(&self) -> Self {
        // SAFETY: `self` is a weak reference, which keeps the header allocated.
        unsafe { Self::new(self.0) }
    }
}

impl fmt::Debug for WeakObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "WeakObject({:p})", self.0)
    }
}

impl Drop for WeakObject {
    fn drop(&mut self) {
        // SAFETY: `self` keeps the header allocated, and the deleter runs after the last reference.
        unsafe {
            if counts(self.0).fetch_sub(WEAK_ONE, Ordering::Release) == WEAK_ONE {
                delete(self.0, kTVMFFIObjectDeleterFlagBitMaskWeak);
            }
        }
    }
}

/// Gives a transparent wrapper of `Object` its conversions.
macro_rules! object_wrapper {
    ($name:ident, $index:expr, $key:literal) => {
        $crate::object::object_wrapper!(@base $name, $index, $key);

        impl $crate::FromValue for $name {
            #[inline]
            fn from_value(value: &$crate::Value) -> $crate::Result<Self> {
                value.expect_ref().cloned()
            }
        }
    };
    (@base $name:ident, $index:expr, $key:literal) => {
        impl $name {
            /// The same reference, without its type.
            #[inline]
            pub fn as_object(&self) -> &$crate::Object {
                &self.0
            }
        }

        // SAFETY: the macro is applied to transparent wrappers, each with the index of its layout.
        unsafe impl $crate::object::ObjectWrapper for $name {
            #[inline]
            fn holds(object: &$crate::Object) -> bool {
                object.type_index() == $index
            }
        }

        impl $crate::Described for $name {
            fn schema() -> $crate::TypeSchema {
                $crate::TypeSchema::named($key)
            }
        }

        impl From<$name> for $crate::Object {
            #[inline]
            fn from(wrapper: $name) -> Self {
                wrapper.0
            }
        }

        impl From<$name> for $crate::Value {
            #[inline]
            fn from(wrapper: $name) -> Self {
                wrapper.0.into()
            }
        }

        impl<'a> $crate::IntoArg<'a> for &'a $name {
            #[inline]
            fn into_arg(self) -> $crate::Result<$crate::Arg<'a>> {
                $crate::IntoArg::into_arg(&self.0)
            }
        }

        impl $crate::FromArg for &$name {
            type Item<'a> = &'a $name;

            fn schema() -> $crate::TypeSchema {
                <$name as $crate::Described>::schema()
            }

            #[inline]
            unsafe fn take(value: &$crate::Value) -> $crate::Result<&$name> {
                value.expect_ref()
            }
        }
    };
}
pub(crate) use object_wrapper;
