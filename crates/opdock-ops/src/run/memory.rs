//! Checks that a call's tensors have memory, may be written if they will be, and lie apart.

use super::Run;
use crate::arguments::{Arguments, INLINE};
use crate::plan::{Decisions, Footprint};
use crate::rules::TensorRule;
use crate::schema::Arity;
use opdock_core::internal::find_overlap;
use opdock_core::{Context, Result, Tensor, TensorRef, Value, fail};

#[inline(always)]
fn is_read_only(value: &Value) -> bool {
    value.downcast_ref().is_some_and(Tensor::is_read_only)
}

/// Whether the addresses of packed tensors show that `check_memory` would find nothing, and that
/// none needs a stand-in.
#[inline(always)]
pub(super) fn is_plainly_fine(decisions: &Decisions, arguments: &Arguments<'_>) -> bool {
    let Some(footprints) = decisions.footprints.get() else { return false };
    let (values, mut starts) = (arguments.values(), [0; INLINE]);
    let mut written = 0_u32;
    for (index, footprint) in footprints.iter().enumerate() {
        let (at, value) = (footprint.at as usize, &values[footprint.at as usize]);
        // A kept plan has the footprint of an output that this run may leave to be allocated.
        if let Some(tensor) = value.as_tensor().map(TensorRef::as_raw) {
            let start = tensor.data.addr();
            let misfit =
                start & usize::from(footprint.alignment_mask) | tensor.byte_offset as usize;
            if start == 0 || misfit != 0 {
                return false;
            } else if footprint.is_written {
                if !arguments.may_write(at) || is_read_only(value) {
                    return false;
                }
                written |= 1 << index;
            }
            starts[index] = start;
        }
    }
    while written != 0 {
        let ours = written.trailing_zeros() as usize;
        let (start, bytes) = (starts[ours], footprints[ours].bytes);
        let overlaps = |(theirs, other): &(&usize, &Footprint)| {
            let distance = theirs.wrapping_sub(start);
            distance < bytes || distance.wrapping_neg() < other.bytes
        };
        // Each tensor overlaps itself, so two matches are a clash. An output that is left out has
        // the address zero, and at worst costs a full check.
        if starts.iter().zip(footprints).filter(overlaps).count() > 1 {
            return false;
        }
        written &= written - 1;
    }
    true
}

/// Why a kernel may not write the tensor in `value`.
pub(super) fn why_not_writable(
    value: &Value,
    tensor: &TensorRef,
    is_allowed: bool,
) -> Option<&'static str> {
    if is_read_only(value) {
        Some("it is read-only")
    } else if !is_allowed {
        Some("it was not passed as `&mut`")
    } else if tensor.overlaps_itself() {
        Some("its elements overlap each other")
    } else {
        None
    }
}

impl Run<'_> {
    #[inline(never)]
    pub(super) fn check_memory(&self, arguments: &Arguments<'_>) -> Result<()> {
        let all = self.op.rules().tensors.iter().flat_map(|rule| {
            arguments.values()[rule.at].tensors().map(move |(value, tensor)| (rule, value, tensor))
        });
        for (TensorRule { at, declared, .. }, value, tensor) in all.clone() {
            let name = || self.op.quoted_name(*at);
            tensor.check_memory().context(name)?;
            // The call to the kernel checks the single tensors that it only reads.
            let is_input = *at < self.op.schema().inputs().len();
            if is_input && (declared.written || declared.arity == Arity::Variadic) {
                tensor.check_bools().context(name)?;
            }
            if declared.written
                && let Some(reason) = why_not_writable(value, tensor, arguments.may_write(*at))
            {
                fail!(ValueError, "{} is written, but {reason}", name());
            }
        }
        let overlap =
            find_overlap(all.map(|(rule, _, tensor)| (tensor, rule.at, rule.declared.written)));
        match overlap.map(|(written, other)| [written, other].map(|at| self.op.quoted_name(at))) {
            Some([written, other]) if written == other => {
                fail!(ValueError, "{written} is written, but two of its tensors overlap")
            }
            Some([written, other]) => {
                fail!(ValueError, "{written} is written, but it overlaps {other}")
            }
            None => Ok(()),
        }
    }
}
