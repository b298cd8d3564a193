//! Holds the storage of a call's tensors. candle's locks deadlock if a thread takes one twice, so
//! each is taken once, however many tensors are views of it, and in the order of their addresses.

use crate::storage::Elements;
use candle_core::{CpuStorage, InplaceOp1, Layout, Storage, Tensor};
use opdock::ops::Op;
use opdock::{Error, Result, error, fail};
use smallvec::SmallVec;
use std::cell::RefCell;

struct Wanted<'a> {
    address: usize,
    tensor: &'a Tensor,
    is_written: bool,
    /// Its position among the call's tensors.
    at: usize,
}

/// Runs `body` with the storage of each tensor, which it may write where the tensor's flag says so.
#[inline]
pub(crate) fn with_locks<'a>(
    op: &Op,
    tensors: impl Iterator<Item = (&'a Tensor, bool)>,
    body: &mut dyn FnMut(&[Option<Elements>]) -> Result<()>,
) -> Result<()> {
    let wanted = tensors.enumerate().map(|(at, (tensor, is_written))| {
        let address = std::ptr::from_ref::<Storage>(&tensor.storage_and_layout().0).addr();
        Wanted { address, tensor, is_written, at }
    });
    let mut wanted: SmallVec<[Wanted<'_>; 6]> = wanted.collect();
    wanted.sort_unstable_by_key(|it| (it.address, !it.is_written));
    let mut held: SmallVec<[_; 6]> = SmallVec::from_elem(None, wanted.len());
    lock(op, &wanted, &mut held, body)
}

/// candle lends storage for writing only to a callback, so this goes one level deeper for each.
fn lock(
    op: &Op,
    mut wanted: &[Wanted<'_>],
    held: &mut [Option<Elements>],
    body: &mut dyn FnMut(&[Option<Elements>]) -> Result<()>,
) -> Result<()> {
    let mut guards = SmallVec::<[_; 6]>::new();
    while let Some(first) = wanted.first() {
        let (views, rest) =
            wanted.split_at(wanted.partition_point(|it| it.address == first.address));
        if !first.tensor.device().is_cpu() {
            fail!(
                ValueError,
                "{}: a tensor is on {:?}, but ops run only on candle's CPU",
                op.name(),
                first.tensor.device().location()
            );
        } else if first.is_written {
            let mut outcome = Ok(());
            let locked =
                first.tensor.inplace_op1(&Writing(RefCell::new(|storage: &mut CpuStorage| {
                    outcome = Elements::of_mut(storage).and_then(|elements| {
                        views.iter().for_each(|view| held[view.at] = Some(elements));
                        lock(op, rest, held, body)
                    });
                })));
            return locked
                .map_err(|error| -> Error {
                    error!(
                        ValueError,
                        "{}: candle will not have a `mut` input written: {error}",
                        op.name()
                    )
                })
                .and(outcome);
        }
        let guard = first.tensor.storage_and_layout().0;
        if let Storage::Cpu(storage) = &*guard {
            let elements = Elements::of(storage)?;
            views.iter().for_each(|view| held[view.at] = Some(elements));
        }
        guards.push(guard);
        wanted = rest;
    }
    body(held)
}

struct Writing<F>(RefCell<F>);

impl<F: FnMut(&mut CpuStorage)> InplaceOp1 for Writing<F> {
    fn name(&self) -> &'static str {
        "opdock"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> candle_core::Result<()> {
        self.0.borrow_mut()(storage);
        Ok(())
    }
}
