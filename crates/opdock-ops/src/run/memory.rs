//! Checks that a call's tensors have memory, may be written if they will be, and lie apart.

use super::Run;
use crate::arguments::Arguments;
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
    let (values, footprints) = (arguments.values(), &decisions.footprints[..]);
    let raw =
        |footprint: &Footprint| values[footprint.at as usize].as_tensor().map(TensorRef::as_raw);
    footprints.iter().all(|footprint| {
        // A kept plan has the footprint of an output that this run may leave to be allocated.
        let Some(tensor) = raw(footprint) else { return true };
        let (at, start) = (footprint.at as usize, tensor.data.addr());
        let is_apart = |other: &Footprint| {
            let Some(theirs) = raw(other).filter(|_| other.at != footprint.at) else { return true };
            let distance = theirs.data.addr().wrapping_sub(start);
            distance >= footprint.bytes && distance.wrapping_neg() >= other.bytes
        };
        start != 0
            && start & usize::from(footprint.alignment_mask) | tensor.byte_offset as usize == 0
            && (!footprint.is_written
                || arguments.may_write(at)
                    && !is_read_only(&values[at])
                    && footprints.iter().all(is_apart))
    })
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
