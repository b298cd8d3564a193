//! The byte sizes of a call's tensors. If all are packed, a run need only check addresses.

use crate::arguments::INLINE;
use crate::layout;
use crate::rules::TensorRule;
use opdock_core::{DType, Result, TensorRef};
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
    /// False if some tensor needs the full checks of `check_memory`.
    suffice: bool,
}

impl Footprints {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { items: SmallVec::new(), suffice: true }
    }

    /// Fails if the tensor's shape is malformed.
    #[inline(always)]
    pub(crate) fn add(&mut self, rule: &TensorRule, tensor: &TensorRef) -> Result<()> {
        let is_written = rule.declared.written;
        match layout::packed_bytes(tensor)?.filter(|_| self.items.len() < INLINE) {
            // The bytes of bools that are both read and written must be checked.
            Some(bytes) if !is_written || tensor.dtype() != DType::BOOL => {
                let (at, alignment_mask) = (rule.at as u32, rule.alignment_mask(tensor) as u16);
                self.items.push(Footprint { bytes, at, alignment_mask, is_written });
            }
            _ => self.give_up(),
        }
        Ok(())
    }

    /// Makes every run check its tensors in full.
    #[inline(always)]
    pub(super) fn give_up(&mut self) {
        self.suffice = false;
    }

    /// The footprints, at most `INLINE` of them, or `None` if a run needs the full checks.
    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&[Footprint]> {
        self.suffice.then(|| &self.items[..])
    }
}
