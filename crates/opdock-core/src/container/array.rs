//! Immutable sequences.

use crate::error::no_memory::{or_panic, try_collect};
use crate::object::alloc::{body, try_new_object_with_tail};
use crate::object::{nested, object_wrapper};
use crate::{FromValue, Object, Result, Value};
use opdock_abi::*;
use std::fmt;
use std::ops::Deref;

/// The body of an array or a list that we made.
#[repr(transparent)]
pub(super) struct Sequence(pub(super) TVMFFISeqCell);

impl Drop for Sequence {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the cell owns `size` values and its storage, and is not used again.
        unsafe {
            let items: &[Value] = slice_or_empty(self.0.data.cast(), self.0.size as usize);
            if index_bound(items) >= kTVMFFIStaticObjectBegin.cast_unsigned() {
                items.iter().for_each(|item| nested::release(std::ptr::read(item)));
            }
            super::deallocate(self.0.data.cast(), self.0.data_deleter);
        }
    }
}

/// An upper bound on the items' type indices: their bitwise or, which needs no branches.
#[inline]
fn index_bound(items: &[Value]) -> u32 {
    items.iter().fold(0, |bits, item| bits | item.type_index().cast_unsigned())
}

/// An immutable sequence of values. It dereferences to a slice.
#[derive(Clone)]
#[repr(transparent)]
pub struct Array(Object);

object_wrapper!(@base Array, kTVMFFIArray, "ffi.Array");

impl Array {
    /// An array of clones of `items`. Panics if memory runs out.
    #[inline]
    pub fn new(items: &[Value]) -> Self {
        or_panic(Self::of_copies(items, Value::try_clone))
    }

    /// Like [`Array::new`]. Fails if memory runs out, or with a `TypeError` for a borrowed tensor.
    #[inline]
    pub fn try_new(items: &[Value]) -> Result<Self> {
        Self::of_copies(items, Value::get)
    }

    #[inline]
    fn of_copies(items: &[Value], copy: impl Fn(&Value) -> Result<Value>) -> Result<Self> {
        if index_bound(items) >= kTVMFFIDLTensorPtr.cast_unsigned() {
            return Self::try_from_items(items.iter().map(copy));
        }
        // SAFETY: these are scalars, which own nothing, so their bits are clones of them.
        unsafe {
            Self::filled(items.len(), |data| {
                data.copy_from_nonoverlapping(items.as_ptr(), items.len());
                items.len()
            })
        }
    }

    /// An array of `items`. Fails with the first error among them, or if memory runs out.
    #[inline(never)]
    pub fn try_from_items(items: impl ExactSizeIterator<Item = Result<Value>>) -> Result<Self> {
        let (capacity, mut failure) = (items.len(), None);
        let items = items.take(capacity).map_while(|item| item.map_err(|e| failure = Some(e)).ok());
        // SAFETY: at most `capacity` values are written, and they are counted.
        let array = unsafe {
            Self::filled(capacity, |data| {
                items.fold(0, |at, item| {
                    data.add(at).write(item);
                    at + 1
                })
            })
        };
        failure.map_or(array, Err)
    }

    /// # Safety
    /// `fill` initialises the first `n <= capacity` values at its pointer, and returns `n`.
    #[inline(always)]
    unsafe fn filled(capacity: usize, fill: impl FnOnce(*mut Value) -> usize) -> Result<Self> {
        try_new_object_with_tail(
            kTVMFFIArray,
            capacity.saturating_mul(size_of::<Value>()),
            |tail| {
                let (data, size) = (tail.cast(), fill(tail.cast()));
                let (size, capacity) = (size as i64, capacity as i64);
                Sequence(TVMFFISeqCell { data, size, capacity, data_deleter: None })
            },
        )
        .map(Self)
    }
}

impl Default for Array {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl Deref for Array {
    type Target = [Value];

    #[inline]
    fn deref(&self) -> &[Value] {
        // SAFETY: only a sole owner changes an array, and `self` is an owner.
        unsafe {
            let cell = &*body::<TVMFFISeqCell>(self.0.as_raw());
            slice_or_empty(cell.data.cast(), cell.size as usize)
        }
    }
}

impl<T: Into<Value>> FromIterator<T> for Array {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let items = or_panic(try_collect(items.into_iter().map(|item| Ok(item.into()))));
        or_panic(Self::try_from_items(items.into_iter().map(Ok)))
    }
}

/// Copies a list or a shape.
impl FromValue for Array {
    fn from_value(value: &Value) -> Result<Self> {
        let copy = || Self::try_new(&value.expect_items::<Self>()?);
        value.downcast_ref().cloned().map_or_else(copy, Ok)
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Value::from(self.clone()).fmt(f)
    }
}

/// An immutable sequence of integers. It dereferences to a slice.
#[derive(Clone)]
#[repr(transparent)]
pub struct Shape(Object);

object_wrapper!(@base Shape, kTVMFFIShape, "ffi.Shape");

impl Shape {
    /// Copies `dims`. Panics if memory runs out.
    pub fn new(dims: &[i64]) -> Self {
        or_panic(Self::try_new(dims))
    }

    /// Like [`Shape::new`], but fails with a `MemoryError` if memory runs out.
    pub fn try_new(dims: &[i64]) -> Result<Self> {
        try_new_object_with_tail(kTVMFFIShape, size_of_val(dims), |tail| {
            // SAFETY: the tail is aligned and has room for the dimensions.
            unsafe { tail.cast::<i64>().copy_from_nonoverlapping(dims.as_ptr(), dims.len()) };
            TVMFFIShapeCell { data: tail.cast(), size: dims.len() }
        })
        .map(Self)
    }
}

impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Shape {}

impl Deref for Shape {
    type Target = [i64];

    fn deref(&self) -> &[i64] {
        // SAFETY: a shape's body is this cell, and neither it nor its integers ever change.
        unsafe {
            let cell = &*body::<TVMFFIShapeCell>(self.0.as_raw());
            slice_or_empty(cell.data, cell.size)
        }
    }
}

/// Copies an array or a list of integers.
impl FromValue for Shape {
    fn from_value(value: &Value) -> Result<Self> {
        match value.downcast_ref::<Self>() {
            Some(shape) => Ok(shape.clone()),
            None => Self::try_new(&value.get::<Vec<i64>>()?),
        }
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
