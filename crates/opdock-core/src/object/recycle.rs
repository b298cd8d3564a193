//! Keeps a few freed blocks of each small size for the thread's next objects.
//!
//! Debug builds keep none, so that memory checkers see every object come and go.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::cell::Cell;
use std::ptr::NonNull;

/// Sizes are multiples of this, which is also the alignment of the blocks that are kept.
pub(super) const STEP: usize = 16;
const SIZES: usize = if cfg!(debug_assertions) { 0 } else { 20 };
const BLOCKS_PER_SIZE: usize = 64;

/// A stack of blocks. Each block starts with the stack as it was before the block was added.
#[derive(Clone, Copy)]
struct Stack {
    top: Option<NonNull<Stack>>,
    len: usize,
}

struct Spare([Cell<Stack>; SIZES]);

thread_local! {
    static SPARE: Spare = const { Spare([const { Cell::new(Stack { top: None, len: 0 }) }; SIZES]) };
}

#[inline]
fn pop(stack: &Cell<Stack>) -> Option<NonNull<u8>> {
    let top = stack.get().top?;
    // SAFETY: a block on the stack starts with the rest of the stack.
    stack.set(unsafe { top.read() });
    Some(top.cast())
}

impl Drop for Spare {
    fn drop(&mut self) {
        for (class, stack) in self.0.iter().enumerate() {
            while let Some(block) = pop(stack) {
                // SAFETY: this is the layout of the class.
                unsafe {
                    dealloc(block.as_ptr(), Layout::from_size_align_unchecked(class * STEP, STEP))
                };
            }
        }
    }
}

#[inline]
fn with_stack<R>(layout: Layout, access: impl FnOnce(&Cell<Stack>) -> Option<R>) -> Option<R> {
    let class = Some(layout.size() / STEP).filter(|_| layout.align() == STEP)?;
    SPARE.try_with(|spare| access(spare.0.get(class)?)).ok()?
}

/// # Safety
/// The size is a multiple of [`STEP`], and not zero.
#[inline]
pub(super) unsafe fn allocate(layout: Layout) -> NonNull<u8> {
    // SAFETY: the caller's promise.
    let block = with_stack(layout, pop).or_else(|| NonNull::new(unsafe { alloc(layout) }));
    block.unwrap_or_else(|| handle_alloc_error(layout))
}

/// # Safety
/// `block` came from [`allocate`] with this layout, and is not used again.
#[inline]
pub(super) unsafe fn free(block: NonNull<u8>, layout: Layout) {
    let keep = |stack: &Cell<Stack>| {
        let below = Some(stack.get()).filter(|stack| stack.len < BLOCKS_PER_SIZE)?;
        // SAFETY: the block is ours, and large and aligned enough.
        unsafe { block.cast().write(below) };
        stack.set(Stack { top: Some(block.cast()), len: below.len + 1 });
        Some(())
    };
    if with_stack(layout, keep).is_none() {
        // SAFETY: the caller's promise.
        unsafe { dealloc(block.as_ptr(), layout) }
    }
}
