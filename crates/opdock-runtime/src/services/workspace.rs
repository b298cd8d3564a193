//! Scratch memory for kernels, reused within each thread.

use opdock_abi::c_void;
use opdock_core::{Result, error};
use std::alloc::{Layout, alloc, dealloc};
use std::cell::RefCell;
use std::ptr::NonNull;

/// A block's size is kept in the first of these bytes, before the caller's part.
const ALIGNMENT: usize = 64;
const MAX_IDLE_BLOCKS: usize = 16;
const MAX_IDLE_BYTES: usize = 256 << 20;

struct Block(NonNull<u8>, Layout);

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: allocated with this layout.
        unsafe { dealloc(self.0.as_ptr(), self.1) }
    }
}

thread_local! {
    /// From small to large.
    static IDLE: RefCell<Vec<Block>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn allocate(bytes: usize) -> Result<*mut c_void> {
    let size = bytes.saturating_add(ALIGNMENT);
    let reuse = |idle: &RefCell<Vec<Block>>| {
        let mut idle = idle.borrow_mut();
        let at = idle.iter().position(|block| block.1.size() >= size)?;
        Some(idle.remove(at))
    };
    let fresh = || {
        let layout =
            Layout::from_size_align(size.checked_next_multiple_of(4096)?, ALIGNMENT).ok()?;
        // SAFETY: the layout is not empty.
        Some(Block(NonNull::new(unsafe { alloc(layout) })?, layout))
    };
    let block = IDLE.try_with(reuse).ok().flatten().or_else(fresh);
    let block = block
        .ok_or_else(|| error!(MemoryError, "out of memory for a workspace of {bytes} bytes"))?;
    let Block(start, layout) = *std::mem::ManuallyDrop::new(block);
    // SAFETY: the block is aligned, and longer than its header.
    unsafe {
        start.cast::<Layout>().write(layout);
        Ok(start.add(ALIGNMENT).as_ptr().cast())
    }
}

/// # Safety
/// `space` is null, or came from [`allocate`] and is not used again.
pub(crate) unsafe fn free(space: *mut c_void) {
    let Some(space) = NonNull::new(space.cast::<u8>()) else { return };
    // SAFETY: the caller's promise.
    let block = unsafe { Block(space.sub(ALIGNMENT), space.sub(ALIGNMENT).cast().read()) };
    _ = IDLE.try_with(|idle| {
        let mut idle = idle.borrow_mut();
        let at = idle.partition_point(|other| other.1.size() < block.1.size());
        idle.insert(at, block);
        if idle.len() > MAX_IDLE_BLOCKS {
            idle.remove(0);
        }
        while idle.iter().map(|block| block.1.size()).sum::<usize>() > MAX_IDLE_BYTES {
            idle.pop();
        }
    });
}
