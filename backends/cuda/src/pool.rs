//! Decides when a block of device memory may be used again. It makes no call to the driver.
//!
//! A kernel gets bare addresses, so nobody knows which streams have used a block. The pool knows
//! which could have:
//!
//! | The block | May serve |
//! | --- | --- |
//! | Was made on a stream that no other can have waited for since | That stream, at once |
//! | May have been used by our other streams | Any stream, once those have passed its freeing |
//! | May have been used by another library's stream | Any, after a wait for the whole device |
//! | May be used by a graph | None, while the graph lasts |

use crate::driver::CU_STREAM_PER_THREAD;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// Counts the pool's events, to tell which of two came first.
pub(crate) type Time = u64;

const LEGACY: usize = 0;

/// A stream, as the one for which a block is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Queue {
    /// One of ours by its handle, or the legacy stream.
    Own(usize),
    /// Another library's. Its handle may be given to a later stream, but not its id.
    Foreign { handle: usize, id: u64 },
    /// One of ours, since it began a capture at that time.
    Capturing { handle: usize, since: Time },
}

struct Block {
    start: u64,
    bytes: usize,
    born: Time,
    freed: Time,
    /// While it is in use, the stream that it was made on. Afterwards, one that alone has used it.
    queue: Option<Queue>,
    /// Whether streams that we cannot wait for may have used it.
    is_exposed: bool,
}

/// One of our streams, with work that the legacy stream does not yet wait for.
struct Open {
    stream: usize,
    scopes: usize,
    /// When another stream could last have been made to wait for it.
    published: Time,
}

/// The time of a capture. Its graph may use any block that was in use then.
struct Capture {
    stream: usize,
    began: Time,
    ended: Option<Time>,
}

#[derive(Default)]
pub(crate) struct Pool {
    now: Time,
    /// All work that was queued before this time, on the streams that we know, has finished.
    settled: Time,
    in_use: BTreeMap<u64, Block>,
    /// By size.
    idle: BTreeMap<usize, Vec<Block>>,
    /// Freed, but a graph may still use them.
    held: Vec<Block>,
    open: Vec<Open>,
    captures: Vec<Capture>,
    /// When another stream could last have been made to wait for the legacy one.
    legacy_published: Time,
    /// When another library's stream was last used.
    last_foreign: Time,
    /// The stream that was used last, and since when no other has been.
    last_used: (usize, Time),
    bytes_in_use: usize,
    peak_bytes: usize,
}

/// The size of a new block: one of eight for each power of two, so that blocks fit later requests.
pub(crate) fn size_class(bytes: usize) -> usize {
    bytes.checked_next_multiple_of((1 << bytes.max(1).ilog2() >> 3).max(512)).unwrap_or(bytes)
}

fn fitting(bytes: usize) -> RangeInclusive<usize> {
    bytes..=size_class(bytes)
}

impl Pool {
    pub(crate) fn tick(&mut self) -> Time {
        self.now += 1;
        self.now
    }

    /// The stream as one of ours, if it is.
    pub(crate) fn own(&self, stream: usize) -> Option<Queue> {
        match self.captures.iter().find(|it| it.stream == stream && it.ended.is_none()) {
            Some(capture) => Some(Queue::Capturing { handle: stream, since: capture.began }),
            None => (stream == LEGACY || self.open.iter().any(|it| it.stream == stream))
                .then_some(Queue::Own(stream)),
        }
    }

    /// Notes that a stream is getting work, which may use any block that is in use.
    pub(crate) fn note_use(&mut self, stream: usize) {
        let now = self.tick();
        if self.own(stream).is_none() {
            self.last_foreign = now;
        }
        if self.last_used.0 != stream {
            self.last_used = (stream, now);
        }
    }

    /// Notes that other streams may now come after the work on this one, or on all.
    pub(crate) fn publish(&mut self, stream: Option<usize>) {
        let now = self.tick();
        if stream.is_none_or(|it| it == LEGACY) {
            self.legacy_published = now;
        }
        self.open
            .iter_mut()
            .filter(|it| stream.is_none_or(|stream| stream == it.stream))
            .for_each(|it| it.published = now);
    }

