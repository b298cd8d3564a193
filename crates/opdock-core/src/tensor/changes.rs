//! Copies back into a tensor the elements that a kernel changed in a copy of it.

use super::axes::{Axis, merged, offset_at};
use super::copy::with_constant_size;
use crate::error::no_memory::try_collect;
use crate::{Result, TensorRef, TensorViewMut};
use std::slice::from_raw_parts;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// About how many bytes are compared at once, to skip what has not changed.
const BLOCK: usize = 1024;

/// A lock: the id of the process that is writing changes, or 0. A forked child finds its parent's
/// id here, and so treats the lock as free.
static WRITER: AtomicU32 = AtomicU32::new(0);

struct Lock;

impl Lock {
    fn take() -> Self {
        let us = std::process::id();
        while WRITER.swap(us, Acquire) == us {
            while WRITER.load(Relaxed) == us {
                std::thread::yield_now();
            }
        }
        Self
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        WRITER.store(0, Release);
    }
}

/// Evenly spaced elements of the target, with their bytes in the two copies.
struct Run<'a> {
    first: *mut u8,
    /// In bytes.
    step: isize,
    before: &'a [u8],
    after: &'a [u8],
}

impl Run<'_> {
    /// The bytes to handle at once: all of them if the run is packed and every element changed.
    fn unit(&self, size: usize) -> usize {
        let is_all_new = self.step == size.cast_signed()
            && with_constant_size!(size, {
                let pairs = self.before.chunks_exact(size).zip(self.after.chunks_exact(size));
                pairs.fold(true, |all, (old, new)| all & (old != new))
            });
        if is_all_new { self.before.len() } else { size }
    }

    /// Each element's address, old bytes and new bytes.
    #[inline(always)]
    fn elements(&self, size: usize) -> impl Iterator<Item = (*mut u8, &[u8], &[u8])> {
        (0..self.before.len() / size).map(move |at| {
            let address = self.first.wrapping_offset(at.cast_signed() * self.step);
            (address, &self.before[at * size..][..size], &self.after[at * size..][..size])
        })
    }

    /// Whether each element that changed still holds its old bytes.
    ///
    /// # Safety
    /// The elements have `size` bytes, and may be read.
    unsafe fn is_intact(&self, size: usize) -> bool {
        let size = self.unit(size);
        with_constant_size!(size, {
            for (address, old, new) in self.elements(size) {
                // SAFETY: this is the address of an element.
                if old != new && unsafe { from_raw_parts(address, size) } != old {
                    return false;
                }
            }
        });
        true
    }

    /// # Safety
    /// The elements have `size` bytes, and may be written.
    unsafe fn write(&self, size: usize) {
        let size = self.unit(size);
        with_constant_size!(size, {
            for (address, old, new) in self.elements(size) {
                if old != new {
                    // SAFETY: this is the address of an element, so it is not in the shared `new`.
                    unsafe { address.copy_from_nonoverlapping(new.as_ptr(), size) };
                }
            }
        });
    }
}

impl TensorViewMut<'_> {
    /// Writes the elements that differ between `before` and `after`, two packed copies of this
    /// tensor. Other threads' writes to the other elements survive.
    ///
    /// If one of those elements no longer holds what `before` does, this fails and writes nothing.
    /// Among calls of this function, checking and writing are one step.
    #[doc(hidden)]
    pub fn write_changes(&mut self, before: &TensorRef, after: &TensorRef) -> Result<()> {
        self.check_like(before)?;
        self.check_like(after)?;
        let (before, after) = (before.as_bytes()?, after.as_bytes()?);
        if before.is_empty() {
            return Ok(());
        }
        let (size, axes) = if self.dtype().element_bits().is_multiple_of(8) {
            (self.dtype().size(), merged(self.axes()))
        } else {
            self.check_contiguous()?;
            (1, merged([Axis { len: before.len(), stride: 1 }].into_iter()))
        };
        let (row, outer) = axes.split_first().unwrap_or((&Axis { len: 1, stride: 1 }, &[]));

        let per_block = BLOCK.div_ceil(size);
        let blocks = before.chunks(per_block * size).zip(after.chunks(per_block * size));
        let changed = blocks.enumerate().filter(|(_, (old, new))| old != new);
        let changed = try_collect(changed.map(|(at, _)| Ok(at * per_block)))?;
        if changed.is_empty() {
            return Ok(());
        }
        let first = self.data_ptr().cast::<u8>();
        let runs_of = |mut start: usize| {
            let block_end = (start + per_block).min(before.len() / size);
            std::iter::from_fn(move || {
                let (number, column) = (start / row.len, start % row.len);
                let end = block_end.min(start - column + row.len);
                let offset = offset_at(outer.iter().copied(), number).filter(|_| start < end)?;
                let bytes = std::mem::replace(&mut start, end) * size..end * size;
                let step = row.stride * size.cast_signed();
                Some(Run {
                    first: first.wrapping_offset(offset * size as isize + column as isize * step),
                    step,
                    before: &before[bytes.clone()],
                    after: &after[bytes],
                })
            })
        };
        let runs = || changed.iter().copied().flat_map(runs_of);

        let _lock = Lock::take();
        // SAFETY: a run holds only elements of this view, each of `size` bytes.
        let is_intact = runs().all(|run| unsafe { run.is_intact(size) });
        ensure!(
            is_intact,
            RuntimeError,
            "an element of {self:?} was written both in a copy and, meanwhile, elsewhere, as by another thread: \
             nothing was copied back; pass a tensor that needs no copy"
        );
        // SAFETY: a run has only elements of this view, which may write them.
        runs().for_each(|run| unsafe { run.write(size) });
        Ok(())
    }
}
