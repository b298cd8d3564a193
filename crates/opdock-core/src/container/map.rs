//! Maps and dicts. Both keep their entries in order of insertion.
//!
//! A key's type may have hooks that hash and compare it. If one of them fails, or memory runs out,
//! the entries stay as they were.

use super::Lock;
use super::answers::{Answers, AtOnce, Later};
use super::table::{Pair, Table, TableMut, new_table};
use crate::error::no_memory::{catching, or_panic};
use crate::object::object_wrapper;
use crate::{FromValue, Object, Result, Value};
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
    /// An empty map. Panics if memory runs out.
    pub fn new() -> Self {
        Self::with_capacity(0)
    }

    /// An empty map with room for `capacity` entries. Panics if memory runs out.
    pub fn with_capacity(capacity: usize) -> Self {
        or_panic(Self::try_with_capacity(capacity))
    }

    /// Like [`Map::with_capacity`], but fails with a `MemoryError` if memory runs out.
    pub fn try_with_capacity(capacity: usize) -> Result<Self> {
        let object = new_table(kTVMFFIMap, capacity)?;
        object.marks().store(ROOMY, Ordering::Relaxed);
        Ok(Self(object))
    }

    /// A map of `entries`, in which a later one overrides an earlier one. Fails if a key's own hash
    /// or equality fails, or if memory runs out.
    pub fn from_entries(entries: impl IntoIterator<Item = (Value, Value)>) -> Result<Self> {
        let entries = entries.into_iter();
        let map = Self::try_with_capacity(entries.size_hint().0)?;
        // SAFETY: the map comes from `new_table`, and nothing else refers to it yet.
        let mut table = unsafe { TableMut::of(&map.0) };
        for (key, value) in entries {
            table.insert(&mut Pair(key, value), &mut AtOnce)?;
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
        self.table().iter().map(|Pair(key, value)| (key, value))
    }

    pub(crate) fn try_to_vec(&self) -> Result<Vec<(Value, Value)>> {
        self.table().to_vec()
    }

    /// The value of `key`. Fails if the key's own hash or equality fails, or if memory runs out.
    pub fn get(&self, key: impl Into<Value>) -> Result<Option<&Value>> {
        self.lookup(&catching(|| key.into())?)
    }

    /// Like [`Map::get`], for a key that is already a value. Fails if its hash or equality does.
    #[inline]
    pub fn lookup(&self, key: &Value) -> Result<Option<&Value>> {
        self.table().get(key, &mut AtOnce)
    }

    /// Sets the value of `key`, and returns the old one. Fails if a key's own hash or equality
    /// fails, or if memory runs out. The entries then stay as they were.
    pub fn insert(
        &mut self,
        key: impl Into<Value>,
        value: impl Into<Value>,
    ) -> Result<Option<Value>> {
        let mut pair = catching(|| Pair(key.into(), value.into()))?;
        Ok(self.table_mut()?.insert(&mut pair, &mut AtOnce)?.then_some(pair.1))
    }

    /// Removes `key`, and returns its value. Fails as [`Map::insert`] does.
    pub fn remove(&mut self, key: impl Into<Value>) -> Result<Option<Value>> {
        let key = catching(|| key.into())?;
        Ok(self.table_mut()?.remove(&key, &mut AtOnce)?.map(|pair| pair.1))
    }
}

impl Default for Map {
    fn default() -> Self {
        Self::new()
    }
}

/// Panics if a key's own hash or equality fails. [`Map::from_entries`] returns that error instead.
impl<K: Into<Value>, V: Into<Value>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let entries = entries.into_iter().map(|(key, value)| (key.into(), value.into()));
        match Self::from_entries(entries) {
            Err(error) if error.kind() != "MemoryError" => {
                panic!("a key cannot be hashed: {error}")
            }
            made => or_panic(made),
        }
    }
}

