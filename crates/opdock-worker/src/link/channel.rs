//! Messages through shared memory. The two sides take turns, each in a mailbox of its own.
//!
//! The other side may have written anything here, so nothing that is read is trusted.

use super::mapping::Mapping;
use super::socket::Socket;
use opdock_core::Result;
use rustix::time::{ClockId, clock_gettime};
use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// A longer message goes in pieces.
const PIECE: usize = 60 << 10;
/// In a piece's length: another follows, once this one has been answered.
const MORE: u32 = 1 << 31;
/// The nanoseconds for which a side polls before it sleeps. Waking a core can take 50,000.
const POLL_TIME: u64 = 250_000;
/// The first nanoseconds of polling, in which a side spins without yielding its core.
const SPIN_TIME: u64 = 2_000;
/// Yielding to a busy thread loses the core for milliseconds, while a sleeper would preempt it. So
/// after a yield delays a message this long, yields pause for `PAUSE_FACTOR` times the delay.
const LATE: u64 = 500_000;
const PAUSE_FACTOR: u64 = 30;

#[inline]
fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[repr(C, align(64))]
struct Mailbox {
    /// How many pieces have been put here. A short piece shares this cache line.
    count: AtomicU32,
    len: AtomicU32,
    posted_at: AtomicU64,
    body: UnsafeCell<[u8; PIECE]>,
}

/// Whether a side is asleep, and its core. These seldom change, so the other side has them cached.
#[repr(C, align(64))]
struct Presence {
    is_asleep: AtomicU32,
    core: AtomicU32,
}

/// What a worker leaves for the host to read after its death.
#[repr(C, align(64))]
pub(crate) struct Trail {
    /// How many requests it has begun to work on.
    pub(crate) taken: AtomicU32,
    /// One of the constants below, or zero.
    pub(crate) cause: AtomicU32,
    /// For an overrun, the position of the argument.
    pub(crate) argument: AtomicU32,
    doing_len: AtomicU32,
    doing: [AtomicU8; 240],
}

impl Trail {
    pub(crate) const STACK_OVERFLOW: u32 = 1;
    pub(crate) const CLOSED_DESCRIPTORS: u32 = 2;
    pub(crate) const OVERRUN: u32 = 3;

    /// Records what the worker is doing, for the end of the error message if it dies.
    #[inline]
    pub(crate) fn set_doing(&self, text: &str) {
        self.doing.iter().zip(text.bytes()).for_each(|(place, byte)| place.store(byte, Relaxed));
        self.doing_len.store(text.len() as u32, Relaxed);
    }

    pub(crate) fn doing(&self) -> String {
        let bytes = self.doing.iter().take(self.doing_len.load(Relaxed) as usize);
        let bytes: Vec<u8> = bytes.map(|byte| byte.load(Relaxed)).collect();
        String::from_utf8_lossy(&bytes).replace(char::is_control, "?")
    }
}

#[repr(C)]
struct Shared {
    trail: Trail,
    presences: [Presence; 2],
    mailboxes: [Mailbox; 2],
}

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Host,
    Worker,
}

pub(crate) struct Channel {
    memory: Mapping,
    pub(crate) socket: Socket,
    ours: usize,
    sent: u32,
    received: u32,
    posted_at: u64,
    yields_from: u64,
}

/// Sleeps until the socket is readable, or fails.
pub(crate) type Sleep<'a, E> = dyn FnMut(&Channel) -> Result<(), E> + 'a;

impl Channel {
    pub(crate) const BYTES: usize = size_of::<Shared>();

    pub(crate) fn new(memory: Mapping, socket: Socket, side: Side) -> Self {
        assert!(memory.len() >= Self::BYTES);
        Self {
            memory,
            socket,
            ours: side as usize,
            sent: 0,
            received: 0,
            posted_at: now(),
            yields_from: 0,
        }
    }

    #[inline]
    fn shared(&self) -> &Shared {
        // SAFETY: the memory is large enough and aligned to a page, and any bytes are a `Shared`.
        unsafe { &*self.memory.start().cast() }
    }

    #[inline]
    pub(crate) fn trail(&self) -> &Trail {
        &self.shared().trail
    }

    #[inline]
    pub(crate) fn has_arrived(&self) -> bool {
        self.shared().mailboxes[1 - self.ours].count.load(Acquire) == self.received.wrapping_add(1)
    }

