//! Whether tensors share memory.

use super::axes::PerAxis;
use super::sums::{Budget, Term, Terms};
use crate::TensorRef;

/// Within this many bytes or elements, no sum below overflows. No real tensor reaches further.
const LIMIT: isize = 1 << 58;

impl TensorRef {
    /// Whether the two share a byte of some element.
    ///
    /// The answer is exact for slices of one buffer, however they interleave. It is `true` for
    /// strides so irregular that a few milliseconds cannot decide.
    pub fn overlaps(&self, other: &TensorRef) -> bool {
        self.overlap_test()(other)
    }

    /// [`TensorRef::overlaps`], for testing against several others.
    #[inline(always)]
    pub(crate) fn overlap_test(&self) -> impl Fn(&TensorRef) -> bool {
        let ours = self.span();
        #[inline(always)]
        move |other| {
            let theirs = other.span();
            let distance = self.distance_to(other);
            ours.start.max(theirs.start.saturating_add(distance))
                < ours.end.min(theirs.end.saturating_add(distance))
                && self.shares_a_byte(other)
        }
    }

    #[inline(always)]
    fn distance_to(&self, other: &TensorRef) -> isize {
        other.0.data.addr().wrapping_sub(self.0.data.addr()).cast_signed()
    }

    /// The rest of the test, for tensors whose spans meet.
    #[cold]
    #[inline(never)]
    fn shares_a_byte(&self, other: &TensorRef) -> bool {
        let (device, distance) = (self.device(), self.distance_to(other));
        if device.kind() != other.device().kind()
            || !device.is_cpu() && device != other.device()
            || !device.has_addresses() && distance != 0
        {
            return false;
        }
        let (ours, theirs) = (self.span(), other.span());
        let ends = [ours.start, ours.end, theirs.start, theirs.end];
        if !ends.iter().all(|end| (-LIMIT..LIMIT).contains(end)) {
            return true;
        }
        // They share a byte if steps up from our lowest byte and down from their highest can add up
        // to the distance between those two.
        let mut terms = Terms::default();
        self.add_byte_steps(&mut terms);
        other.add_byte_steps(&mut terms);
        Budget::new().may_add_up(&terms, (distance + theirs.end - 1 - ours.start) as i64)
    }

    /// Adds the steps that lead from either end of the span to each byte of each element.
    fn add_byte_steps(&self, terms: &mut Terms) {
        let bits = self.dtype().element_bits() as i64;
        // A stride that is not whole bytes counts as covering every byte that it passes over.
        let (mut low, mut high) = (0, bits);
        for axis in self.axes().filter(|axis| axis.len > 1 && axis.stride != 0) {
            let (step, count) = (axis.stride as i64 * bits, axis.len as i64 - 1);
            if step % 8 == 0 {
                terms.add(Term { step: step.abs() / 8, count });
            } else {
                (low, high) = (low + step.min(0) * count, high + step.max(0) * count);
            }
        }
        terms.add(Term { step: 1, count: ((high - 1) >> 3) - (low >> 3) });
    }

    /// Whether two indices name one element, as in a broadcast tensor. It is as exact as
    /// [`TensorRef::overlaps`].
    #[inline]
    pub fn overlaps_itself(&self) -> bool {
        !self.is_contiguous() && self.repeats_an_element()
    }

    fn repeats_an_element(&self) -> bool {
        let axes = self.sorted_steps();
        let (mut budget, mut reach) = (Budget::new(), 0_usize);
        // If two indices name one element, take the axis of longest stride on which they differ.
        // The shorter axes, stepping either way, must then cancel one or more of its steps.
        axes.iter().enumerate().any(|(at, &(step, count))| {
            let shorter_reach = reach;
            reach = reach.saturating_add(step.saturating_mul(count));
            let Some(target) = shorter_reach.checked_sub(step) else { return false };
            if step == 0 || reach >= LIMIT.cast_unsigned() {
                return true;
            }
            let mut terms = Terms::default();
            for &(step, count) in &axes[..at] {
                terms.add(Term { step: step as i64, count: 2 * count as i64 });
            }
            terms.add(Term { step: step as i64, count: count as i64 - 1 });
            budget.may_add_up(&terms, target as i64)
        })
    }

    /// The absolute stride and the number of steps of each axis longer than 1, smallest first.
    pub(super) fn sorted_steps(&self) -> PerAxis<(usize, usize)> {
        let axes = self.axes().filter(|axis| axis.len > 1);
        let mut steps: PerAxis<_> =
            axes.map(|axis| (axis.stride.unsigned_abs(), axis.len - 1)).collect();
        steps.sort_unstable();
        steps
    }
}

/// Finds a written tensor that shares memory with another, and gives their labels in that order.
/// Each tensor comes with its label, and with whether it is written.
pub fn find_overlap<'a>(
    tensors: impl Iterator<Item = (&'a TensorRef, usize, bool)>,
) -> Option<(usize, usize)> {
    let locate = |(tensor, label, is_written): (&'a TensorRef, usize, bool)| {
        let (data, span) = (tensor.0.data.addr(), tensor.span());
        let [start, end] = [span.start, span.end].map(|offset| data.saturating_add_signed(offset));
        (start..end, tensor, (!is_written, label))
    };
    let mut all: smallvec::SmallVec<[_; 12]> = tensors.map(locate).collect();
    // In order of address, each is compared only with those that start inside it.
    all.sort_unstable_by_key(|(addresses, ..)| addresses.start);
    all.iter().enumerate().find_map(|(at, (addresses, one, ours))| {
        let mut near = all[at + 1..].iter().take_while(|(theirs, ..)| theirs.start < addresses.end);
        let (.., theirs) =
            near.find(|(_, other, theirs)| !(ours.0 && theirs.0) && one.overlaps(other))?;
        Some((ours.min(theirs).1, ours.max(theirs).1))
    })
}
