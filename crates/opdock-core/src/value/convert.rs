//! Checked conversions between values and Rust's numbers, options, tuples and collections.

use crate::error::no_memory::{or_panic, try_collect};
use crate::error::shorten::excerpt;
use crate::{
    Array, BigInt, Context, Described, Dict, Error, List, Map, Object, Result, Shape, TypeSchema,
    Value,
};
use opdock_abi::*;
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash};

/// A type that a [`Value`] can be converted to. The other direction is `Into<Value>`.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be read from a value of the ABI")]
pub trait FromValue: Described + Sized {
    /// The index of the scalar that this type usually comes from, for which calls have a fast path.
    #[doc(hidden)]
    const SCALAR: Option<i32> = None;

    /// Converts. Fails with a `TypeError` for another type, or if the value does not fit this one.
    fn from_value(value: &Value) -> Result<Self>;
}

impl Value {
    #[inline]
    fn as_small_integer(&self) -> Option<i64> {
        [kTVMFFIInt, kTVMFFIBool].contains(&self.type_index()).then_some(self.payload.cast_signed())
    }

    #[cold]
    fn as_wide_integer(&self) -> Option<i128> {
        match *self.integer_words()? {
            [only] => Some(i128::from(only)),
            [low, high] => Some(i128::from(high) << 64 | i128::from(low.cast_unsigned())),
            _ => None,
        }
    }

    /// Why the value cannot be an integer of the type `name`.
    #[cold]
    fn misfit(&self, name: &str) -> Error {
        match self.get::<BigInt>() {
            Ok(_) => error!(OverflowError, "{self:?} does not fit in {name}"),
            Err(mismatch) => mismatch,
        }
    }

    /// The items of an array, a list or a shape. Panics if memory runs out.
    pub fn items(&self) -> Option<Cow<'_, [Value]>> {
        or_panic(self.try_items())
    }

    /// Like [`Value::items`], but fails with a `MemoryError` if memory runs out.
    pub fn try_items(&self) -> Result<Option<Cow<'_, [Value]>>> {
        let copy = if let Some(array) = self.downcast_ref::<Array>() {
            return Ok(Some(Cow::Borrowed(array)));
        } else if let Some(shape) = self.downcast_ref::<Shape>() {
            Some(try_collect(shape.iter().map(|&dim| Ok(dim.into()))))
        } else {
            self.downcast_ref().map(List::try_to_vec)
        };
        Ok(copy.transpose()?.map(Cow::Owned))
    }

    /// The entries of a map or a dict, in order. Panics if memory runs out.
    pub fn entries(&self) -> Option<Vec<(Value, Value)>> {
        or_panic(self.try_entries())
    }

    /// Like [`Value::entries`], but fails with a `MemoryError` if memory runs out.
    pub fn try_entries(&self) -> Result<Option<Vec<(Value, Value)>>> {
        let of_dict = || self.downcast_ref().map(Dict::try_to_vec);
        self.downcast_ref().map(Map::try_to_vec).or_else(of_dict).transpose()
    }

    pub(crate) fn expect_items<T: Described>(&self) -> Result<Cow<'_, [Value]>> {
        self.try_items()?.ok_or_else(|| self.mismatch(T::schema))
    }

    pub(crate) fn expect_entries<T: Described>(&self) -> Result<Vec<(Value, Value)>> {
        self.try_entries()?.ok_or_else(|| self.mismatch(T::schema))
    }
}

macro_rules! integers {
    ($($type:ident)*) => {$(
        impl FromValue for $type {
            const SCALAR: Option<i32> = Some(kTVMFFIInt);

            #[inline]
            fn from_value(value: &Value) -> Result<Self> {
                let fitted = match value.as_small_integer() {
                    Some(small) => Self::try_from(small).ok(),
                    // An integer that fits in an `i64` is never a big one.
                    None if Self::MAX as i128 <= i64::MAX.into() => None,
                    None => value.as_wide_integer().and_then(|wide| Self::try_from(wide).ok()),
                };
                fitted.ok_or_else(|| value.misfit(stringify!($type)))
            }
        }

        impl From<$type> for Value {
            #[inline]
            fn from(integer: $type) -> Self {
                let wide = integer as i128;
                match i64::try_from(wide) {
                    Ok(small) => Self::plain(kTVMFFIInt, small.cast_unsigned()),
                    Err(_) => BigInt::from_words(&[wide as i64, (wide >> 64) as i64]).into(),
                }
            }
        }
    )*};
}
integers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 usize);

