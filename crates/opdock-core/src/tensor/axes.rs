//! Walking over a tensor's elements in row-major order.

use crate::TensorRef;
use smallvec::SmallVec;

/// One item for each axis. Ordinary ranks need no allocation.
pub(super) type PerAxis<T> = SmallVec<[T; 8]>;

#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub(super) len: usize,
    pub(super) stride: isize,
}

impl Axis {
    /// The distance from the first position to the last.
    #[inline]
    pub(super) fn reach(self) -> isize {
        self.stride.wrapping_mul(self.len.cast_signed() - 1)
    }
}

impl TensorRef {
    /// The axes, from the last to the first.
    #[inline]
    pub(super) fn axes(&self) -> impl Iterator<Item = Axis> + Send {
        let (given, mut packed) = (self.given_strides(), 1_isize);
        self.shape().iter().enumerate().rev().map(move |(at, &len)| {
            let stride = given.map_or(packed, |given| given[at]);
            packed = packed.wrapping_mul(len.max(1).cast_signed());
            Axis { len, stride }
        })
    }

    /// Each element's distance from the first, in row-major order.
    pub(super) fn offsets(&self) -> impl ExactSizeIterator<Item = isize> + Send {
        offsets(self.axes())
    }
}

/// The fewest axes that visit the same positions in the same order, innermost first like `axes`.
#[inline]
pub(super) fn merged(axes: impl Iterator<Item = Axis>) -> PerAxis<Axis> {
    let mut merged = PerAxis::<Axis>::new();
    for axis in axes.filter(|axis| axis.len != 1) {
        match merged.last_mut() {
            Some(inner) if inner.stride.checked_mul(inner.len as isize) == Some(axis.stride) => {
                inner.len *= axis.len;
            }
            _ => merged.push(axis),
        }
    }
    merged
}

/// Each position's distance from the first, in row-major order. `axes` come innermost first.
#[inline]
pub(super) fn offsets(
    axes: impl Iterator<Item = Axis>,
) -> impl ExactSizeIterator<Item = isize> + Send {
    let axes = merged(axes);
    let count = axes.iter().map(|axis| axis.len).product();
    let (mut index, mut offset) = (PerAxis::from_elem(0, axes.len()), 0_isize);
    (0..count).map(move |_: usize| {
        let current = offset;
        // Nothing limits the strides of a tensor that has rows but no elements, so this wraps.
        for (axis, at) in axes.iter().zip(&mut index) {
            *at += 1;
            if *at < axis.len {
                offset = offset.wrapping_add(axis.stride);
                break;
            }
            (*at, offset) = (0, offset.wrapping_sub(axis.reach()));
        }
        current
    })
}

/// Item number `position` of [`offsets`], if there are that many.
#[inline]
pub(super) fn offset_at(axes: impl Iterator<Item = Axis>, mut position: usize) -> Option<isize> {
    let mut offset = 0_isize;
    for Axis { len, stride } in axes {
        let (outer, at) = if position < len {
            (0, position)
        } else {
            (position.checked_div(len)?, position % len)
        };
        (position, offset) = (outer, offset.wrapping_add(stride.wrapping_mul(at.cast_signed())));
    }
    (position == 0).then_some(offset)
}
