//! The shared memory that holds copies of one call's tensors. The worker can write no other tensor
//! of the host's, and the host copies results out only after a successful answer.

use super::request::{Copied, Role};
use crate::link::mapping::Mapping;
use opdock_core::abi::DLTensor;
use opdock_core::{Result, TensorRef, TensorViewMut};
use std::os::fd::OwnedFd;

const SMALLEST: usize = 1 << 20;
/// A larger arena is given up after this many calls in a row that need little of it.
const LARGE: usize = 64 << 20;
const SMALL_CALLS: u32 = 256;

pub(super) struct Arena {
    memory: Mapping,
    /// Private memory with the same offsets, for each `mut` tensor as it was before the call.
    earlier: Mapping,
    small_calls: u32,
    /// The plugin has held on to a tensor in it, which a later call must not overwrite.
    pub(super) is_kept: bool,
}

/// The description of a tensor's packed copy, in memory that starts at `start`.
#[inline]
fn packed(start: *mut u8, copied: &Copied<'_>) -> DLTensor {
    let (data, raw) = (start.wrapping_add(copied.offset).cast(), copied.tensor.as_raw());
    // A description with strides is quicker to check.
    let strides = if copied.tensor.is_contiguous() { raw.strides } else { std::ptr::null_mut() };
    DLTensor { data, byte_offset: 0, strides, ..*raw }
}

impl Arena {
    /// Allocates a quarter more than `bytes`, which is free, as untouched pages use no memory.
    pub(super) fn new(bytes: usize) -> Result<(Self, OwnedFd)> {
        let (memory, file) = Mapping::create(bytes.saturating_add(bytes / 4).max(SMALLEST), true)?;
        let earlier = Mapping::private(memory.len())?;
        [&memory, &earlier].into_iter().try_for_each(Mapping::hide_from_forks)?;
        Ok((Self { memory, earlier, small_calls: 0, is_kept: false }, file))
    }

    /// Whether to reuse it for a call that needs `bytes`, instead of making a new arena.
    #[inline]
    pub(super) fn can_hold(&mut self, bytes: usize) -> bool {
        let len = self.memory.len();
        self.small_calls = if len > LARGE && bytes < len / 8 { self.small_calls + 1 } else { 0 };
        bytes <= len && self.small_calls < SMALL_CALLS && !self.is_kept
    }

    /// Gives `use_both` views of a tensor's copy in the shared memory and in the private one.
    #[inline]
    fn with_places<R>(
        &self,
        copied: &Copied<'_>,
        use_both: impl FnOnce(&TensorRef, &TensorRef) -> Result<R>,
    ) -> Result<R> {
        assert!(copied.offset + copied.tensor.byte_len() <= self.memory.len());
        let starts = [self.memory.start(), self.earlier.start()];
        let [shared, private] = &starts.map(|start| packed(start, copied));
        // SAFETY: both lie within their memory, whose bytes are only copied and compared.
        unsafe { use_both(TensorRef::borrow_raw(shared)?, TensorRef::borrow_raw(private)?) }
    }

    #[inline]
    pub(super) fn copy_in(&self, copied: &Copied<'_>) -> Result<()> {
        // SAFETY: both places are this call's own, and apart from the tensor.
        self.with_places(copied, |shared, private| unsafe {
            match copied.role {
                Role::Scratch => Ok(()),
                Role::Mut => {
                    private.copy_bits_from(copied.tensor)?;
                    shared.copy_bits_from(private)
                }
                // An output too, as a kernel need not write all of one.
                Role::Input | Role::Output => shared.copy_bits_from(copied.tensor),
            }
        })
    }

    pub(super) fn has_changed(&self, copied: &Copied<'_>) -> Result<bool> {
        self.with_places(copied, |after, before| {
            if copied.role != Role::Mut {
                // SAFETY: the private place is this call's own, and apart from the tensor.
                unsafe { before.copy_bits_from(copied.tensor) }?;
            }
            Ok(after.as_bytes()? != before.as_bytes()?)
        })
    }

    /// # Safety
    /// If the tensor's role is `Mut` or `Output`, the caller may write it.
    #[inline]
    pub(super) unsafe fn copy_back(&self, copied: &Copied<'_>) -> Result<()> {
        // SAFETY: the caller may write a `Mut` or `Output` tensor, which is outside the arena.
        self.with_places(copied, |after, before| unsafe {
            match copied.role {
                Role::Input | Role::Scratch => Ok(()),
                Role::Output => copied.tensor.copy_bits_from(after),
                // Only changed elements go back, as other threads may be writing the rest.
                Role::Mut => TensorViewMut::from_ref(copied.tensor)?.write_changes(before, after),
            }
        })
    }
}