impl FromValue for bool {
    const SCALAR: Option<i32> = Some(kTVMFFIBool);

    #[inline]
    fn from_value(value: &Value) -> Result<Self> {
        match value.as_small_integer() {
            Some(0) => Ok(false),
            Some(number) if number == 1 || value.type_index() == kTVMFFIBool => Ok(true),
            Some(number) => fail!(TypeError, "expected bool, got {number}"),
            None => Err(value.mismatch(Self::schema)),
        }
    }
}

impl From<bool> for Value {
    #[inline]
    fn from(flag: bool) -> Self {
        Self::plain(kTVMFFIBool, flag.into())
    }
}

/// Fails if converting `integer` to `float` rounded it. Only a float may be rounded silently.
#[inline]
fn check_exact(integer: i64, float: f64, name: &str) -> Result<()> {
    ensure!(
        integer.unsigned_abs() <= 1 << 24 || float as i128 == integer.into(),
        ValueError,
        "the integer {integer} is not exactly an {name}: pass a float to have it rounded"
    );
    Ok(())
}

impl FromValue for f64 {
    const SCALAR: Option<i32> = Some(kTVMFFIFloat);

    #[inline]
    fn from_value(value: &Value) -> Result<Self> {
        if value.type_index() == kTVMFFIFloat {
            return Ok(Self::from_bits(value.payload));
        }
        let integer = value.as_small_integer().ok_or_else(|| value.mismatch(Self::schema))?;
        check_exact(integer, integer as Self, "f64").map(|()| integer as Self)
    }
}

impl From<f64> for Value {
    #[inline]
    fn from(number: f64) -> Self {
        Self::plain(kTVMFFIFloat, number.to_bits())
    }
}

impl FromValue for f32 {
    const SCALAR: Option<i32> = Some(kTVMFFIFloat);

    #[inline]
    fn from_value(value: &Value) -> Result<Self> {
        let wide = f64::from_value(value)?;
        let narrow = wide as Self;
        ensure!(
            narrow.is_finite() == wide.is_finite() && (narrow == 0.0) == (wide == 0.0),
            OverflowError,
            "{wide:e} does not fit in f32"
        );
        value.as_small_integer().map_or(Ok(()), |it| check_exact(it, narrow.into(), "f32"))?;
        Ok(narrow)
    }
}

impl From<f32> for Value {
    #[inline]
    fn from(number: f32) -> Self {
        f64::from(number).into()
    }
}

impl FromValue for *mut c_void {
    fn from_value(value: &Value) -> Result<Self> {
        if value.is_none() {
            return Ok(std::ptr::null_mut());
        }
        let is_pointer = value.type_index() == kTVMFFIOpaquePtr;
        is_pointer.then(|| value.as_raw().ptr()).ok_or_else(|| value.mismatch(Self::schema))
    }
}

impl From<*mut c_void> for Value {
    #[inline]
    fn from(pointer: *mut c_void) -> Self {
        Self::wrap(TVMFFIAny::from_ptr(kTVMFFIOpaquePtr, pointer))
    }
}

impl FromValue for () {
    const SCALAR: Option<i32> = Some(kTVMFFINone);

    #[inline]
    fn from_value(value: &Value) -> Result<Self> {
        if value.is_none() { Ok(()) } else { Err(value.mismatch(Self::schema)) }
    }
}

impl From<()> for Value {
    #[inline]
    fn from((): ()) -> Self {
        Self::NONE
    }
}

