//! The shared, mutable sequence.

use super::array::Sequence;
use super::{Lock, allocate, deallocate};
use crate::error::no_memory::{or_panic, try_collect};
use crate::object::alloc::{body, try_new_object_with_tail};
use crate::object::object_wrapper;
use crate::{FromValue, Object, Result, Value};
use opdock_abi::*;
use std::fmt;
use std::ops::{Bound, RangeBounds};

/// A mutable sequence of values. Clones share it, and Rust threads take turns through a lock, which
/// foreign code does not take.
#[derive(Clone)]
#[repr(transparent)]
pub struct List(Object);

object_wrapper!(@base List, kTVMFFIList, "ffi.List");

/// C++ grows a list with `operator new` but keeps our deleter, which must tell the two kinds of
/// storage apart. Ours starts this far into its block, so unlike C++'s it is never aligned to 16.
const SKEW: usize = 8;
const FREE_STORAGE: Option<TVMFFIDeleter> = Some(free_storage);

fn new_storage(capacity: usize) -> Result<*mut TVMFFIAny> {
    Ok(allocate::<TVMFFIAny>(capacity.saturating_add(1))?.wrapping_byte_add(SKEW))
}

unsafe extern "C" fn free_storage(data: *mut c_void) {
    // SAFETY: storage at this skew is from `new_storage`, and any other from `operator new`.
    unsafe {
        match data.addr() % (2 * SKEW) {
            SKEW => libc::free(data.byte_sub(SKEW)),
            _ => crate::sys::operator_delete()(data),
        }
    }
}

/// A list's cell while its lock is held.
struct Locked<'a> {
    cell: &'a mut TVMFFISeqCell,
    _lock: Lock<'a>,
}

impl Locked<'_> {
    fn items(&mut self) -> &mut [Value] {
        if self.cell.size == 0 {
            return &mut [];
        }
        // SAFETY: the cell holds `size` values, and the lock keeps others away.
        unsafe { std::slice::from_raw_parts_mut(self.cell.data.cast(), self.cell.size as usize) }
    }

    fn reserve(&mut self, capacity: usize) -> Result<()> {
        if capacity <= self.cell.capacity as usize {
            return Ok(());
        }
        let capacity = capacity.max(2 * self.cell.capacity as usize);
        let data = new_storage(capacity)?.cast::<Value>();
        let items = self.items();
        // SAFETY: the values move to larger storage, after which the old is unused.
        unsafe {
            data.copy_from_nonoverlapping(items.as_ptr(), items.len());
            deallocate(self.cell.data.cast(), self.cell.data_deleter);
        }
        (self.cell.data, self.cell.capacity, self.cell.data_deleter) =
            (data.cast(), capacity as i64, FREE_STORAGE);
        Ok(())
    }

    /// Takes the items, and leaves `None` in their places. After an error they are still there,
    /// for the caller to drop outside the lock.
    fn append(&mut self, items: &mut [Value]) -> Result<()> {
        self.reserve(self.cell.size as usize + items.len())?;
        for item in items {
            // SAFETY: there is now room past the last value.
            unsafe {
                self.cell.data.add(self.cell.size as usize).write(std::mem::take(item).into_raw())
            };
            self.cell.size += 1;
        }
        Ok(())
    }
}

impl List {
    /// An empty list. Panics if memory runs out.
    pub fn new() -> Self {
        or_panic(Self::try_from_items([]))
    }

    /// A list of `items`. Fails with the first error among them, or if memory runs out.
    pub fn try_from_items(items: impl IntoIterator<Item = Result<Value>>) -> Result<Self> {
        let mut items = items.into_iter();
        let capacity = items.size_hint().0.max(1);
        let sequence = Sequence(TVMFFISeqCell {
            data: new_storage(capacity)?,
            size: 0,
            capacity: capacity as i64,
            data_deleter: FREE_STORAGE,
        });
        let list = Self(try_new_object_with_tail(kTVMFFIList, 0, |_| sequence)?);
        items.try_for_each(|item| list.try_push(item?))?;
        Ok(list)
    }

