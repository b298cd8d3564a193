//! The body of a map or a dict, in either form.
//!
//! Up to four entries are a plain array of pairs. A small body made by C++ may be shorter than a
//! [`MapCell`], or keep its pairs where the dense fields would be, so it is reached by pointer.

use super::answers::Answers;
use super::dense::Dense;
use super::key::Wanted;
use super::{FREE, allocate, deallocate};
use crate::error::no_memory::try_collect;
use crate::object::alloc::{body, try_new_object_with_tail};
use crate::object::nested;
use crate::{Object, Result, Value};
use opdock_abi::{MapCell, TVMFFIDeleter, kTVMFFIDict, kTVMFFIMap, slice_or_empty};
use std::marker::PhantomData;

const SMALL_FORM: u64 = 1 << 63;
const SMALL_CAPACITY: usize = 4;

#[derive(Default)]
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

fn small_cell(data: *mut Pair, data_deleter: Option<TVMFFIDeleter>) -> MapCell {
    let (data, slots) = (data.cast(), SMALL_FORM | SMALL_CAPACITY as u64);
    MapCell { data, size: 0, slots, data_deleter, fib_shift: 0, first: 0, last: 0 }
}

/// An empty map or dict, always with room to turn dense in place.
pub(super) fn new_table(type_index: i32, capacity: usize) -> Result<Object> {
    if capacity <= SMALL_CAPACITY {
        let pairs = size_of::<[Pair; SMALL_CAPACITY]>();
        return try_new_object_with_tail(type_index, pairs, |tail| {
            OwnedCell(small_cell(tail.cast(), None))
        });
    }
    let cell = OwnedCell(Dense::with_capacity(capacity)?.0);
    try_new_object_with_tail(type_index, 0, |_| cell)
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
        debug_assert!([kTVMFFIMap, kTVMFFIDict].contains(&object.type_index()));
        Self(body(object.as_raw()), PhantomData)
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        // SAFETY: the body is alive, and has `size` in both the small and the dense form.
        unsafe { (*self.0).size as usize }
    }

    #[inline]
    fn form(self) -> Form<'a> {
        // SAFETY: the top bit of `slots` says which form the body has.
        unsafe {
            match (*self.0).slots & SMALL_FORM {
                0 => Form::Dense(&*self.0.cast()),
                _ => Form::Small(slice_or_empty((*self.0).data.cast(), self.len())),
            }
        }
    }

    /// The address of each entry, in order of insertion.
    fn addresses(self) -> impl Iterator<Item = *mut Pair> {
        let (small, dense) = match self.form() {
            Form::Small(pairs) => (0..pairs.len(), None),
            Form::Dense(dense) => (0..0, Some(dense)),
        };
        // SAFETY: the body is alive, and has `data` in both the small and the dense form.
        let pairs = unsafe { (*self.0).data }.cast::<Pair>();
        let dense = dense.into_iter().flat_map(Dense::pair_addresses);
        small.map(move |at| pairs.wrapping_add(at)).chain(dense).take(self.len())
    }

    /// The entries in order of insertion.
    pub(super) fn iter(self) -> impl Iterator<Item = &'a Pair> {
        // SAFETY: each address is that of an entry, which nobody changes during `'a`.
        self.addresses().map(|pair| unsafe { &*pair })
    }

    pub(super) fn value_slots(self) -> Result<Vec<*mut Value>> {
        // SAFETY: each address is that of an entry.
        try_collect(self.addresses().map(|pair| Ok(unsafe { &raw mut (*pair).1 })))
    }

    pub(super) fn to_vec(self) -> Result<Vec<(Value, Value)>> {
        let mut entries = Vec::new();
        entries.try_reserve_exact(self.len())?;
        entries.extend(self.iter().map(|Pair(key, value)| (key.clone(), value.clone())));
        Ok(entries)
    }

    #[inline]
    pub(super) fn get(self, key: &Value, answers: &mut impl Answers) -> Result<Option<&'a Value>> {
        Ok(match self.form() {
            Form::Small(pairs) => position(pairs, key, answers)?.map(|at| &pairs[at].1),
            Form::Dense(dense) => {
                let wanted = Wanted::new(key);
                let Some(hash) = answers.hash(wanted)? else { return Ok(None) };
                dense.find(wanted, hash, answers)?.map(|slot| &dense.pair(slot).1)
            }
        })
    }
}

fn position(pairs: &[Pair], key: &Value, answers: &mut impl Answers) -> Result<Option<usize>> {
    let wanted = Wanted::new(key);
    for (at, pair) in pairs.iter().enumerate() {
        if answers.matches(wanted, &pair.0)? {
            return Ok(Some(at));
        }
    }
    Ok(None)
}

/// Write access to a body. A method that fails, or needs a deferred hook, changes nothing.
pub(super) struct TableMut<'a>(pub(super) Table<'a>);

