//! The body of a map or a dict, in either form.
//!
//! Up to four entries are a plain array of pairs. A small body made by C++ may be shorter than a
//! [`MapCell`], or keep its pairs where the dense fields would be, so it is reached by pointer.

use super::dense::Dense;
use super::key::Wanted;
use super::{FREE, allocate, deallocate, key_hash};
use crate::object::alloc::{body, new_object};
use crate::object::nested;
use crate::{Object, Result, Value};
use opdock_abi::{MapCell, slice_or_empty};
use std::marker::PhantomData;

const SMALL_FORM: u64 = 1 << 63;
const SMALL_CAPACITY: usize = 4;

#[repr(C)]
pub(super) struct Pair(pub(super) Value, pub(super) Value);

#[repr(transparent)]
struct OwnedCell(MapCell);

impl Drop for OwnedCell {
    fn drop(&mut self) {
        TableMut(Table(&raw mut self.0, PhantomData)).drain(|Pair(key, value)| {
            nested::release(key);
            nested::release(value);
        });
    }
}

fn small_cell() -> MapCell {
    let (data, slots) =
        (allocate::<Pair>(SMALL_CAPACITY).cast(), SMALL_FORM | SMALL_CAPACITY as u64);
    MapCell { data, size: 0, slots, data_deleter: FREE, fib_shift: 0, first: 0, last: 0 }
}

/// An empty map or dict, always with room to turn dense in place.
pub(super) fn new_table(type_index: i32, capacity: usize) -> Object {
    let cell =
        if capacity <= SMALL_CAPACITY { small_cell() } else { Dense::with_capacity(capacity).0 };
    // SAFETY: this is the layout of both types.
    unsafe { new_object(type_index, OwnedCell(cell)) }
}

/// Read access to a body.
#[derive(Clone, Copy)]
pub(super) struct Table<'a>(*mut MapCell, PhantomData<&'a Object>);

enum Form<'a> {
    Small(&'a [Pair]),
    Dense(&'a Dense),
}

impl<'a> Table<'a> {
    /// # Safety
    /// `object` is a map or a dict, and nobody else changes it while the result is in use.
    #[inline]
    pub(super) unsafe fn of(object: &'a Object) -> Self {
        Self(body(object.as_raw()), PhantomData)
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        // SAFETY: both forms have this field.
        unsafe { (*self.0).size as usize }
    }

    #[inline]
    fn form(self) -> Form<'a> {
        // SAFETY: the tag says which form the body has.
        unsafe {
            match (*self.0).slots & SMALL_FORM {
                0 => Form::Dense(&*self.0.cast()),
                _ => Form::Small(slice_or_empty((*self.0).data.cast(), self.len())),
            }
        }
    }

    /// The entries in order of insertion.
    pub(super) fn iter(self) -> impl Iterator<Item = (&'a Value, &'a Value)> {
        let (small, dense) = match self.form() {
            Form::Small(pairs) => (pairs, None),
            Form::Dense(dense) => (&[][..], Some(dense)),
        };
        let dense = dense.into_iter().flat_map(|dense| {
            std::iter::successors(dense.after(None), |&slot| dense.after(Some(slot)))
                .map(|slot| dense.pair(slot))
        });
        small.iter().chain(dense).take(self.len()).map(|Pair(key, value)| (key, value))
    }

    #[inline]
    pub(super) fn get(self, key: &Value) -> Result<Option<&'a Value>> {
        Ok(match self.form() {
            Form::Small(pairs) => position(pairs, key)?.map(|at| &pairs[at].1),
            Form::Dense(dense) => dense.find(key)?.1.map(|slot| &dense.pair(slot).1),
        })
    }
}

fn position(pairs: &[Pair], key: &Value) -> Result<Option<usize>> {
    let wanted = Wanted::new(key);
    for (at, pair) in pairs.iter().enumerate() {
        if wanted.matches(&pair.0)? {
            return Ok(Some(at));
        }
    }
    Ok(None)
}

/// Write access to a body.
pub(super) struct TableMut<'a>(Table<'a>);

