//! Checks that a tensor's layout is addressable, and that its elements are valid for its dtype.

use crate::{DType, Result, TensorRef};

impl TensorRef {
    /// Fails unless the description is well formed, and every element has a possible address.
    #[doc(hidden)]
    #[inline]
    pub fn check_memory(&self) -> Result<()> {
        // SAFETY: a live `TensorRef` has a valid shape and strides, and no element is read.
        unsafe { Self::borrow_raw(&self.0) }?.check_placement()
    }

    /// The part of `check_memory` that `borrow_raw` omits, as it accepts tensors without data.
    #[inline(always)]
    pub(super) fn check_placement(&self) -> Result<()> {
        let is_usual =
            !self.0.data.is_null() && self.0.byte_offset == 0 && self.len_by_strides().is_some();
        if is_usual { Ok(()) } else { self.check_unusual_placement() }
    }

    #[inline(never)]
    fn check_unusual_placement(&self) -> Result<()> {
        // No processor has more than 57 address bits, and `span` is exact up to that limit.
        const LIMIT: isize = 1 << 57;
        if self.byte_len() == 0 {
            return Ok(());
        }
        ensure!(
            !self.0.data.is_null(),
            BufferError,
            "the tensor has elements, but its data is null"
        );
        let (span, data) = (self.span(), self.0.data.addr());
        let is_address = |offset: isize| {
            let wraps = self.device().has_addresses() && data.checked_add_signed(offset).is_none();
            (-LIMIT..LIMIT).contains(&offset) && !wraps
        };
        ensure!(
            self.0.byte_offset < LIMIT as u64 && is_address(span.start) && is_address(span.end),
            ValueError,
            "shape {:?} with strides {:?} at byte offset {} reaches outside all memory",
            self.shape(),
            self.strides(),
            self.0.byte_offset
        );
        Ok(())
    }

    /// Fails if this is a `bool` tensor in main memory with a byte other than 0 and 1.
    /// The caller has run `check_memory`.
    #[doc(hidden)]
    #[inline]
    pub fn check_bools(&self) -> Result<()> {
        let is_valid = self.dtype() != DType::BOOL || !self.device().is_cpu() || self.has_bools();
        ensure!(is_valid, ValueError, "the bool tensor holds a byte that is neither 0 nor 1");
        Ok(())
    }

    #[inline(never)]
    fn has_bools(&self) -> bool {
        if let Ok(bytes) = self.as_bytes() {
            return bytes.iter().fold(0, |bits, byte| bits | byte) <= 1;
        }
        let first = self.data_ptr().cast::<u8>();
        // SAFETY: the data is in main memory, and each offset is that of a one-byte element.
        !self.0.data.is_null() && self.offsets().all(|at| unsafe { *first.offset(at) } <= 1)
    }

    /// Checks what a C kernel assumes: aligned data that is not null, and valid bools if it reads.
    #[inline]
    pub(crate) fn check_for_kernel(&self, is_read: bool) -> Result<()> {
        let alignment = self.dtype().alignment();
        let is_aligned = self.data_ptr().addr() & (alignment - 1) == 0;
        ensure!(
            is_aligned || !self.device().has_addresses() || self.is_empty(),
            ValueError,
            "the tensor's data is not aligned to {alignment} bytes: pass `to_contiguous()` of it"
        );
        if self.0.data.is_null() {
            self.check_unusual_placement()?;
        }
        if is_read { self.check_bools() } else { Ok(()) }
    }
}
