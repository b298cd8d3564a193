//! Copying between any two layouts.

use super::axes::PerAxis;
use crate::TensorRef;
use std::mem::MaybeUninit;

/// The bytes that are copied together, about half of a first-level cache.
const TILE: usize = 16 << 10;
const CACHE_LINE: usize = 64;
/// An axis shorter than this makes a poor inner loop, and its cache lines all stay cached.
const SHORT: usize = 8;

/// Evaluates `$body` with `$size` as a constant if it is a usual one, so that moving or comparing
/// that many bytes is an instruction and not a call.
macro_rules! with_constant_size {
    ($size:ident, $body:expr) => {
        with_constant_size!($size, $body, 1 2 4 8 16)
    };
    ($size:ident, $body:expr, $($usual:literal)*) => {
        match $size {
            $($usual => {
                let $size: usize = $usual;
                $body
            })*
            _ => $body,
        }
    };
}
pub(super) use with_constant_size;

/// An axis of both tensors, with its stride in bytes in the target and in the source.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    to: isize,
    from: isize,
}

impl Axis {
    const SINGLE: Self = Self { len: 1, to: 0, from: 0 };

    /// Whether `outer` continues where this axis ends in both tensors, so that the two can merge.
    fn is_continued_by(self, outer: Self) -> bool {
        let len = self.len.cast_signed();
        (self.to * len, self.from * len) == (outer.to, outer.from)
    }

    /// The axis in pieces of at most `len`, each with its first position.
    fn pieces(self, len: usize) -> impl Iterator<Item = (usize, Self)> {
        (0..self.len).step_by(len).map(move |at| (at, Self { len: len.min(self.len - at), ..self }))
    }
}

/// The same position in both tensors.
#[derive(Clone, Copy)]
struct Cursor {
    to: *mut u8,
    from: *const u8,
}

impl Cursor {
    #[inline(always)]
    fn along(self, axis: Axis, steps: usize) -> Self {
        Self {
            to: self.to.wrapping_offset(axis.to * steps.cast_signed()),
            from: self.from.wrapping_offset(axis.from * steps.cast_signed()),
        }
    }

    /// Calls `visit` at each position of `axes`, the first of which varies fastest.
    fn walk(self, axes: &[Axis], visit: &impl Fn(Self)) {
        match axes.split_last() {
            None => visit(self),
            Some((&axis, inner)) => {
                (0..axis.len).for_each(|at| self.along(axis, at).walk(inner, visit));
            }
        }
    }

    /// # Safety
    /// At each position of the two axes, `size` bytes may be copied.
    unsafe fn copy_plane(self, size: usize, inner: Axis, outer: Axis) {
        with_constant_size!(size, {
            for row in (0..outer.len).map(|at| self.along(outer, at)) {
                for Self { to, from } in (0..inner.len).map(|at| row.along(inner, at)) {
                    // SAFETY: the caller allows copying `size` bytes at each position of the axes.
                    unsafe { to.copy_from_nonoverlapping(from, size) };
                }
            }
        });
    }

    /// Like `copy_plane`, for a tile of at most [`TILE`] bytes in which the source is packed along
    /// `outer`. Cache lines that are a power of two apart evict each other, so the tile goes
    /// through a buffer, and all of each line is used at once.
    ///
    /// # Safety
    /// At each position of the two axes, `size` bytes may be copied.
    unsafe fn copy_staged(self, size: usize, inner: Axis, outer: Axis) {
        let mut buffer = [MaybeUninit::<u8>::uninit(); TILE];
        let (staged, line) = (buffer.as_mut_ptr().cast::<u8>(), outer.len * size);
        debug_assert!(inner.len * line <= TILE && outer.from == size.cast_signed());
        let step = line.cast_signed();
        // SAFETY: the tile fits the buffer, and the first copy writes what the second reads.
        unsafe {
            Self { to: staged, ..self }.copy_plane(line, Axis { to: step, ..inner }, Axis::SINGLE);
            Self { from: staged, ..self }.copy_plane(size, Axis { from: step, ..inner }, outer);
        }
    }
}

