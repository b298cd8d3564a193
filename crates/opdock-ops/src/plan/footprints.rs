//! The memory of a call's tensors, if all are packed, from which a run's checks are quick.

use crate::arguments::INLINE;
use smallvec::SmallVec;

/// The memory of a packed tensor, wherever it starts.
#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    pub(crate) bytes: usize,
    /// Its position in the schema.
    pub(crate) at: u32,
    /// The bits that must be zero in its address.
    pub(crate) alignment_mask: u16,
    pub(crate) is_written: bool,
}

pub(crate) struct Footprints {
    items: SmallVec<[Footprint; INLINE]>,
    /// Whether they tell that the kernel takes its tensors.
    suffice: bool,
}

impl Footprints {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { items: SmallVec::new(), suffice: true }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, footprint: Footprint) {
        if self.items.len() < INLINE { self.items.push(footprint) } else { self.give_up() }
    }

    /// Makes every run check its tensors in full.
    #[inline(always)]
    pub(super) fn give_up(&mut self) {
        self.suffice = false;
    }

    /// At most `INLINE` of them.
    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&[Footprint]> {
        self.suffice.then(|| &self.items[..])
    }
}
