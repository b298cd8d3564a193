//! Keeps recursion from overflowing the stack, and from following a cycle for ever.
//!
//! Traversals recurse, as hooks in other languages call back into them. So the depth is counted for
//! each thread, and the stack grows when it runs low.

use opdock_core::{Object, Result, ensure};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;

/// How many levels of nesting a traversal follows.
pub const MAX_DEPTH: usize = 100_000;

/// Most graphs are shallower than this, and are not watched for cycles. A cycle soon gets here.
const SHALLOW: usize = 32;
/// Up to here, a traversal takes no more stack than any other call may.
const UNCHECKED: usize = 3;
/// Room for a hook, which may run an interpreter.
const LOW_STACK: usize = 256 << 10;
const MORE_STACK: usize = 8 << 20;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// The addresses of a traversal and of an object that it is inside.
    /// It has no destructor, so that it works while a thread exits, and is freed when it empties.
    static ENTERED: RefCell<ManuallyDrop<BTreeSet<[usize; 2]>>> =
        const { RefCell::new(ManuallyDrop::new(BTreeSet::new())) };
}

struct Level;

impl Drop for Level {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
    }
}

struct Entered([usize; 2]);

impl Drop for Entered {
    fn drop(&mut self) {
        ENTERED.with_borrow_mut(|entered| {
            if entered.remove(&self.0) && entered.is_empty() {
                entered.clear();
            }
        });
    }
}

/// Runs one level of a traversal that handles cycles itself.
#[inline]
pub(crate) fn deeper<R>(level: impl FnOnce() -> Result<R>) -> Result<R> {
    let depth = DEPTH.get();
    ensure!(
        depth < MAX_DEPTH,
        RecursionError,
        "the value is nested deeper than {MAX_DEPTH} levels"
    );
    DEPTH.set(depth + 1);
    let _level = Level;
    if depth < UNCHECKED { level() } else { stacker::maybe_grow(LOW_STACK, MORE_STACK, level) }
}

/// Runs the level of `traversal` that is inside `object`, and fails if that contains itself.
#[inline]
pub(crate) fn inside<T, R>(
    traversal: *const T,
    object: &Object,
    level: impl FnOnce() -> Result<R>,
) -> Result<R> {
    if DEPTH.get() < SHALLOW {
        return deeper(level);
    }
    let pair = [traversal.addr(), object.as_raw().addr()];
    let is_new = ENTERED.with_borrow_mut(|entered| entered.insert(pair));
    ensure!(
        is_new,
        ValueError,
        "Cycle detected: a `{}` contains itself",
        object.type_info()?.key()
    );
    let _entered = Entered(pair);
    deeper(level)
}