    fn lock(&self) -> Locked<'_> {
        let _lock = Lock::acquire(&self.0);
        // SAFETY: a list's body is this cell, and the lock makes the borrow exclusive.
        Locked { cell: unsafe { &mut *body(self.0.as_raw()) }, _lock }
    }

    /// How many items there are.
    pub fn len(&self) -> usize {
        self.lock().items().len()
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The item at `index`.
    pub fn get(&self, index: usize) -> Option<Value> {
        self.lock().items().get(index).cloned()
    }

    /// The items as they are now. Panics if memory runs out.
    pub fn to_vec(&self) -> Vec<Value> {
        or_panic(self.try_to_vec())
    }

    pub(crate) fn try_to_vec(&self) -> Result<Vec<Value>> {
        try_collect(self.lock().items().iter().cloned().map(Ok))
    }

    /// Adds an item at the end. Panics if memory runs out.
    pub fn push(&self, item: impl Into<Value>) {
        or_panic(self.try_push(item));
    }

    /// Like [`List::push`], but fails with a `MemoryError` if memory runs out.
    pub fn try_push(&self, item: impl Into<Value>) -> Result<()> {
        let mut item = [item.into()];
        self.lock().append(&mut item)
    }

    /// Replaces the item at `index`, and returns the old one. Fails if `index` is out of bounds.
    pub fn set(&self, index: usize, item: impl Into<Value>) -> Result<Value> {
        let item = item.into();
        let mut list = self.lock();
        let len = list.items().len();
        ensure!(index < len, IndexError, "Index {index} out of bounds {len}");
        Ok(std::mem::replace(&mut list.items()[index], item))
    }

    /// Replaces a range with other items, and returns those that it held. Fails with an
    /// `IndexError` if the range is out of bounds, or if memory runs out.
    pub fn splice(
        &self,
        range: impl RangeBounds<usize>,
        mut items: Vec<Value>,
    ) -> Result<Vec<Value>> {
        let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
        let mut list = self.lock();
        let len = list.items().len();
        let start = match bounds.0 {
            Bound::Included(start) => start,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let Some(count) = list.items().get(bounds).map(<[Value]>::len) else {
            fail!(IndexError, "the range from index {start} is out of bounds {len}");
        };
        // Whatever can fail comes before the first change.
        let mut removed = Vec::new();
        removed.try_reserve_exact(count)?;
        list.reserve(len - count + items.len())?;
        removed.extend(list.items()[bounds].iter_mut().map(std::mem::take));
        // The emptied slots rotate to the end and are cut off. New items rotate in from there.
        list.items()[start..].rotate_left(removed.len());
        list.cell.size -= removed.len() as i64;
        list.append(&mut items)?;
        list.items()[start..].rotate_right(items.len());
        Ok(removed)
    }

    /// Makes room for `capacity` items in all. Panics if memory runs out.
    pub fn reserve(&self, capacity: usize) {
        or_panic(self.try_reserve(capacity));
    }

    /// Like [`List::reserve`], but fails with a `MemoryError` if memory runs out.
    pub fn try_reserve(&self, capacity: usize) -> Result<()> {
        self.lock().reserve(capacity)
    }

    /// Reverses the items.
    pub fn reverse(&self) {
        self.lock().items().reverse();
    }
}

impl Default for List {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Into<Value>> FromIterator<T> for List {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        or_panic(Self::try_from_items(items.into_iter().map(|item| Ok(item.into()))))
    }
}

/// Copies an array or a shape.
impl FromValue for List {
    fn from_value(value: &Value) -> Result<Self> {
        let copy = || Self::try_from_items(value.expect_items::<Self>()?.iter().cloned().map(Ok));
        value.downcast_ref().cloned().map_or_else(copy, Ok)
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Value::from(self.clone()).fmt(f)
    }
}
