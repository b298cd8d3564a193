//! Maps and dicts. Both keep their entries in order of insertion.
//!
//! A method that takes a key fails only if the key's type has its own hash or equality, and that
//! fails.

use super::Lock;
use super::table::{Table, TableMut, new_table};
use crate::object::object_wrapper;
use crate::{Described, FromValue, Object, Result, Value};
use opdock_abi::{kTVMFFIDict, kTVMFFIMap};
use std::fmt;
use std::sync::atomic::Ordering;

/// Marks a map that we allocated, which is therefore large enough to change in place.
const ROOMY: u32 = 0x0d0c_0001;

/// A map from values to values. Changing one that is shared makes a copy first.
#[derive(Clone)]
#[repr(transparent)]
pub struct Map(Object);

object_wrapper!(@base Map, kTVMFFIMap, "ffi.Map");

impl Map {
    /// An empty map.
    pub fn new() -> Self {
        Self::with_capacity(0)
    }

    /// An empty map with room for `capacity` entries.
    pub fn with_capacity(capacity: usize) -> Self {
        let object = new_table(kTVMFFIMap, capacity);
        object.marks().store(ROOMY, Ordering::Relaxed);
        Self(object)
    }

    /// A map of `entries`, in which a later one overrides an earlier one.
    pub fn from_entries(entries: impl IntoIterator<Item = (Value, Value)>) -> Result<Self> {
        let entries = entries.into_iter();
        let map = Self::with_capacity(entries.size_hint().0);
        // SAFETY: the map is new.
        let mut table = unsafe { TableMut::of(&map.0) };
        for (key, value) in entries {
            table.insert(key, value)?;
        }
        Ok(map)
    }

    #[inline]
    fn table(&self) -> Table<'_> {
        // SAFETY: only a sole owner changes a map, and `self` is an owner.
        unsafe { Table::of(&self.0) }
    }

    fn table_mut(&mut self) -> Result<TableMut<'_>> {
        if !self.0.is_unique() || self.0.marks().load(Ordering::Relaxed) != ROOMY {
            *self =
                Self::from_entries(self.iter().map(|(key, value)| (key.clone(), value.clone())))?;
        }
        // SAFETY: we made the map, and this is its only reference.
        Ok(unsafe { TableMut::of(&self.0) })
    }

    /// How many entries there are.
    pub fn len(&self) -> usize {
        self.table().len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The keys and values.
    pub fn iter(&self) -> impl Iterator<Item = (&Value, &Value)> {
        self.table().iter()
    }

    /// The value of `key`.
    pub fn get(&self, key: impl Into<Value>) -> Result<Option<&Value>> {
        self.lookup(&key.into())
    }

    /// Like [`Map::get`], for a key that is already a value.
    #[inline]
    pub fn lookup(&self, key: &Value) -> Result<Option<&Value>> {
        self.table().get(key)
    }

    /// Sets the value of `key`, and returns the old one.
    pub fn insert(
        &mut self,
        key: impl Into<Value>,
        value: impl Into<Value>,
    ) -> Result<Option<Value>> {
        Ok(self.table_mut()?.insert(key.into(), value.into())?.map(|(_, old)| old))
    }

    /// Removes `key`, and returns its value.
    pub fn remove(&mut self, key: impl Into<Value>) -> Result<Option<Value>> {
        Ok(self.table_mut()?.remove(&key.into())?.map(|(_, old)| old))
    }
}

impl Map {
    /// Changes the value of a key in place, and returns the old one.
    ///
    /// # Safety
    /// Nothing else is using the map.
    #[doc(hidden)]
    pub unsafe fn replace_in_place(&self, key: Value, value: Value) -> Result<Option<Value>> {
        ensure!(self.lookup(&key)?.is_some(), KeyError, "key is not in Map");
        // SAFETY: the caller vouches for the write, and a key that is there needs no more room.
        Ok(unsafe { TableMut::of(&self.0) }.insert(key, value)?.map(|(_, old)| old))
    }
}

