//! Lets a writer wait for the readers that were already under way. Readers never wait for it.

use super::sync::{AtomicU64, fence, yield_now};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

const SEATS: usize = if cfg!(all(loom, test)) { 2 } else { 64 };

/// A counter that is odd while a reader sits there. Each has a cache line to itself.
#[derive(Default)]
#[repr(align(64))]
struct Seat(AtomicU64);

pub(super) struct Readers([Seat; SEATS]);

pub(super) struct Reading<'a>(&'a AtomicU64, u64);

impl Readers {
    pub(super) fn new() -> Self {
        Self(std::array::from_fn(|_| Seat::default()))
    }

    /// Starts a read. Until the result is dropped, nothing that `SeqCst` loads can reach is freed.
    #[inline]
    pub(super) fn enter(&self) -> Reading<'_> {
        // Threads have different stacks, so an address spreads them without a thread-local.
        let here = 0_u8;
        let spread = ((&raw const here).addr() >> 16).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58;
        let mut at = if cfg!(all(loom, test)) { 0 } else { spread };
        loop {
            let seat = &self.0[at % SEATS].0;
            let vacant = seat.load(Relaxed) & !1;
            if seat.compare_exchange(vacant, vacant + 1, SeqCst, Relaxed).is_ok() {
                // loom models `SeqCst` only in fences.
                #[cfg(all(loom, test))]
                fence(SeqCst);
                return Reading(seat, vacant + 2);
            }
            at += 1;
        }
    }

    /// Returns once every reader that may have missed the caller's earlier stores has left.
    pub(super) fn wait(&self) {
        fence(SeqCst);
        for Seat(seat) in &self.0 {
            let seen = seat.load(Acquire);
            while seen & 1 == 1 && seat.load(Acquire) == seen {
                yield_now();
            }
        }
    }

    /// For the child of a `fork`, where the readers' threads no longer exist.
    pub(super) fn forget(&self) {
        self.0.iter().for_each(|Seat(seat)| seat.store(0, Relaxed));
    }
}

impl Drop for Reading<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(self.1, Release);
    }
}
