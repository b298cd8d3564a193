//! The dynamically typed value that calls pass and return.

mod bigint;
mod convert;
mod debug;
mod schema;
mod text;

pub use bigint::BigInt;
pub use convert::FromValue;
pub use schema::{Described, TypeSchema, json_literal};
pub use text::Bytes;
pub(crate) use text::write_c_text;

use crate::error::no_memory::or_panic;
use crate::object::ObjectWrapper;
use crate::object::alloc::body;
use crate::{Error, Object, Result, TensorRef};
use opdock_abi::*;
use std::mem::ManuallyDrop;

/// A value of any type: none, a number, text, a dtype, a device or an object.
///
/// ```
/// # use opdock_core::Value;
/// let value = Value::from(vec![1, 2, 300]);
/// assert_eq!(value.get::<Vec<i32>>()?, [1, 2, 300]);
/// assert!(value.get::<Vec<u8>>().is_err());
/// # Ok::<(), opdock_core::Error>(())
/// ```
// A `&Value` may be an argument that points into its caller's memory. An owned one never does:
// cloning copies such text, and turns a borrowed tensor into an opaque pointer.
// It has the layout of `TVMFFIAny`, as two words so that it travels in registers.
#[derive(Default)]
#[repr(C)]
pub struct Value {
    tag: u64,
    payload: u64,
}

impl Value {
    /// The absence of a value.
    pub const NONE: Self = Self::plain(kTVMFFINone, 0);

    #[inline]
    const fn wrap(raw: TVMFFIAny) -> Self {
        Self {
            tag: raw.type_index as u32 as u64 | (raw.small_str_len as u64) << 32,
            payload: raw.v_uint64,
        }
    }

    #[inline]
    pub(crate) const fn plain(type_index: i32, payload: u64) -> Self {
        Self::wrap(TVMFFIAny::new(type_index, payload))
    }

    /// Takes over a value that C owned.
    ///
    /// # Safety
    /// `raw` is valid, and the caller owns its object, if it has one.
    #[inline]
    #[allow(non_upper_case_globals, reason = "C names")]
    pub unsafe fn from_raw(raw: TVMFFIAny) -> Self {
        // C code often sets only the bytes that it needs, so the others are cleared here.
        if raw.type_index >= kTVMFFIStaticObjectBegin {
            return Self::plain(raw.type_index, raw.v_uint64);
        }
        match raw.type_index {
            kTVMFFINone => Self::NONE,
            kTVMFFIDataType => Self::plain(kTVMFFIDataType, raw.v_uint64 & u64::from(u32::MAX)),
            kTVMFFIDLTensorPtr..=kTVMFFISmallBytes => {
                or_panic(ManuallyDrop::new(Self::wrap(raw)).to_owned_value())
            }
            index => Self::plain(index, raw.v_uint64),
        }
    }

    /// Borrows values that C still owns.
    ///
    /// # Safety
    /// The values, and all that they point to, stay valid and unchanged during the borrow.
    #[inline]
    pub unsafe fn borrow_raw(raw: &[TVMFFIAny]) -> &[Self] {
        // SAFETY: `Value` has the layout of `TVMFFIAny`, and the caller keeps the values valid.
        unsafe { std::slice::from_raw_parts(raw.as_ptr().cast(), raw.len()) }
    }

    /// The C form, still owned by `self`.
    #[inline]
    pub fn as_raw(&self) -> &TVMFFIAny {
        // SAFETY: the two have the same layout.
        unsafe { &*std::ptr::from_ref(self).cast() }
    }

    /// The C form, now owned by the caller.
    #[inline]
    pub fn into_raw(self) -> TVMFFIAny {
        *ManuallyDrop::new(self).as_raw()
    }

    /// The index of the value's type.
    #[inline]
    pub fn type_index(&self) -> i32 {
        self.tag as i32
    }

    /// The name of the value's type, as errors show it.
    pub fn type_name(&self) -> String {
        let index = self.as_object().map_or(self.type_index(), Object::type_index);
        TypeSchema::named(crate::types::type_key(index)).to_string()
    }

    /// Whether this is [`Value::NONE`].
    #[inline]
    pub fn is_none(&self) -> bool {
        self.type_index() == kTVMFFINone
    }

    /// Converts to a Rust type. Fails if the type differs or a number does not fit.
    #[inline]
    pub fn get<T: FromValue>(&self) -> Result<T> {
        T::from_value(self)
    }

