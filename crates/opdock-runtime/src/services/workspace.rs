//! Scratch memory for kernels. Main memory is reused within each thread.

use super::environment;
use crate::locks::lock;
use opdock_abi::c_void;
use opdock_core::internal::PerThread;
use opdock_core::{DType, Device, Result, Tensor, error};
use std::alloc::{Layout, alloc, dealloc};
use std::ptr::NonNull;
use std::sync::Mutex;

/// Also the size of a block's header, which holds its `Layout` and precedes the caller's part.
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
    static IDLE: PerThread<Vec<Block>> = const { PerThread::new(Vec::new(), || IDLE.with(PerThread::clear)) };
}

pub(crate) fn allocate(bytes: usize) -> Result<*mut c_void> {
    let size = bytes.saturating_add(ALIGNMENT);
    let reuse = |idle: &PerThread<Vec<Block>>| {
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
    let block = IDLE.with(reuse).or_else(fresh);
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
    // SAFETY: `space` came from `allocate`, which put the block's layout `ALIGNMENT` bytes earlier.
    let block = unsafe { Block(space.sub(ALIGNMENT), space.sub(ALIGNMENT).cast().read()) };
    IDLE.with(|idle| {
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

/// The workspaces in use that came from a lent allocator, or from a device's backend.
static ON_DEVICES: Mutex<Vec<Tensor>> = Mutex::new(Vec::new());

pub(crate) fn allocate_on(device: Device, bytes: usize) -> Result<*mut c_void> {
    let tensor =
        environment::allocate(&*Tensor::without_data(&[bytes.max(1)], None, DType::U8, device)?)?;
    let space = tensor.as_raw().data;
    lock(&ON_DEVICES).push(tensor);
    Ok(space)
}

/// Frees `space` if it came from [`allocate_on`], and says whether it did.
pub(crate) fn free_on(device: Device, space: *mut c_void) -> bool {
    let is_it = |tensor: &mut Tensor| tensor.device() == device && tensor.as_raw().data == space;
    // A separate statement, so that freeing, which may wait for queued work, runs outside the lock.
    let tensor = lock(&ON_DEVICES).extract_if(.., is_it).next();
    tensor.is_some()
}
