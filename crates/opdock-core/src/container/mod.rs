//! Arrays, lists, maps, dicts and shapes, in the layouts that plugins' C++ reads and writes.

mod answers;
mod array;
mod dense;
mod key;
mod key_hooks;
mod list;
mod map;
mod table;

pub use array::{Array, Shape};
pub use key::{bytes_hash, combine_hashes, key_eq, key_hash};
pub use list::List;
pub use map::{Dict, Map};

use crate::error::no_memory::try_collect;
use crate::object::alloc::body;
use crate::object::alloc::no_room;
use crate::{Object, Result, Value};
use opdock_abi::*;
use std::sync::atomic::{AtomicU32, Ordering};

/// The address of each value in an array, a list, a map or a dict. Other objects give none.
///
/// # Safety
/// Nothing else uses the container during the call.
#[allow(non_upper_case_globals, reason = "C names")]
pub unsafe fn value_slots(container: &Object) -> Result<Vec<*mut Value>> {
    // SAFETY: the type index says which body it is, and the access is exclusive.
    unsafe {
        match container.type_index() {
            kTVMFFIArray | kTVMFFIList => {
                let TVMFFISeqCell { data, size, .. } = *body(container.as_raw());
                try_collect((0..size as usize).map(|at| Ok(data.add(at).cast())))
            }
            kTVMFFIMap | kTVMFFIDict => table::Table::of(container).value_slots(),
            _ => Ok(Vec::new()),
        }
    }
}

/// Storage that any owner can free through [`FREE`], without knowing its size.
fn allocate<T>(count: usize) -> Result<*mut T> {
    let bytes = count.max(1).saturating_mul(size_of::<T>()).min(isize::MAX as usize);
    // SAFETY: any size may be asked for. The result suits the 8-byte alignment of all our types.
    let storage = unsafe { libc::malloc(bytes) };
    if storage.is_null() { Err(no_room(bytes)) } else { Ok(storage.cast()) }
}

const FREE: Option<TVMFFIDeleter> = Some(libc::free);

/// # Safety
/// `data` is storage that nothing uses any more, and `deleter` came with it.
unsafe fn deallocate(data: *mut c_void, deleter: Option<TVMFFIDeleter>) {
    if let Some(deleter) = deleter.filter(|_| !data.is_null()) {
        // SAFETY: `deleter` came with `data`, which is not null and is no longer in use.
        unsafe { deleter(data) }
    }
}

/// A spin lock that excludes other Rust threads from a list or a dict. The ABI's layouts have no
/// lock, so it lives in the header's spare word. No hook or deleter may run while it is held.
struct Lock<'a>(&'a AtomicU32);

impl<'a> Lock<'a> {
    fn acquire(object: &'a Object) -> Self {
        while object.marks().swap(1, Ordering::Acquire) != 0 {
            std::thread::yield_now();
        }
        Self(object.marks())
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        self.0.store(0, Ordering::Release);
    }
}