impl FromValue for Value {
    #[inline]
    fn from_value(value: &Value) -> Result<Self> {
        ensure!(
            value.type_index() != kTVMFFIDLTensorPtr,
            TypeError,
            "a borrowed tensor cannot be kept: pass an owned Tensor"
        );
        value.try_clone()
    }
}

impl FromValue for Object {
    #[inline]
    fn from_value(value: &Value) -> Result<Self> {
        value.as_object().cloned().ok_or_else(|| value.mismatch(Self::schema))
    }
}

impl<T: FromValue> FromValue for Option<T> {
    #[inline]
    fn from_value(value: &Value) -> Result<Self> {
        if value.is_none() { Ok(None) } else { value.get().map(Some) }
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    #[inline]
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::NONE, Into::into)
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: &Value) -> Result<Self> {
        let items = value.expect_items::<Self>()?;
        try_collect(
            items.iter().enumerate().map(|(at, item)| item.get().context(|| format!("item {at}"))),
        )
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Array::from_iter(items).into()
    }
}

impl<T: Into<Value>, const N: usize> From<[T; N]> for Value {
    fn from(items: [T; N]) -> Self {
        Array::from_iter(items).into()
    }
}

impl<T: Clone + Into<Value>> From<&[T]> for Value {
    fn from(items: &[T]) -> Self {
        Array::from_iter(items.iter().cloned()).into()
    }
}

fn insert_each<K: FromValue, V: FromValue>(
    entries: &[(Value, Value)],
    mut insert: impl FnMut(K, V) -> Option<V>,
) -> Result<()> {
    for (key, value) in entries {
        let place = |what| excerpt(format_args!("{what} {key:?}"));
        let old =
            insert(key.get().context(|| place("key"))?, value.get().context(|| place("entry"))?);
        // Keys that differ as values, such as `1` and `true`, may be one key in Rust.
        ensure!(
            old.is_none(),
            ValueError,
            "the key {key:?} converts to the same as an earlier one"
        );
    }
    Ok(())
}

impl<K: FromValue + Eq + Hash, V: FromValue, S: BuildHasher + Default> FromValue
    for HashMap<K, V, S>
{
    fn from_value(value: &Value) -> Result<Self> {
        let (entries, mut map) = (value.expect_entries::<Self>()?, Self::default());
        map.try_reserve(entries.len())?;
        insert_each(&entries, |key, value| map.insert(key, value))?;
        Ok(map)
    }
}

impl<K: FromValue + Ord, V: FromValue> FromValue for BTreeMap<K, V> {
    fn from_value(value: &Value) -> Result<Self> {
        let mut map = Self::new();
        insert_each(&value.expect_entries::<Self>()?, |key, value| map.insert(key, value))?;
        Ok(map)
    }
}

impl<K: Into<Value>, V: Into<Value>, S> From<HashMap<K, V, S>> for Value {
    fn from(entries: HashMap<K, V, S>) -> Self {
        Map::from_iter(entries).into()
    }
}

impl<K: Into<Value>, V: Into<Value>> From<BTreeMap<K, V>> for Value {
    fn from(entries: BTreeMap<K, V>) -> Self {
        Map::from_iter(entries).into()
    }
}

macro_rules! tuples {
    ($(($($name:ident $at:tt),+))*) => {$(
        impl<$($name: Described),+> Described for ($($name,)+) {
            fn schema() -> TypeSchema {
                TypeSchema::generic("Tuple", vec![$($name::schema()),+])
            }
        }

        impl<$($name: FromValue),+> FromValue for ($($name,)+) {
            fn from_value(value: &Value) -> Result<Self> {
                let items = value.expect_items::<Self>()?;
                let (wanted, given) = ([$($at),+].len(), items.len());
                ensure!(given == wanted, TypeError, "expected {wanted} items, got {given}");
                Ok(($(items[$at].get().context(|| concat!("item ", $at))?,)+))
            }
        }

        impl<$($name: Into<Value>),+> From<($($name,)+)> for Value {
            fn from(tuple: ($($name,)+)) -> Self {
                [$(tuple.$at.into()),+].into()
            }
        }
    )*};
}
tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
