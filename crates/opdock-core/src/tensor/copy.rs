//! Copying between any two layouts.

use super::axes::PerAxis;
use crate::TensorRef;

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

/// An axis of both tensors, with the bytes in a step of each.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    to: isize,
    from: isize,
}

impl Axis {
    const SINGLE: Self = Self { len: 1, to: 0, from: 0 };

    /// Whether `outer` goes on where this axis ends, in both tensors.
    fn is_continued_by(self, outer: Self) -> bool {
        let len = self.len.cast_signed();
        (self.to * len, self.from * len) == (outer.to, outer.from)
    }

    /// Its first position and its length, in pieces of at most `len`.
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
    unsafe fn copy_tile(self, size: usize, inner: Axis, outer: Axis) {
        with_constant_size!(size, {
            for row in (0..outer.len).map(|at| self.along(outer, at)) {
                for Self { to, from } in (0..inner.len).map(|at| row.along(inner, at)) {
                    // SAFETY: this is a position of the two axes.
                    unsafe { to.copy_from_nonoverlapping(from, size) };
                }
            }
        });
    }
}

/// The side of a tile. The cache holds the lines that one touches in both tensors.
const TILE: usize = 32;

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

    // An element's bytes are an axis too, which grows into the run that both tensors have packed.
    let (mut run, mut axes) =
        (Axis { len: size.cast_unsigned(), to: 1, from: 1 }, PerAxis::<Axis>::new());
    for axis in given {
        match axes.last_mut().unwrap_or(&mut run) {
            inner if inner.is_continued_by(axis) => inner.len *= axis.len,
            _ => axes.push(axis),
        }
    }

    // A plane has the axis on which the target is densest, and the other on which the source is.
    let written: Axis = axes.first().copied().unwrap_or(Axis::SINGLE);
    let densest = (1..axes.len()).min_by_key(|&at| axes[at].from.unsigned_abs());
    let read = densest.map_or(Axis::SINGLE, |at| axes.remove(at));
    let is_transposed = read.len > 1 && read.from.unsigned_abs() < written.from.unsigned_abs();
    let side = if is_transposed { TILE } else { usize::MAX };

    let start = Cursor { to: target.data_ptr().cast(), from: source.data_ptr().cast() };
    start.walk(axes.get(1..).unwrap_or_default(), &|plane| {
        for (row, rows) in read.pieces(side) {
            for (column, columns) in written.pieces(side) {
                let tile = plane.along(read, row).along(written, column);
                // SAFETY: the tile lies within both tensors, and has a run at each position.
                unsafe { tile.copy_tile(run.len, columns, rows) };
            }
        }
    });
}
