//! Keeps a few freed blocks of each small size for the thread's next objects.
//!
//! Plugins keep none. Nor does a host with `OPDOCK_RECYCLE=0`, which lets a memory checker see each
//! object come and go.

use crate::per_thread::on_thread_exit;
use std::alloc::{Layout, alloc, dealloc};
use std::cell::Cell;
use std::ptr::NonNull;

/// Sizes are multiples of this, which is also the alignment of the blocks that are kept.
pub(super) const STEP: usize = 16;
const SIZES: usize = 20;
const BLOCKS_PER_SIZE: usize = 64;

/// A stack of blocks, each of which starts with the address of the one below.
struct Stack {
    top: Cell<Option<NonNull<u8>>>,
    /// How many more it takes. None until the thread is sure to free them when it exits.
    room: Cell<usize>,
}

thread_local! {
    static STACKS: [Stack; SIZES] =
        const { [const { Stack { top: Cell::new(None), room: Cell::new(0) } }; SIZES] };
    static HAS_STARTED: Cell<bool> = const { Cell::new(false) };
}

impl Stack {
    #[inline]
    fn pop(&self) -> Option<NonNull<u8>> {
        let top = self.top.get()?;
        // SAFETY: a block on the stack starts with the address of the one below.
        self.top.set(unsafe { top.cast().read() });
        self.room.set(self.room.get() + 1);
        Some(top)
    }

    /// # Safety
    /// The block has this stack's layout, and is not used again if it is taken.
    #[inline]
    unsafe fn push(&self, block: NonNull<u8>) -> Option<()> {
        self.room.set(self.room.get().checked_sub(1)?);
        // SAFETY: the block is unused, aligned, and at least one word long.
        unsafe { block.cast().write(self.top.replace(Some(block))) };
        Some(())
    }
}

fn start_keeping() {
    if !HAS_STARTED.replace(true) && std::env::var_os("OPDOCK_RECYCLE").is_none_or(|it| it != "0") {
        on_thread_exit(stop_keeping);
        STACKS.with(|stacks| stacks.iter().for_each(|stack| stack.room.set(BLOCKS_PER_SIZE)));
    }
}

fn stop_keeping() {
    STACKS.with(|stacks| {
        for (class, stack) in stacks.iter().enumerate() {
            while let Some(block) = stack.pop() {
                // SAFETY: this is the layout of the class.
                unsafe {
                    dealloc(block.as_ptr(), Layout::from_size_align_unchecked(class * STEP, STEP))
                };
            }
            stack.room.set(0);
        }
    });
}

#[inline]
fn with_stack<R>(layout: Layout, access: impl FnOnce(&Stack) -> Option<R>) -> Option<R> {
    let class = Some(layout.size() / STEP).filter(|_| layout.align() == STEP)?;
    STACKS.with(|stacks| access(stacks.get(class)?))
}

/// # Safety
/// The size is a multiple of [`STEP`], and not zero.
#[inline]
pub(super) unsafe fn allocate(layout: Layout) -> Option<NonNull<u8>> {
    debug_assert!(layout.size() != 0 && layout.size().is_multiple_of(STEP));
    // SAFETY: the caller's size is not zero.
    with_stack(layout, Stack::pop).or_else(|| NonNull::new(unsafe { alloc(layout) }))
}

/// # Safety
/// `block` came from [`allocate`] with this layout, and is not used again.
#[inline]
pub(super) unsafe fn free(block: NonNull<u8>, layout: Layout) {
    // SAFETY: the block has this layout, and only one of the two takes it.
    unsafe {
        if with_stack(layout, |stack| stack.push(block)).is_none() {
            give_back(block, layout);
        }
    }
}

/// # Safety
/// `block` came from [`allocate`] with this layout, and is not used again.
#[inline(never)]
unsafe fn give_back(block: NonNull<u8>, layout: Layout) {
    // SAFETY: the block is from `alloc` with this layout, and is not used again.
    unsafe { dealloc(block.as_ptr(), layout) };
    if !crate::sys::HOST.is_empty() {
        start_keeping();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_blocks_are_kept_until_the_thread_exits() {
        let layout = Layout::from_size_align(3 * STEP, STEP).unwrap();
        let room = || STACKS.with(|stacks| stacks[3].room.get());
        start_keeping();
        // SAFETY: each block is freed once, with its layout.
        unsafe {
            let blocks: Vec<_> =
                (0..2 * BLOCKS_PER_SIZE).map(|_| allocate(layout).unwrap()).collect();
            blocks.iter().for_each(|block| free(*block, layout));
            assert_eq!(room(), 0);
            let reused = allocate(layout).unwrap();
            assert_eq!((reused, room()), (blocks[BLOCKS_PER_SIZE - 1], 1));
            stop_keeping();
            free(reused, layout);
        }
        assert_eq!((with_stack(layout, Stack::pop), room()), (None, 0));
    }
}