impl<'a> TableMut<'a> {
    /// # Safety
    /// `object` is a dict or comes from [`new_table`], and nobody else uses it meanwhile.
    #[inline]
    pub(super) unsafe fn of(object: &'a Object) -> Self {
        // SAFETY: `object` is a map or a dict, and the caller has exclusive use of it.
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

    /// Takes `pair`, or if its key is there already, swaps the values and returns true. Nothing is
    /// dropped here, as a lock may be held.
    #[inline]
    pub(super) fn insert(&mut self, pair: &mut Pair, answers: &mut impl Answers) -> Result<bool> {
        let stored = if let Some(dense) = self.dense() {
            let wanted = Wanted::new(&pair.0);
            let Some(hash) = answers.hash(wanted)? else { return Ok(false) };
            let slot = dense.find(wanted, hash, answers)?;
            // SAFETY: the caller's pair is forgotten at once.
            if slot.is_none() && !answers.is_waiting() && unsafe { dense.add_bits(pair, hash) } {
                std::mem::forget(std::mem::take(pair));
                return Ok(false);
            }
            slot.map(|slot| dense.pair_mut(slot))
        } else {
            position(self.pairs(), &pair.0, answers)?.map(|at| &mut self.pairs()[at])
        };
        match stored {
            _ if answers.is_waiting() => {}
            Some(stored) => {
                std::mem::swap(&mut stored.1, &mut pair.1);
                return Ok(true);
            }
            None => self.add(pair, answers)?,
        }
        Ok(false)
    }

    /// Adds a pair to a small body, or to a dense one that has no room for it.
    fn add(&mut self, pair: &mut Pair, answers: &mut impl Answers) -> Result<()> {
        let (cell, len) = (self.0.0, self.0.len());
        // SAFETY: both forms have these fields, and a small one has room for `slots` pairs.
        unsafe {
            if (*cell).slots & SMALL_FORM != 0 && (len as u64) < (*cell).slots & !SMALL_FORM {
                (*cell).data.cast::<Pair>().add(len).write(std::mem::take(pair));
                (*cell).size += 1;
                return Ok(());
            }
        }
        self.grow_and_add(pair, answers)
    }

    #[cold]
    fn grow_and_add(&mut self, pair: &mut Pair, answers: &mut impl Answers) -> Result<()> {
        let (table, cell) = (self.0, self.0.0);
        let pairs = || table.iter().chain([&*pair]);
        let hashes = pairs().map(|pair| Ok(answers.hash(Wanted::new(&pair.0))?.unwrap_or(0)));
        let hashes = try_collect(hashes)?;
        if answers.is_waiting() {
            return Ok(());
        }
        let mut capacity = hashes.len();
        let larger = loop {
            let mut larger = Dense::with_capacity(capacity)?;
            // SAFETY: each pair keeps one owner. After a failure `larger` is freed without dropping
            // its pairs, and after success the originals are forgotten below.
            if pairs().zip(&hashes).all(|(pair, hash)| unsafe { larger.add_bits(pair, *hash) }) {
                break larger;
            }
            larger.free();
            capacity *= 2;
        };
        std::mem::forget(std::mem::take(pair));
        self.drain(std::mem::forget);
        // SAFETY: a body that may be changed is large enough for the dense form.
        unsafe { cell.write(larger.0) };
        Ok(())
    }

    pub(super) fn remove(
        &mut self,
        key: &Value,
        answers: &mut impl Answers,
    ) -> Result<Option<Pair>> {
        if let Some(dense) = self.dense() {
            let wanted = Wanted::new(key);
            let Some(hash) = answers.hash(wanted)? else { return Ok(None) };
            let slot = dense.find(wanted, hash, answers)?.filter(|_| !answers.is_waiting());
            return Ok(slot.map(|slot| dense.remove(slot, hash)));
        }
        let at = position(self.pairs(), key, answers)?.filter(|_| !answers.is_waiting());
        Ok(at.map(|at| {
            let pair = std::mem::take(&mut self.pairs()[at]);
            self.pairs()[at..].rotate_left(1);
            // SAFETY: both forms have this field. The pair that is cut off is the empty one.
            unsafe { (*self.0.0).size -= 1 };
            pair
        }))
    }

    /// Empties the table, and returns what it held.
    pub(super) fn clear(&mut self) -> Result<Vec<Pair>> {
        let mut pairs = Vec::new();
        pairs.try_reserve_exact(self.0.len())?;
        // C++ may have typed the object as a dense map, so a dense one stays dense.
        let empty = match self.dense() {
            Some(_) => Dense::with_capacity(0)?.0,
            None => small_cell(allocate(SMALL_CAPACITY)?, FREE),
        };
        self.drain(|pair| pairs.push(pair));
        // SAFETY: a body that may be changed is large enough for a whole cell.
        unsafe { self.0.0.write(empty) };
        Ok(pairs)
    }

    /// Hands over the entries and frees the storage. The caller replaces or abandons the cell.
    fn drain(&mut self, mut take: impl FnMut(Pair)) {
        if let Some(dense) = self.dense() {
            // SAFETY: the copy takes over the storage, and the cell is then replaced or abandoned.
            return unsafe { std::ptr::read(dense) }.drain(take);
        }
        for pair in self.pairs() {
            take(std::mem::take(pair));
        }
        // SAFETY: both forms have these fields, and the cell is not used again in this state.
        unsafe { deallocate((*self.0.0).data, (*self.0.0).data_deleter) }
    }
}