    pub(crate) fn open_scope(&mut self, stream: usize) {
        let published = self.tick();
        match self.open.iter_mut().find(|it| it.stream == stream) {
            Some(open) => (open.scopes, open.published) = (open.scopes + 1, published),
            None => self.open.push(Open { stream, scopes: 1, published }),
        }
    }

    /// `outer` now waits for the scope's work. That is of no use if we cannot wait for `outer`.
    pub(crate) fn close_scope(&mut self, stream: usize, outer: usize) {
        if self.own(outer).is_some() {
            self.open.iter_mut().filter(|it| it.stream == stream).for_each(|it| it.scopes -= 1);
            self.open.retain(|it| it.scopes > 0);
        }
    }

    /// Drops a stream whose work has finished from those that the pool tracks.
    pub(crate) fn forget(&mut self, stream: usize) {
        self.open.retain(|it| it.stream != stream);
    }

    /// The streams that between them wait for all the work that we know of. Some may be capturing.
    pub(crate) fn streams(&self) -> impl Iterator<Item = usize> {
        self.open.iter().map(|it| it.stream).chain([LEGACY])
    }

    pub(crate) fn settle(&mut self, time: Time) {
        self.settled = self.settled.max(time);
    }

    /// Notes that all work has finished, after a wait for the whole device.
    pub(crate) fn settle_all(&mut self) {
        self.publish(None);
        self.settled = self.tick();
        self.idle.values_mut().flatten().for_each(|it| it.is_exposed = false);
    }

    /// A block that the stream may use at once. `is_last` says that the stream has been made to
    /// wait for all our others.
    pub(crate) fn take(&mut self, bytes: usize, queue: Queue, is_last: bool) -> Option<u64> {
        let is_ready = |it: &Block| {
            it.queue == Some(queue) || !it.is_exposed && (is_last || it.freed < self.settled)
        };
        let block = self.idle.range_mut(fitting(bytes)).find_map(|(_, blocks)| {
            blocks.iter().rposition(is_ready).map(|at| blocks.remove(at))
        })?;
        Some(self.add(block.start, block.bytes, queue))
    }

    /// Whether waiting for our other streams would make a block ready.
    pub(crate) fn has_waiting(&self, bytes: usize) -> bool {
        self.idle.range(fitting(bytes)).flat_map(|(_, blocks)| blocks).any(|it| !it.is_exposed)
    }

    /// Puts a block to use on a stream.
    pub(crate) fn add(&mut self, start: u64, bytes: usize, queue: Queue) -> u64 {
        let born = self.tick();
        self.in_use.insert(
            start,
            Block { start, bytes, born, freed: 0, queue: Some(queue), is_exposed: false },
        );
        self.bytes_in_use += bytes;
        self.peak_bytes = self.peak_bytes.max(self.bytes_in_use);
        start
    }

    /// Notes that any stream may use the block that has this address.
    pub(crate) fn expose(&mut self, address: u64) {
        let found = self.in_use.range_mut(..=address).next_back();
        if let Some((_, block)) = found.filter(|(start, it)| address - **start < it.bytes as u64) {
            (block.is_exposed, block.queue) = (true, None);
        }
    }

    /// Whether only the stream that a block was made on can have used it. Any other would have
    /// had to wait for that stream first, or it would have raced with the block's earlier users.
    fn is_private(&self, block: &Block) -> bool {
        match block.queue {
            Some(Queue::Own(handle) | Queue::Capturing { handle, .. }) => {
                self.last_foreign < block.born
                    && self.open.iter().any(|it| it.stream == handle && it.published < block.born)
            }
            // `CU_STREAM_PER_THREAD` is a different stream on each thread.
            Some(Queue::Foreign { handle, .. }) => {
                handle != CU_STREAM_PER_THREAD
                    && self.last_used.0 == handle
                    && self.last_used.1 < block.born
            }
            None => false,
        }
    }