impl Default for Map {
    fn default() -> Self {
        Self::new()
    }
}

/// # Panics
/// If a key's own hash or equality fails. [`Map::from_entries`] returns that error instead.
impl<K: Into<Value>, V: Into<Value>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let entries = entries.into_iter().map(|(key, value)| (key.into(), value.into()));
        Self::from_entries(entries).expect("a key cannot be hashed")
    }
}

/// Copies a dict.
impl FromValue for Map {
    fn from_value(value: &Value) -> Result<Self> {
        match value.downcast_ref::<Self>() {
            Some(map) => Ok(map.clone()),
            None => {
                Self::from_entries(value.entries().ok_or_else(|| value.mismatch(Self::schema))?)
            }
        }
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Value::from(self.clone()).fmt(f)
    }
}

/// A mutable map. Clones share it, and Rust threads take turns through a lock.
///
/// A key's own hash and equality run under that lock, so they must not use the same dict.
#[derive(Clone)]
#[repr(transparent)]
pub struct Dict(Object);

object_wrapper!(@base Dict, kTVMFFIDict, "ffi.Dict");

impl Dict {
    /// An empty dict.
    pub fn new() -> Self {
        Self(new_table(kTVMFFIDict, 0))
    }

    /// A dict of `entries`, in which a later one overrides an earlier one.
    pub fn from_entries(entries: impl IntoIterator<Item = (Value, Value)>) -> Result<Self> {
        let dict = Self::new();
        entries.into_iter().try_for_each(|(key, value)| dict.insert(key, value).map(drop))?;
        Ok(dict)
    }

    fn read<R>(&self, read: impl FnOnce(Table<'_>) -> R) -> R {
        let _lock = Lock::acquire(&self.0);
        // SAFETY: the lock keeps writers away.
        read(unsafe { Table::of(&self.0) })
    }

    fn write<R>(&self, write: impl FnOnce(TableMut<'_>) -> R) -> R {
        let _lock = Lock::acquire(&self.0);
        // SAFETY: this is a dict, and the lock keeps others away.
        write(unsafe { TableMut::of(&self.0) })
    }

    /// How many entries there are.
    pub fn len(&self) -> usize {
        self.read(|table| table.len())
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The keys and values as they are now.
    pub fn to_vec(&self) -> Vec<(Value, Value)> {
        self.read(|table| table.iter().map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// The value of `key`.
    pub fn get(&self, key: impl Into<Value>) -> Result<Option<Value>> {
        let key = key.into();
        self.read(|table| Ok(table.get(&key)?.cloned()))
    }

    /// Sets the value of `key`, and returns the old one.
    pub fn insert(&self, key: impl Into<Value>, value: impl Into<Value>) -> Result<Option<Value>> {
        let (key, value) = (key.into(), value.into());
        Ok(self.write(|mut table| table.insert(key, value))?.map(|(_, old)| old))
    }

    /// Removes `key`, and returns its value.
    pub fn remove(&self, key: impl Into<Value>) -> Result<Option<Value>> {
        let key = key.into();
        Ok(self.write(|mut table| table.remove(&key))?.map(|(_, old)| old))
    }

    /// Removes every entry.
    pub fn clear(&self) {
        self.write(|mut table| table.clear());
    }
}

impl Default for Dict {
    fn default() -> Self {
        Self::new()
    }
}

/// Copies a map.
impl FromValue for Dict {
    fn from_value(value: &Value) -> Result<Self> {
        match value.downcast_ref::<Self>() {
            Some(dict) => Ok(dict.clone()),
            None => {
                Self::from_entries(value.entries().ok_or_else(|| value.mismatch(Self::schema))?)
            }
        }
    }
}

impl fmt::Debug for Dict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Value::from(self.clone()).fmt(f)
    }
}
