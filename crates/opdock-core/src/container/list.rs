//! The shared, mutable sequence.

use super::array::Sequence;
use super::{Lock, allocate, deallocate};
use crate::object::alloc::{body, new_object};
use crate::object::object_wrapper;
use crate::{Described, FromValue, Object, Result, Value};
use opdock_abi::*;
use std::fmt;
use std::ops::{Bound, RangeBounds};

/// A mutable sequence of values. Clones share it, and Rust threads take turns through a lock.
#[derive(Clone)]
#[repr(transparent)]
pub struct List(Object);

object_wrapper!(@base List, kTVMFFIList, "ffi.List");

/// C++ grows a list with `operator new` but keeps its deleter, so ours must know whose storage it
/// is given. Ours starts this far into a block, and so is never aligned to 16 as that of C++ is.
const SKEW: usize = 8;
const FREE_STORAGE: Option<TVMFFIDeleter> = Some(free_storage);

fn new_storage(capacity: usize) -> *mut TVMFFIAny {
    allocate::<TVMFFIAny>(capacity.saturating_add(1)).wrapping_byte_add(SKEW)
}

unsafe extern "C" fn free_storage(data: *mut c_void) {
    // SAFETY: the address says where the storage came from.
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

    fn reserve(&mut self, capacity: usize) {
        if capacity <= self.cell.capacity as usize {
            return;
        }
        let capacity = capacity.max(2 * self.cell.capacity as usize);
        let data = new_storage(capacity).cast::<Value>();
        let items = self.items();
        // SAFETY: the values move to larger storage, after which the old is unused.
        unsafe {
            data.copy_from_nonoverlapping(items.as_ptr(), items.len());
            deallocate(self.cell.data.cast(), self.cell.data_deleter);
        }
        (self.cell.data, self.cell.capacity, self.cell.data_deleter) =
            (data.cast(), capacity as i64, FREE_STORAGE);
    }

    fn push(&mut self, value: Value) {
        self.reserve(self.cell.size as usize + 1);
        // SAFETY: there is now room past the last value.
        unsafe { self.cell.data.add(self.cell.size as usize).write(value.into_raw()) };
        self.cell.size += 1;
    }
}

impl List {
    /// An empty list.
    pub fn new() -> Self {
        let cell = TVMFFISeqCell {
            data: new_storage(1),
            size: 0,
            capacity: 1,
            data_deleter: FREE_STORAGE,
        };
        // SAFETY: this is a list's layout.
        Self(unsafe { new_object(kTVMFFIList, Sequence(cell)) })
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

    /// The items as they are now.
    pub fn to_vec(&self) -> Vec<Value> {
        self.lock().items().to_vec()
    }

    /// Adds an item at the end.
    pub fn push(&self, item: impl Into<Value>) {
        let item = item.into();
        self.lock().push(item);
    }

    /// Replaces the item at `index`, and returns the old one.
    pub fn set(&self, index: usize, item: impl Into<Value>) -> Result<Value> {
        let item = item.into();
        let mut list = self.lock();
        let len = list.items().len();
        ensure!(index < len, IndexError, "Index {index} out of bounds {len}");
        Ok(std::mem::replace(&mut list.items()[index], item))
    }

    /// Replaces a range with other items, and returns those that it held.
    pub fn splice(&self, range: impl RangeBounds<usize>, items: Vec<Value>) -> Result<Vec<Value>> {
        let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
        let mut list = self.lock();
        let len = list.items().len();
        let start = match bounds.0 {
            Bound::Included(start) => start,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let Some(replaced) = list.items().get_mut(bounds) else {
            fail!(IndexError, "the range from index {start} is out of bounds {len}");
        };
        let removed: Vec<Value> = replaced.iter_mut().map(std::mem::take).collect();
        // The emptied places go to the end and are cut off. The new items come from there.
        list.items()[start..].rotate_left(removed.len());
        list.cell.size -= removed.len() as i64;
        let added = items.len();
        items.into_iter().for_each(|item| list.push(item));
        list.items()[start..].rotate_right(added);
        Ok(removed)
    }

    /// Makes room for `capacity` items in all.
    pub fn reserve(&self, capacity: usize) {
        self.lock().reserve(capacity);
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
        let list = Self::new();
        items.into_iter().for_each(|item| list.push(item));
        list
    }
}

/// Copies an array or a shape.
impl FromValue for List {
    fn from_value(value: &Value) -> Result<Self> {
        let copy = || value.items().map(|items| items.iter().cloned().collect());
        value.downcast_ref().cloned().or_else(copy).ok_or_else(|| value.mismatch(Self::schema))
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Value::from(self.clone()).fmt(f)
    }
}
