//! Bringing back what a kernel changed in a copy.

use super::axes::{Axis, merged, offset_at};
use super::copy::with_constant_size;
use crate::error::no_memory::try_collect;
use crate::{Result, TensorRef, TensorViewMut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// About how many bytes are compared at once, to skip what has not changed.
const BLOCK: usize = 1024;

/// The process that is writing changes, or 0. A forked child takes the lock from its parent.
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
    /// The address, old bytes and new bytes of each element that changed.
    #[inline(always)]
    fn changes(&self, size: usize) -> impl Iterator<Item = (*mut u8, &[u8], &[u8])> {
        let pairs = self.before.chunks_exact(size).zip(self.after.chunks_exact(size)).enumerate();
        let changed = pairs.filter(|(_, (old, new))| old != new);
        changed
            .map(|(at, (old, new))| (self.first.wrapping_offset(at as isize * self.step), old, new))
    }
}

impl TensorViewMut<'_> {
    /// Writes the elements that differ between `before` and `after`, which are packed copies of this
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
        ensure!(
            runs().all(|run| with_constant_size!(
                size,
                run.changes(size).all(|(at, old, _)| {
                    // SAFETY: this is the address of one of the view's elements, which has `size` bytes.
                    unsafe { std::slice::from_raw_parts(at, size) == old }
                })
            )),
            RuntimeError,
            "an element of {self:?} was written both in a copy and, meanwhile, elsewhere, as by another thread: \
             nothing was copied back; pass a tensor that needs no copy"
        );
        for run in runs() {
            with_constant_size!(
                size,
                run.changes(size).for_each(|(at, _, new)| {
                    // SAFETY: this view may write its elements, so the shared `after` is not among them.
                    unsafe { at.copy_from_nonoverlapping(new.as_ptr(), size) };
                })
            );
        }
        Ok(())
    }
}