impl<'a> TableMut<'a> {
    /// # Safety
    /// `object` is a dict or comes from [`new_table`], and nobody else uses it meanwhile.
    #[inline]
    pub(super) unsafe fn of(object: &'a Object) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Table::of(object) })
    }

    #[inline]
    fn dense(&mut self) -> Option<&mut Dense> {
        // SAFETY: the form is checked, and the access is exclusive.
        matches!(self.0.form(), Form::Dense(_)).then(|| unsafe { &mut *self.0.0.cast() })
    }

    /// The pairs of a small body.
    fn pairs(&mut self) -> &mut [Pair] {
        match self.0.form() {
            // SAFETY: there are that many pairs, and the access is exclusive.
            Form::Small([_, ..]) => unsafe {
                std::slice::from_raw_parts_mut((*self.0.0).data.cast(), self.0.len())
            },
            _ => &mut [],
        }
    }

    /// Returns the pair that was displaced, for the caller to drop outside its lock.
    #[inline]
    pub(super) fn insert(&mut self, key: Value, value: Value) -> Result<Option<(Value, Value)>> {
        if let Some(dense) = self.dense() {
            match dense.find(&key)? {
                (_, Some(slot)) => {
                    return Ok(Some((key, std::mem::replace(&mut dense.pair_mut(slot).1, value))));
                }
                (hash, None) => dense.add(Pair(key, value), hash),
            }
        } else if let Some(at) = position(self.pairs(), &key)? {
            return Ok(Some((key, std::mem::replace(&mut self.pairs()[at].1, value))));
        } else {
            self.add_to_small(Pair(key, value))?;
        }
        Ok(None)
    }

    fn add_to_small(&mut self, pair: Pair) -> Result<()> {
        let (cell, len) = (self.0.0, self.0.len());
        // SAFETY: a small body has these fields, and room for as many pairs as `slots` says.
        unsafe {
            if (len as u64) < (*cell).slots & !SMALL_FORM {
                (*cell).data.cast::<Pair>().add(len).write(pair);
                (*cell).size += 1;
                return Ok(());
            }
        }
        let hash = key_hash(&pair.0)?;
        let mut dense = Dense::with_capacity(len + 1);
        self.drain(|pair| dense.add_known(pair));
        dense.add(pair, hash);
        // SAFETY: a body that may be changed is large enough for the dense form.
        unsafe { cell.write(dense.0) };
        Ok(())
    }

    pub(super) fn remove(&mut self, key: &Value) -> Result<Option<(Value, Value)>> {
        let removed = if let Some(dense) = self.dense() {
            let (hash, slot) = dense.find(key)?;
            slot.map(|slot| dense.remove(slot, hash))
        } else {
            position(self.pairs(), key)?.map(|at| {
                let pair = std::mem::replace(&mut self.pairs()[at], Pair(Value::NONE, Value::NONE));
                self.pairs()[at..].rotate_left(1);
                // SAFETY: both forms have this field. The pair that is cut off is the empty one.
                unsafe { (*self.0.0).size -= 1 };
                pair
            })
        };
        Ok(removed.map(|Pair(key, value)| (key, value)))
    }

    /// Empties the table, and returns what it held.
    pub(super) fn clear(&mut self) -> Vec<Pair> {
        let mut pairs = Vec::with_capacity(self.0.len());
        // C++ may know the object only as dense, so a dense one stays so.
        let empty = if self.dense().is_some() { Dense::with_capacity(0).0 } else { small_cell() };
        self.drain(|pair| pairs.push(pair));
        // SAFETY: a body that may be changed is large enough for a whole cell.
        unsafe { self.0.0.write(empty) };
        pairs
    }

    /// Hands over the entries and frees the storage. The caller replaces or abandons the cell.
    fn drain(&mut self, mut take: impl FnMut(Pair)) {
        if let Some(dense) = self.dense() {
            // SAFETY: the cell is not used again in this state.
            return unsafe { std::ptr::read(dense) }.drain(take);
        }
        for pair in self.pairs() {
            take(std::mem::replace(pair, Pair(Value::NONE, Value::NONE)));
        }
        // SAFETY: both forms have these fields, and the cell is not used again in this state.
        unsafe { deallocate((*self.0.0).data, (*self.0.0).data_deleter) }
    }
}
