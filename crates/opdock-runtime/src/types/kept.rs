//! Memory that C may point into for the life of the process.

use opdock_abi::{TVMFFIAny, TVMFFIByteArray};
use opdock_core::Value;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering};

/// Remembers each allocation, so that leak checkers see it as reachable.
pub(super) struct Kept(BTreeSet<*mut ()>);

impl Kept {
    pub(super) const fn new() -> Self {
        Self(BTreeSet::new())
    }

    pub(super) fn slice<T>(&mut self, items: Vec<T>) -> *mut T {
        let first = Box::into_raw(items.into_boxed_slice()).cast::<T>();
        self.0.insert(first.cast());
        first
    }

    /// A copy with a final NUL.
    pub(super) fn text(&mut self, text: &[u8]) -> TVMFFIByteArray {
        match text {
            [] => TVMFFIByteArray::EMPTY,
            _ => TVMFFIByteArray { data: self.slice([text, &[0]].concat()), size: text.len() },
        }
    }

    pub(super) fn value(&mut self, value: &Value) -> TVMFFIAny {
        let value = value.clone();
        self.0.extend(value.as_object().map(|object| object.as_raw().cast()));
        value.into_raw()
    }
}

/// An array that C reads without a lock, through a pointer and a count that it holds elsewhere.
///
/// The pointer is published before the count, and storage is neither freed nor shortened, so a
/// reader that mixes an old count with a new pointer stays within bounds.
pub(super) struct Published<T> {
    pointer: *mut *const T,
    count: *mut i32,
    storage: *mut T,
    len: usize,
    capacity: usize,
    /// Readers may still refer to the items past `len`, which therefore must not be overwritten.
    has_shrunk: bool,
}

impl<T: Copy> Published<T> {
    /// # Safety
    /// Both places live for ever, hold a count of zero, and are written only through the result.
    pub(super) unsafe fn new(pointer: *mut *const T, count: *mut i32) -> Self {
        Self {
            pointer,
            count,
            storage: std::ptr::null_mut(),
            len: 0,
            capacity: 0,
            has_shrunk: false,
        }
    }

    fn storage(&self) -> &[T] {
        // SAFETY: all of the storage is initialised, and changes only through `&mut self`.
        unsafe { opdock_abi::slice_or_empty(self.storage, self.capacity) }
    }

    pub(super) fn items(&self) -> &[T] {
        &self.storage()[..self.len]
    }

    /// The address of an item, for changing it in place.
    pub(super) fn address(&mut self, index: usize) -> Option<*mut T> {
        (index < self.len).then(|| self.storage.wrapping_add(index))
    }

    fn publish(&mut self, len: usize) {
        self.len = len;
        // SAFETY: `new` requires that both places live for ever, and that only `self` writes them.
        unsafe {
            AtomicPtr::from_ptr(self.pointer.cast()).store(self.storage, Ordering::Release);
            AtomicI32::from_ptr(self.count).store(len as i32, Ordering::Release);
        }
    }

    /// Adds copies of `item` until there are `len` items.
    pub(super) fn extend_to(&mut self, len: usize, item: T, kept: &mut Kept) {
        if len > self.capacity || len > self.len && self.has_shrunk {
            let mut storage = self.items().to_vec();
            storage.resize(
                if len > self.capacity { len.max(2 * self.capacity) } else { self.capacity },
                item,
            );
            (self.capacity, self.storage) = (storage.len(), kept.slice(storage));
            self.has_shrunk = false;
        }
        for at in self.len..len {
            // SAFETY: within the capacity, and past what readers have been told of.
            unsafe { self.storage.add(at).write(item) };
        }
        self.publish(len.max(self.len));
    }

    pub(super) fn push(&mut self, item: T, kept: &mut Kept) {
        self.extend_to(self.len + 1, item, kept);
    }

    pub(super) fn replace(&mut self, items: &[T], kept: &mut Kept) {
        self.has_shrunk |= items.len() < self.len;
        if items.is_empty() {
            return self.publish(0);
        }
        let storage = [items, self.storage().get(items.len()..).unwrap_or_default()].concat();
        (self.capacity, self.storage) = (storage.len(), kept.slice(storage));
        self.publish(items.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_that_was_published_is_never_overwritten() {
        static mut PLACES: (*const u8, i32) = (std::ptr::null(), 0);
        let kept = &mut Kept::new();
        // SAFETY: both places are static, and only this test uses them.
        let mut items = unsafe { Published::new(&raw mut PLACES.0, &raw mut PLACES.1) };
        items.push(1, kept);
        let first = items.items().as_ptr();
        items.replace(&[], kept);
        items.push(2, kept);
        // SAFETY: storage is never freed.
        assert_eq!((unsafe { *first }, items.items()), (1, &[2][..]));
    }
}
