//! The host's connection to one worker.

use super::arena::Arena;
use super::death::{Cause, Death, Failure};
use super::interrupt::{TICK, is_interrupted};
use super::keeper::Keeper;
use crate::link::channel::{Channel, Side};
use crate::link::mapping::Mapping;
use crate::link::os_error;
use crate::link::socket::Socket;
use crate::link::wire::{self, FILE, Reply, Request};
use opdock_core::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use std::any::Any;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Weak;
use std::time::{Duration, Instant};

/// How a request waits for its answer.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub(super) timeout: Duration,
    pub(super) is_interruptible: bool,
}

pub(super) struct Worker {
    pub(super) id: u64,
    keeper: Keeper,
    channel: Channel,
    requests: u32,
    answer: Vec<u8>,
    pub(super) arena: Option<Arena>,
    /// The values and segments that the worker holds, by id. It frees each once the `Weak` is dead.
    pub(super) known: foldhash::HashMap<u64, Weak<dyn Any + Send + Sync>>,
    /// The ids of the states and objects among those, which a new worker would not have.
    pub(super) stateful: Vec<u64>,
}

impl Worker {
    /// Starts a worker. Reusing a dead worker's `keeper` is much faster than starting a new one.
    pub(super) fn start(keeper: Option<Keeper>) -> Result<Self> {
        let (memory, file) = Mapping::create(Channel::BYTES, true)?;
        memory.hide_from_forks()?;
        let (socket, theirs) = Socket::pair()?;
        let start =
            |keeper: Keeper| keeper.start_worker(theirs.as_fd(), file.as_fd()).map(|()| keeper);
        Ok(Self {
            id: super::new_id(),
            keeper: keeper
                .and_then(|it| start(it).ok())
                .map_or_else(|| start(Keeper::start()?), Ok)?,
            channel: Channel::new(memory, socket, Side::Host),
            requests: 0,
            answer: Vec::new(),
            arena: None,
            known: foldhash::HashMap::default(),
            stateful: Vec::new(),
        })
    }

    /// Ends it, and gives back its keeper if that can start another.
    pub(super) fn end(self, cause: Cause) -> (Death, Option<Keeper>) {
        let status = self.keeper.end_worker();
        let death = Death::new(cause, status, self.channel.trail(), self.requests);
        (death, status.map(|_| self.keeper))
    }

    /// Sends a request, and gives the tokens of its result.
    #[inline]
    pub(super) fn exchange(
        &mut self,
        request: &[u8],
        patience: Patience,
    ) -> Result<&[u8], Failure> {
        let Self { keeper, channel, answer, .. } = self;
        let mut waiter = Waiter { keeper, patience, since: None, is_socket_open: true };
        self.requests = self.requests.wrapping_add(1);
        channel.send(request, &mut |channel| waiter.sleep(channel)).map_err(Failure::Fatal)?;
        channel.receive(answer, &mut |channel| waiter.sleep(channel)).map_err(Failure::Fatal)?;
        let mut tokens = &answer[..];
        let reply: Reply = wire::take(&mut tokens).map_err(|why| Failure::Fatal(why.into()))?;
        self.arena.iter_mut().for_each(|arena| arena.is_kept |= reply.is_arena_kept);
        reply.error().map_or(Ok(tokens), |error| Err(error.into()))
    }

    /// Sends a request that has no tokens and no result.
    pub(super) fn tell(
        &mut self,
        request: &Request,
        file: Option<BorrowedFd<'_>>,
        patience: Patience,
    ) -> Result<(), Failure> {
        match file.map(|file| self.channel.socket.send(FILE, &[file])) {
            // A closed socket means that the worker has died, which `exchange` reports below.
            None | Some(Ok(()) | Err(Errno::PIPE | Errno::CONNRESET)) => {}
            Some(Err(error)) => return Err(os_error(error).into()),
        }
        let mut bytes = Vec::new();
        wire::put(&mut bytes, request)?;
        self.exchange(&bytes, patience).map(drop)
    }
}

impl From<opdock_core::Error> for Cause {
    fn from(why: opdock_core::Error) -> Self {
        Self::Garbled(why)
    }
}

/// The state of one request's wait, once polling has given up.
struct Waiter<'a> {
    keeper: &'a Keeper,
    patience: Patience,
    since: Option<Instant>,
    is_socket_open: bool,
}

impl Waiter<'_> {
    #[cold]
    fn sleep(&mut self, channel: &Channel) -> Result<(), Cause> {
        let Patience { timeout, is_interruptible } = self.patience;
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        let left = timeout.checked_sub(waited).ok_or(Cause::Hung(timeout))?.min(TICK);
        let left = Timespec { tv_sec: 0, tv_nsec: left.subsec_nanos().into() };
        let mut ready =
            [&self.keeper.socket, &channel.socket].map(|it| PollFd::new(&it.0, PollFlags::IN));
        let woken = poll(&mut ready[..1 + usize::from(self.is_socket_open)], Some(&left));
        let [has_ended, has_rung] = ready.map(|it| !it.revents().is_empty());
        // A worker that has closed its socket may still be running, so only its keeper can tell.
        self.is_socket_open &= !has_rung || channel.socket.receive().is_some();
        if channel.has_arrived() {
            Ok(())
        } else if has_ended {
            Err(Cause::Ended)
        } else if woken.unwrap_or(0) == 0 && is_interruptible && is_interrupted() {
            Err(Cause::Interrupted)
        } else {
            Ok(())
        }
    }
}
