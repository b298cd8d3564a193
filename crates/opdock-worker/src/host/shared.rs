//! Tensors in memory that workers can read, and so need no copy.

use super::pool;
use crate::link::mapping::Mapping;
use arc_swap::ArcSwap;
use opdock_core::{Device, Result, Tensor, TensorRef, ensure};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::{Arc, LazyLock, Weak};

pub(super) struct Segment {
    pub(super) id: u64,
    pub(super) memory: Mapping,
    /// Through this, the memory can only be read.
    pub(super) file: OwnedFd,
}

/// In order of address. Readers take no lock, which the child of a `fork` could find taken.
type Segments = Vec<(Range<usize>, Weak<Segment>)>;
static SEGMENTS: LazyLock<ArcSwap<Segments>> = LazyLock::new(ArcSwap::default);

impl Segment {
    fn new(bytes: usize) -> Result<Arc<Self>> {
        let (memory, file) = Mapping::create(bytes, false)?;
        let addresses = memory.start().addr()..memory.start().addr() + memory.len();
        let segment = Arc::new(Self { id: super::new_id(), memory, file });
        SEGMENTS.rcu(|all| {
            let mut all = Segments::clone(all);
            let at = all.partition_point(|(other, _)| other.start < addresses.start);
            all.insert(at, (addresses.clone(), Arc::downgrade(&segment)));
            all
        });
        Ok(segment)
    }

    /// The segment that holds all of a tensor.
    #[inline]
    pub(super) fn holding(tensor: &TensorRef) -> Option<Arc<Self>> {
        let (all, first) = (SEGMENTS.load(), tensor.data_ptr().addr());
        let (addresses, segment) = all.get(all.partition_point(|(it, _)| it.end <= first))?;
        let (span, data) = (tensor.span(), tensor.as_raw().data.addr());
        let [start, end] = [span.start, span.end].map(|at| data.wrapping_add_signed(at));
        (addresses.start <= start.min(first) && end <= addresses.end).then(|| segment.upgrade())?
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        let is_other =
            |(addresses, _): &&(Range<usize>, _)| addresses.start != self.memory.start().addr();
        SEGMENTS.rcu(|all| all.iter().filter(is_other).cloned().collect::<Segments>());
        pool::tidy_all();
    }
}

/// A packed copy of a CPU tensor in shared memory. An isolated op that only reads it, or any view
/// of it, gets it without another copy. Workers cannot write to that memory.
///
/// It holds one descriptor. A forked child shares the memory, and so sees each later write to it.
/// Fails with a `ValueError` if the tensor is not on the CPU, and with a `MemoryError` or an
/// `OSError` if the memory or the descriptor cannot be had.
pub fn share(tensor: &TensorRef) -> Result<Tensor> {
    share_all([tensor]).map(|mut shared| shared.remove(0))
}

/// Like [`share`], for many tensors, such as a model's weights. They hold one descriptor, and their
/// memory is freed when the last of them is dropped. Fails as [`share`] does.
pub fn share_all<'a>(tensors: impl IntoIterator<Item = &'a TensorRef>) -> Result<Vec<Tensor>> {
    let (mut placed, mut end) = (Vec::new(), 0_usize);
    for tensor in tensors {
        ensure!(
            tensor.device().is_cpu(),
            ValueError,
            "cannot share {tensor:?}: it is not on the CPU"
        );
        tensor.check_memory()?;
        placed.push((tensor, end));
        end = end.saturating_add(tensor.byte_len().next_multiple_of(64));
    }
    let segment = Segment::new(end)?;
    let copy = |(tensor, offset): (&TensorRef, usize)| {
        let (data, dtype) = (segment.memory.start().wrapping_add(offset).cast(), tensor.dtype());
        // SAFETY: each copy has zeroed bytes of its own in the segment, which it keeps alive.
        unsafe {
            let copy = Tensor::from_raw_parts(
                data,
                tensor.shape(),
                None,
                dtype,
                Device::CPU,
                segment.clone(),
            )?;
            copy.copy_bits_from(tensor).map(|()| copy)
        }
    };
    placed.into_iter().map(copy).collect()
}