    /// Publishes the core that this thread is on, and returns it.
    #[inline]
    fn show_core(&self) -> u32 {
        let (core, shown) = (rustix::thread::sched_getcpu() as u32, &self.presence(self.ours).core);
        if shown.load(Relaxed) != core {
            shown.store(core, Relaxed);
        }
        core
    }

    #[inline]
    fn presence(&self, side: usize) -> &Presence {
        &self.shared().presences[side]
    }

    #[inline]
    fn post(&mut self, piece: &[u8], flags: u32) {
        (self.sent, self.posted_at) = (self.sent.wrapping_add(1), now());
        let mailbox = &self.shared().mailboxes[self.ours];
        // SAFETY: a piece fits, and the other side reads it only once the count has changed.
        unsafe { mailbox.body.get().cast::<u8>().copy_from(piece.as_ptr(), piece.len()) };
        mailbox.len.store(piece.len() as u32 | flags, Relaxed);
        mailbox.posted_at.store(self.posted_at, Relaxed);
        mailbox.count.store(self.sent, SeqCst);
        if self.presence(1 - self.ours).is_asleep.load(SeqCst) != 0 {
            // This fails only if that side's socket is full of wake-ups already, or is closed.
            _ = self.socket.send(0, &[]);
        }
    }

    /// Says whether a piece came while it polled.
    #[inline]
    fn poll(&mut self) -> bool {
        loop {
            // On one core, the other side cannot answer while this one spins.
            let is_apart = self.show_core() != self.presence(1 - self.ours).core.load(Relaxed);
            for _ in 0..if is_apart { 16 } else { 1 } {
                if self.has_arrived() {
                    return true;
                }
                std::hint::spin_loop();
            }
            let time = now();
            let waited = time - self.posted_at;
            if is_apart && waited < SPIN_TIME {
                continue;
            } else if waited > POLL_TIME || time < self.yields_from {
                return false;
            }
            std::thread::yield_now();
            if self.has_arrived() {
                let (back, theirs) = (now(), &self.shared().mailboxes[1 - self.ours]);
                let late = back.saturating_sub(theirs.posted_at.load(Relaxed).max(time));
                if late > LATE {
                    self.yields_from = back + PAUSE_FACTOR * late.min(20 * LATE);
                }
                return true;
            }
        }
    }

    #[inline]
    fn wait<E>(&mut self, sleep: &mut Sleep<'_, E>) -> Result<(), E> {
        if !self.poll() {
            let is_asleep = &self.presence(self.ours).is_asleep;
            is_asleep.store(1, SeqCst);
            std::sync::atomic::fence(SeqCst);
            while !self.has_arrived() {
                sleep(self)?;
            }
            is_asleep.store(0, Relaxed);
            self.show_core();
        }
        self.received = self.received.wrapping_add(1);
        Ok(())
    }

    #[inline]
    pub(crate) fn send<E>(&mut self, mut bytes: &[u8], sleep: &mut Sleep<'_, E>) -> Result<(), E> {
        while let Some((piece, rest @ [_, ..])) = bytes.split_at_checked(PIECE) {
            self.post(piece, MORE);
            self.wait(sleep)?;
            bytes = rest;
        }
        self.post(bytes, 0);
        Ok(())
    }

    /// Puts a private copy of the next message in `bytes`.
    #[inline]
    pub(crate) fn receive<E: From<opdock_core::Error>>(
        &mut self,
        bytes: &mut Vec<u8>,
        sleep: &mut Sleep<'_, E>,
    ) -> Result<(), E> {
        bytes.clear();
        bytes.shrink_to(PIECE);
        loop {
            self.wait(sleep)?;
            let mailbox = &self.shared().mailboxes[1 - self.ours];
            let word = mailbox.len.load(Relaxed);
            let len = PIECE.min((word & !MORE) as usize);
            bytes.try_reserve(len).map_err(opdock_core::Error::from)?;
            // SAFETY: these bytes are within the body. They are only copied, and any will do.
            bytes.extend(unsafe {
                std::slice::from_raw_parts(mailbox.body.get().cast::<u8>(), len)
            });
            if word & MORE == 0 {
                return Ok(());
            }
            self.post(&[], 0);
        }
    }
}
