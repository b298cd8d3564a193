//! The C functions for parallel loops, which run on opdock's threads, and for a thread's modes.

use super::boundary::{Out, c_functions, plain_functions};
use crate::cxx::{self, RangeBody};
use opdock_core::{Result, ensure, parallel};
use std::cell::Cell;
use std::ffi::c_void;

thread_local! {
    /// The part of a loop that this thread is running. Extensions keep a buffer for each.
    static PART: Cell<Option<u32>> = const { Cell::new(None) };
    static GRADIENTS: Cell<bool> = const { Cell::new(true) };
    static INFERENCE: Cell<bool> = const { Cell::new(false) };
}

/// As in PyTorch, there are no more parts than threads, and a loop within a loop is not divided.
///
/// # Safety
/// Several threads may call `body` at once with this context, on parts of the range.
unsafe fn parallel_for(
    begin: i64,
    end: i64,
    grain: i64,
    body: RangeBody,
    context: *mut c_void,
) -> Result<()> {
    ensure!(grain >= 0, ValueError, "the grain size is {grain}, but cannot be negative");
    let (count, context) = (end.abs_diff(begin), context.expose_provenance());
    // SAFETY: the caller lets any thread call `body` with `context` on a part of the range.
    let run = |begin, end| unsafe {
        cxx::try_range(body, begin, end, std::ptr::with_exposed_provenance_mut(context))
    };
    if begin >= end {
        return Ok(());
    } else if PART.get().is_some() {
        return run(begin, end);
    }
    let size = count
        .div_ceil(count.div_ceil(grain.max(1).cast_unsigned()).min(parallel::threads() as u64));
    parallel::for_each(0..count.div_ceil(size) as u32, |part| {
        let start = begin.wrapping_add_unsigned(u64::from(part) * size);
        PART.set(Some(part));
        let outcome = run(start, start.saturating_add_unsigned(size).min(end));
        PART.set(None);
        outcome
    })
}

/// The modes to go back to.
struct ModeGuard {
    gradients: bool,
    inference: bool,
}

c_functions! {
    fn torch_parallel_for(begin: i64, end: i64, grain: i64, body: RangeBody, context: *mut c_void) {
        parallel_for(begin, end, grain, body, context)
    }
    fn torch_get_thread_idx(out: Out<u32>) { out.set(PART.get().unwrap_or(0)) }
    fn torch_get_num_threads(out: Out<u32>) { out.set(parallel::threads() as u32) }

    fn torch_create_inference_mode_guard(is_on: bool, out: Out<Box<ModeGuard>>) {
        out.set(ModeGuard { gradients: GRADIENTS.replace(!is_on), inference: INFERENCE.replace(is_on) }.into())
    }
    fn torch_delete_inference_mode_guard(guard: Option<Box<ModeGuard>>) {
        if let Some(guard) = guard {
            GRADIENTS.set(guard.gradients);
            INFERENCE.set(guard.inference);
        }
        Ok(())
    }
}

extern "C" fn aoti_torch_grad_mode_is_enabled() -> bool {
    GRADIENTS.get()
}

extern "C" fn aoti_torch_grad_mode_set_enabled(is_on: bool) {
    GRADIENTS.set(is_on);
}

extern "C" fn torch_is_inference_mode_enabled() -> bool {
    INFERENCE.get()
}

plain_functions!(
    aoti_torch_grad_mode_is_enabled,
    aoti_torch_grad_mode_set_enabled,
    torch_is_inference_mode_enabled
);