/// Copies a dict.
impl FromValue for Map {
    fn from_value(value: &Value) -> Result<Self> {
        match value.downcast_ref::<Self>() {
            Some(map) => Ok(map.clone()),
            None => Self::from_entries(value.expect_entries::<Self>()?),
        }
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Value::from(self.clone()).fmt(f)
    }
}

/// A mutable map. Clones share it, and Rust threads take turns through a lock, which foreign code
/// does not take.
///
/// A key's own hash and equality run outside that lock, so they may use the same dict.
#[derive(Clone)]
#[repr(transparent)]
pub struct Dict(Object);

object_wrapper!(@base Dict, kTVMFFIDict, "ffi.Dict");

impl Dict {
    /// An empty dict. Panics if memory runs out.
    pub fn new() -> Self {
        or_panic(Self::from_entries([]))
    }

    /// A dict of `entries`, in which a later one overrides an earlier one. Fails as
    /// [`Dict::insert`] does.
    pub fn from_entries(entries: impl IntoIterator<Item = (Value, Value)>) -> Result<Self> {
        let dict = Self(new_table(kTVMFFIDict, 0)?);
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

    /// Repeats `attempt` until it lacks no hook's result. The hooks run between attempts, unlocked.
    #[inline]
    fn search<R>(
        &self,
        pair: &mut Pair,
        attempt: impl Fn(TableMut<'_>, &mut Pair, &mut Later) -> Result<R>,
    ) -> Result<R> {
        // Three attempts are enough, unless the dict gains keys between them.
        const ATTEMPTS: usize = 1000;
        let mut answers = Later::default();
        for _ in 0..ATTEMPTS {
            let outcome = self.write(|table| attempt(table, pair, &mut answers))?;
            if !answers.is_waiting() {
                return Ok(outcome);
            }
            answers.ask(&pair.0)?;
        }
        fail!(RuntimeError, "the dict keeps gaining keys while its keys are hashed and compared")
    }

    /// How many entries there are.
    pub fn len(&self) -> usize {
        self.read(|table| table.len())
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The keys and values as they are now. Panics if memory runs out.
    pub fn to_vec(&self) -> Vec<(Value, Value)> {
        or_panic(self.try_to_vec())
    }

    pub(crate) fn try_to_vec(&self) -> Result<Vec<(Value, Value)>> {
        self.read(|table| table.to_vec())
    }

    /// The value of `key`. Fails as [`Dict::insert`] does.
    pub fn get(&self, key: impl Into<Value>) -> Result<Option<Value>> {
        let mut pair = catching(|| Pair(key.into(), Value::NONE))?;
        self.search(&mut pair, |table, pair, answers| Ok(table.0.get(&pair.0, answers)?.cloned()))
    }

    /// Sets the value of `key`, and returns the old one. Fails if a key's own hash or equality
    /// fails, if memory runs out, or if the dict keeps gaining keys while those hooks run.
    pub fn insert(&self, key: impl Into<Value>, value: impl Into<Value>) -> Result<Option<Value>> {
        let mut pair = catching(|| Pair(key.into(), value.into()))?;
        let was_there =
            self.search(&mut pair, |mut table, pair, answers| table.insert(pair, answers))?;
        Ok(was_there.then_some(pair.1))
    }

    /// Removes `key`, and returns its value. Fails as [`Dict::insert`] does.
    pub fn remove(&self, key: impl Into<Value>) -> Result<Option<Value>> {
        let mut pair = catching(|| Pair(key.into(), Value::NONE))?;
        let removed =
            self.search(&mut pair, |mut table, pair, answers| table.remove(&pair.0, answers))?;
        Ok(removed.map(|pair| pair.1))
    }

    /// Removes every entry. Panics if memory runs out.
    pub fn clear(&self) {
        or_panic(self.write(|mut table| table.clear()));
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
            None => Self::from_entries(value.expect_entries::<Self>()?),
        }
    }
}

impl fmt::Debug for Dict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Value::from(self.clone()).fmt(f)
    }
}
