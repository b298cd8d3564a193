//! Lends a framework's allocator to kernels that allocate for themselves.

use opdock::abi::{
    DLManagedTensorVersioned, DLPackManagedTensorAllocator, DLPackSetError, DLTensor,
};
use opdock::internal::{calls, status};
use opdock::ops::Executor;
use opdock::runtime::internal::answer_allocation;
use opdock::{Result, error};
use std::cell::Cell;
use std::ffi::{c_int, c_void};

/// Makes an allocator this thread's, until it is dropped.
#[must_use = "the earlier allocator comes back when the guard is dropped"]
pub struct AllocatorGuard(Option<DLPackManagedTensorAllocator>);

impl AllocatorGuard {
    /// Fails if the runtime cannot set the thread's allocator.
    ///
    /// # Safety
    /// The allocator keeps to DLPack's contract.
    #[inline]
    pub unsafe fn new(allocator: Option<DLPackManagedTensorAllocator>) -> Result<Self> {
        let mut earlier = None;
        // SAFETY: the caller's allocator keeps DLPack's contract, and `earlier` is valid to write.
        status(unsafe {
            calls::TVMFFIEnvSetDLPackManagedTensorAllocator(allocator, 0, &mut earlier)
        }?)?;
        Ok(Self(earlier))
    }
}

impl Drop for AllocatorGuard {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this allocator was the thread's before, so it keeps DLPack's contract.
        _ = unsafe {
            calls::TVMFFIEnvSetDLPackManagedTensorAllocator(self.0, 0, std::ptr::null_mut())
        };
    }
}

thread_local! {
    /// Points to the innermost `with_allocator`'s `&dyn Executor`: a C allocator has no user data.
    static LENT: Cell<*const c_void> = const { Cell::new(std::ptr::null()) };
}

struct Restore(*const c_void);

impl Drop for Restore {
    fn drop(&mut self) {
        LENT.set(self.0);
    }
}

unsafe extern "C" fn allocate(
    prototype: *mut DLTensor,
    out: *mut *mut DLManagedTensorVersioned,
    context: *mut c_void,
    set_error: DLPackSetError,
) -> c_int {
    // SAFETY: `with_allocator` restores `LENT` before its executor's borrow ends.
    let executor = unsafe { LENT.get().cast::<&dyn Executor>().as_ref() };
    let executor =
        executor.ok_or_else(|| error!(RuntimeError, "the allocator is lent only to the op's call"));
    // SAFETY: DLPack's caller passes a valid prototype, result slot and error callback.
    unsafe {
        answer_allocation(prototype, out, context, set_error, |dtype, shape, device| {
            executor?.allocate(dtype, shape, device)
        })
    }
}

/// Runs `body` with `TVMFFIEnvTensorAlloc` served by an executor. That must override `allocate`, as
/// the default would call itself through it. Fails if `body` or [`AllocatorGuard::new`] does.
pub fn with_allocator<T>(executor: &dyn Executor, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let _restore = Restore(LENT.replace((&raw const executor).cast()));
    // SAFETY: `answer_allocation` keeps to DLPack's contract.
    let _guard = unsafe { AllocatorGuard::new(Some(allocate)) }?;
    body()
}
