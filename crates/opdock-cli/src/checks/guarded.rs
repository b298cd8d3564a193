//! Tensors with a margin on each side, in which a stray write shows.

use opdock::internal::try_copy;
use opdock::ops::Executor;
use opdock::{DType, Device, Result, Tensor, ensure};
use std::cell::RefCell;

const MARGIN: usize = 4096;
/// Repeated, these read as small numbers, which arithmetic changes. Each tensor takes the next, so
/// that a copy from one margin to another shows too.
const MARGIN_BYTES: [u8; 7] = [0x3c, 0x3d, 0x3e, 0xbc, 0xbd, 0xbe, 0x3b];
const MAX_BYTES: usize = 1 << 30;

/// A tensor's bytes, between its margins.
pub struct Block {
    whole: Tensor,
    margin_byte: u8,
}

impl Block {
    /// No kernel may run while these are borrowed.
    fn bytes(&self, range: std::ops::Range<usize>) -> &[u8] {
        // SAFETY: the range is within the allocation, and each caller drops the slice before it returns.
        unsafe {
            std::slice::from_raw_parts(
                self.whole.data_ptr().cast::<u8>().add(range.start),
                range.len(),
            )
        }
    }

    fn end(&self) -> usize {
        self.whole.len() - MARGIN
    }

    pub fn contents(&self) -> Result<Vec<u8>> {
        try_copy(self.bytes(MARGIN..self.end()))
    }

    pub fn holds(&self, tensor: &Tensor) -> bool {
        self.whole.data_ptr().wrapping_byte_add(MARGIN) == tensor.data_ptr()
    }

    /// Which margin has been written, if either has.
    pub fn damage(&self) -> Option<&'static str> {
        let is_damaged = |range| self.bytes(range).iter().any(|byte| *byte != self.margin_byte);
        let margins =
            [("past the end of", self.end()..self.whole.len()), ("before the start of", 0..MARGIN)];
        margins.into_iter().find(|(_, range)| is_damaged(range.clone())).map(|(place, _)| place)
    }
}

/// Allocates tensors that have margins, and start out filled with `filler`.
pub struct Guarded {
    filler: u8,
    pub blocks: RefCell<Vec<Block>>,
}

impl Guarded {
    pub fn new(filler: u8) -> Self {
        Self { filler, blocks: RefCell::default() }
    }
}

impl Executor for Guarded {
    fn allocate(&self, dtype: DType, shape: &[usize], device: Device) -> Result<Tensor> {
        ensure!(device.is_cpu(), ValueError, "a tensor on {device} cannot be guarded");
        let len = shape.iter().try_fold(1_usize, |len, dim| len.checked_mul(*dim));
        let size = len.and_then(|len| dtype.bytes_for(len)).unwrap_or(usize::MAX);
        ensure!(
            size <= MAX_BYTES,
            MemoryError,
            "a {dtype} tensor of shape {shape:?} is too large to check"
        );
        let mut whole = Tensor::zeros::<u8>(&[size + 2 * MARGIN])?;
        let bytes = whole.as_mut_bytes()?;
        let margin_byte = MARGIN_BYTES[self.blocks.borrow().len() % MARGIN_BYTES.len()];
        bytes.fill(margin_byte);
        // A bool that is neither 0 nor 1 would be refused before its kernel could write it.
        bytes[MARGIN..][..size].fill(if dtype == DType::BOOL {
            self.filler & 1
        } else {
            self.filler
        });
        let data = whole.data_ptr().wrapping_byte_add(MARGIN);
        self.blocks.borrow_mut().push(Block { whole: whole.clone(), margin_byte });
        // SAFETY: the bytes are initialised and owned, and a `Block` reads them only between calls.
        unsafe { Tensor::from_raw_parts(data, shape, None, dtype, device, whole) }
    }
}
