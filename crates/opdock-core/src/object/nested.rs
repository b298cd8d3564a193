//! Releases the objects that other objects hold, without unbounded recursion.

use crate::{Object, Value};
use opdock_abi::{kTVMFFIBytes, kTVMFFIStr};
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;

/// At this depth, objects are queued for the outermost release to drop.
const MAX_DEPTH: u32 = 32;

struct Releases {
    depth: Cell<u32>,
    /// Has no destructor, so that it works while a thread exits. It is empty between releases.
    waiting: RefCell<ManuallyDrop<Vec<Object>>>,
}

thread_local! {
    static RELEASES: Releases = const {
        Releases { depth: Cell::new(0), waiting: RefCell::new(ManuallyDrop::new(Vec::new())) }
    };
}

/// A reference that an object holds. Dropping a chain of any length takes bounded stack.
#[repr(transparent)]
pub(crate) struct Nested(pub(crate) Option<Object>);

impl Drop for Nested {
    #[inline]
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(release_object);
    }
}

/// Drops an element of a container that is being freed.
#[inline]
pub fn release(element: Value) {
    match element.into_object() {
        Some(object) if ![kTVMFFIStr, kTVMFFIBytes].contains(&object.type_index()) => {
            release_object(object);
        }
        _ => {}
    }
}

fn release_object(object: Object) {
    RELEASES.with(|releases| {
        let depth = releases.depth.get();
        if depth == MAX_DEPTH {
            return releases.waiting.borrow_mut().push(object);
        }
        releases.depth.set(depth + 1);
        drop(object);
        while depth == 0 && !releases.waiting.borrow().is_empty() {
            let waiting = std::mem::take(&mut **releases.waiting.borrow_mut());
            drop(waiting);
        }
        releases.depth.set(depth);
    });
}