enum Order {
    Rows,
    Columns,
    Staged,
}

/// How a plane is cut into tiles. Its rows run along the target's axis of smallest stride.
struct Tiling {
    width: usize,
    height: usize,
    order: Order,
}

impl Tiling {
    fn choose(size: usize, written: Axis, read: Axis) -> Self {
        let (area, pitch) = (TILE / size, written.from.unsigned_abs());
        let is_transposed = read.len > 1 && read.from.unsigned_abs() < pitch;
        // Cache lines this far apart compete for a few of the cache's sets.
        let is_crowded = pitch.is_multiple_of(4 * CACHE_LINE);
        let can_stage = read.from == size.cast_signed() && read.len >= SHORT;
        if size >= CACHE_LINE {
            Self { width: written.len, height: read.len, order: Order::Rows }
        } else if written.len < SHORT.min(read.len) {
            Self { width: written.len, height: area / written.len, order: Order::Columns }
        } else if !is_transposed {
            Self { width: written.len, height: read.len, order: Order::Rows }
        } else if can_stage && (is_crowded || size <= 4) {
            let width = area.isqrt().max(area / read.len).min(written.len);
            Self { width, height: area / width, order: Order::Staged }
        } else {
            // The next row reads the same cache lines again, so one row's lines must fit.
            Self { width: if is_crowded { 32 } else { 1024 }, height: read.len, order: Order::Rows }
        }
    }
}

/// Copies each element of `source` to the same index of `target`.
///
/// # Safety
/// Both are in main memory and not empty, with one shape and one dtype of whole bytes. The elements
/// of `target` may be written, and are not those of `source`.
pub(super) unsafe fn copy_strided(target: &TensorRef, source: &TensorRef) {
    let size = target.dtype().size().cast_signed();
    let both = target.axes().zip(source.axes()).filter(|(axis, _)| axis.len > 1);
    let mut given: PerAxis<Axis> = both
        .map(|(to, from)| Axis { len: to.len, to: to.stride * size, from: from.stride * size })
        .collect();
    given.sort_unstable_by_key(|axis| axis.to.unsigned_abs());

    // An element's bytes count as an axis, which merges with those that both tensors have packed.
    let (mut run, mut axes) =
        (Axis { len: size.cast_unsigned(), to: 1, from: 1 }, PerAxis::<Axis>::new());
    for axis in given {
        match axes.last_mut().unwrap_or(&mut run) {
            inner if inner.is_continued_by(axis) => inner.len *= axis.len,
            _ => axes.push(axis),
        }
    }

    // A plane is the target's axis of smallest stride, and of the others, the source's.
    let written: Axis = axes.first().copied().unwrap_or(Axis::SINGLE);
    let densest = (1..axes.len()).min_by_key(|&at| axes[at].from.unsigned_abs());
    let read = densest.map_or(Axis::SINGLE, |at| axes.remove(at));

    let (size, tiling) = (run.len, Tiling::choose(run.len, written, read));

    let start = Cursor { to: target.data_ptr().cast(), from: source.data_ptr().cast() };
    start.walk(axes.get(1..).unwrap_or_default(), &|plane| {
        for (row, rows) in read.pieces(tiling.height) {
            for (column, columns) in written.pieces(tiling.width) {
                let tile = plane.along(read, row).along(written, column);
                // SAFETY: the tile lies within both tensors, and has a run at each position. One
                // that is staged fits the buffer, and its source is packed along `rows`.
                unsafe {
                    match tiling.order {
                        Order::Rows => tile.copy_plane(size, columns, rows),
                        Order::Columns => tile.copy_plane(size, rows, columns),
                        Order::Staged => tile.copy_staged(size, columns, rows),
                    }
                }
            }
        }
    });
}