    pub(crate) fn free(&mut self, start: u64) {
        let Some(mut block) = self.in_use.remove(&start) else { return };
        self.bytes_in_use -= block.bytes;
        block.freed = self.tick();
        let alone = block.queue.filter(|_| self.is_private(&block));
        let is_legacys_alone =
            block.queue == Some(Queue::Own(LEGACY)) && self.legacy_published < block.born;
        block.queue = alone;
        match alone {
            Some(Queue::Own(_)) => {}
            // Only this capture may reuse it, until `end_capture` moves it to `held`.
            Some(queue @ Queue::Capturing { handle, .. }) if self.own(handle) == Some(queue) => {
                block.is_exposed = true
            }
            Some(Queue::Foreign { .. }) => block.is_exposed = true,
            // No graph uses it. It is not private, as other libraries wait for that stream unseen.
            None if is_legacys_alone => return self.release(block),
            _ => return self.hold_or_release(block),
        }
        self.idle.entry(block.bytes).or_default().push(block);
    }

    fn hold_or_release(&mut self, block: Block) {
        let reaches = |it: &Capture| {
            it.began < block.freed && it.ended.is_none_or(|ended| block.born < ended)
        };
        if self.captures.iter().any(reaches) { self.held.push(block) } else { self.release(block) }
    }

    fn release(&mut self, mut block: Block) {
        block.is_exposed |= self.last_foreign >= block.born;
        (block.freed, block.queue) = (self.tick(), None);
        self.idle.entry(block.bytes).or_default().push(block);
    }

    pub(crate) fn is_capturing(&self) -> bool {
        self.captures.iter().any(|it| it.ended.is_none())
    }

    pub(crate) fn begin_capture(&mut self, stream: usize) {
        self.publish(None);
        let began = self.tick();
        self.captures.push(Capture { stream, began, ended: None });
    }

    /// Gives the time by which `drop_graph` knows the capture.
    pub(crate) fn end_capture(&mut self, stream: usize) -> Time {
        let (queue, now) = (self.own(stream), self.tick());
        self.publish(Some(stream));
        for blocks in self.idle.values_mut() {
            let own = blocks.extract_if(.., |it| it.queue == queue);
            self.held.extend(own.map(|it| Block { is_exposed: false, ..it }));
        }
        self.captures
            .iter_mut()
            .filter(|it| it.stream == stream)
            .for_each(|it| _ = it.ended.get_or_insert(now));
        now
    }

    pub(crate) fn drop_graph(&mut self, ended: Time) {
        self.captures.retain(|it| it.ended != Some(ended));
        std::mem::take(&mut self.held).into_iter().for_each(|it| self.hold_or_release(it));
    }

    /// The number and the bytes of the blocks that only a wait for the whole device can bring back.
    pub(crate) fn exposed(&self) -> (usize, usize) {
        let blocks = self.idle.values().flatten().filter(|it| it.is_exposed);
        blocks.fold((0, 0), |(count, bytes), it| (count + 1, bytes + it.bytes))
    }

    /// Takes away each idle block that nothing is using any more.
    pub(crate) fn drain(&mut self) -> Vec<u64> {
        let is_quiet = |it: &mut Block| !it.is_exposed && it.freed < self.settled;
        self.idle
            .values_mut()
            .flat_map(|blocks| blocks.extract_if(.., is_quiet))
            .map(|it| it.start)
            .collect()
    }

    pub(crate) fn stats(&self) -> [(&'static str, usize); 4] {
        [
            ("bytes_in_use", self.bytes_in_use),
            ("peak_bytes_in_use", self.peak_bytes),
            ("bytes_idle", self.idle.values().flatten().map(|it| it.bytes).sum()),
            ("bytes_held_for_graphs", self.held.iter().map(|it| it.bytes).sum()),
        ]
    }
}