    /// The object, if the value is one.
    #[inline]
    pub fn as_object(&self) -> Option<&Object> {
        let slot: *const TVMFFIObjectHandle = if self.type_index() >= kTVMFFIStaticObjectBegin {
            (&raw const self.payload).cast()
        } else if self.type_index() == kTVMFFIObjectRValueRef {
            self.as_raw().ptr()
        } else {
            return None;
        };
        // SAFETY: in both forms the slot holds a handle that lives as long as the value.
        unsafe { Object::borrow_raw(&*slot) }
    }

    #[inline]
    pub(crate) fn into_object(self) -> Option<Object> {
        let raw = self.into_raw();
        if raw.type_index < kTVMFFIStaticObjectBegin {
            return None;
        }
        // SAFETY: an owned value owns its object.
        unsafe { Object::from_raw(raw.ptr()) }
    }

    /// Borrows the value as an object of one type, such as [`Array`](crate::Array).
    #[inline]
    pub fn downcast_ref<T: ObjectWrapper>(&self) -> Option<&T> {
        self.as_object()?.downcast_ref()
    }

    #[doc(hidden)]
    #[inline]
    pub fn expect_ref<T: ObjectWrapper>(&self) -> Result<&T> {
        self.downcast_ref().ok_or_else(|| T::refusal(self))
    }

    /// The tensor, if the value is one, owned or borrowed.
    #[inline]
    pub fn as_tensor(&self) -> Option<&TensorRef> {
        if self.type_index() == kTVMFFITensor {
            let handle: TVMFFIObjectHandle = self.as_raw().ptr();
            // SAFETY: the value holds a tensor, whose body starts with its description.
            return (!handle.is_null()).then(|| unsafe { &*body(handle) });
        }
        if self.type_index() == kTVMFFIDLTensorPtr {
            // SAFETY: this form exists only behind a borrow that its tensor outlives.
            return unsafe { self.as_raw().ptr::<TensorRef>().as_ref() };
        }
        if self.type_index() == kTVMFFIObjectRValueRef { self.as_moved_tensor() } else { None }
    }

    #[cold]
    fn as_moved_tensor(&self) -> Option<&TensorRef> {
        self.downcast_ref::<crate::Tensor>().map(|tensor| &**tensor)
    }

    /// The value if it is a tensor, or the tensors among an array's items, each with its value.
    #[doc(hidden)]
    #[inline]
    pub fn tensors(&self) -> impl Iterator<Item = (&Self, &TensorRef)> + Clone {
        let array = self.downcast_ref::<crate::Array>();
        let items = array.map_or(std::slice::from_ref(self), |array| array);
        items.iter().filter_map(|item| Some((item, item.as_tensor()?)))
    }

    /// The error for a value that is not of the expected type.
    #[cold]
    pub fn mismatch(&self, expected: fn() -> TypeSchema) -> Error {
        error!(TypeError, "expected {}, got {}", expected(), self.type_name())
    }

    /// Like `clone`, but fails with a `MemoryError` if borrowed text cannot be copied.
    #[inline]
    #[allow(non_upper_case_globals, reason = "C names")]
    pub fn try_clone(&self) -> Result<Self> {
        match self.type_index() {
            kTVMFFIDLTensorPtr..=kTVMFFIObjectRValueRef => self.to_owned_value(),
            _ => Ok(self.clone()),
        }
    }

    #[allow(non_upper_case_globals, reason = "C names")]
    fn to_owned_value(&self) -> Result<Self> {
        match (self.type_index(), self.text()) {
            (_, Some((kind, bytes))) => Self::new_text(kind, bytes),
            (kTVMFFIDLTensorPtr, _) => Ok(Self::plain(kTVMFFIOpaquePtr, self.payload)),
            _ => Ok(self.as_object().cloned().into()),
        }
    }
}

impl Clone for Value {
    #[inline]
    #[allow(non_upper_case_globals, reason = "C names")]
    fn clone(&self) -> Self {
        match self.type_index() {
            kTVMFFIDLTensorPtr..=kTVMFFIObjectRValueRef => or_panic(self.to_owned_value()),
            kTVMFFIStaticObjectBegin.. => self.as_object().cloned().into(),
            _ => Self { tag: self.tag, payload: self.payload },
        }
    }
}

impl Drop for Value {
    #[inline]
    fn drop(&mut self) {
        if self.type_index() >= kTVMFFIStaticObjectBegin {
            // SAFETY: an owned value owns its object.
            drop(unsafe { Object::from_raw(self.as_raw().ptr()) });
        }
    }
}

impl From<Object> for Value {
    #[inline]
    fn from(object: Object) -> Self {
        Self::wrap(TVMFFIAny::from_ptr(object.type_index(), object.into_raw()))
    }
}
