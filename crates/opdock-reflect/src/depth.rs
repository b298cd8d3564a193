//! Keeps recursion from overflowing the stack, and from following a cycle for ever.
//!
//! Traversals recurse, as hooks in other languages call back into them. So the depth is counted for
//! each thread, and the stack grows when it runs low.

use opdock_core::{Object, Result, ensure};
use std::cell::Cell;

/// How many levels of nesting a traversal follows.
pub const MAX_DEPTH: usize = 100_000;

/// Above this level a callback may come back to an object that it is inside.
const FIRST_LANDMARK: usize = 32;
const LEVELS_PER_CHECK: usize = 4;
/// Room for that many hooks, each of which may run an interpreter.
const LOW_STACK: usize = 256 << 10;
const MORE_STACK: usize = 8 << 20;

/// Where a thread is in its traversals.
struct Position {
    depth: Cell<usize>,
    /// A traversal and the object that it entered when the depth last doubled. One that goes round
    /// a cycle meets its landmark again, as in Brent's algorithm.
    /// The number is the depth from which the next one is set.
    landmark: Cell<([usize; 2], usize)>,
}

thread_local! {
    static POSITION: Position =
        const { Position { depth: Cell::new(0), landmark: Cell::new(([0; 2], FIRST_LANDMARK)) } };
}

/// Puts a cell's value back when a level ends, even by a panic.
struct Restore<'a, T: Copy>(&'a Cell<T>, T);

impl<T: Copy> Drop for Restore<'_, T> {
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

impl Position {
    #[inline(always)]
    fn descend<R>(&self, level: impl FnOnce() -> Result<R>) -> Result<R> {
        let depth = self.depth.get() + 1;
        let _outer = Restore(&self.depth, self.depth.replace(depth));
        if depth.is_multiple_of(LEVELS_PER_CHECK) || depth > MAX_DEPTH {
            return with_room(depth, level);
        }
        level()
    }
}

#[inline(never)]
fn with_room<R>(depth: usize, level: impl FnOnce() -> Result<R>) -> Result<R> {
    ensure!(
        depth <= MAX_DEPTH,
        RecursionError,
        "the value is nested deeper than {MAX_DEPTH} levels"
    );
    stacker::maybe_grow(LOW_STACK, MORE_STACK, level)
}

/// Runs one level of a traversal that handles cycles itself.
#[inline(always)]
pub(crate) fn deeper<R>(level: impl FnOnce() -> Result<R>) -> Result<R> {
    POSITION.with(|position| position.descend(level))
}

/// Runs the level of `traversal` that is inside `object`, and fails if that contains itself.
/// `traversal` is any address that no other traversal under way has.
#[inline(always)]
pub(crate) fn inside<R>(
    traversal: usize,
    object: &Object,
    level: impl FnOnce() -> Result<R>,
) -> Result<R> {
    POSITION.with(|position| {
        let (depth, outer) = (position.depth.get(), position.landmark.get());
        let addresses = [traversal, object.as_raw().addr()];
        ensure!(
            addresses != outer.0,
            ValueError,
            "Cycle detected: a `{}` contains itself",
            object.type_info()?.key()
        );
        let _outer = (depth >= outer.1).then(|| {
            position.landmark.set((addresses, 2 * depth));
            Restore(&position.landmark, outer)
        });
        position.descend(level)
    })
}
