//! One thread's use of a slot: starting its worker, giving that what a call needs, and ending it.

use super::arena::Arena;
use super::death::{Cause, Death, Failure};
use super::pool::Pool;
use super::remote::{Origin, Remote};
use super::request::Outgoing;
use super::slots::{Slot, Slots};
use super::worker::{Patience, Worker};
use crate::link::wire::{self, RETURNED, Request, Token};
use opdock_core::{Context, Result, Tensor, Value, ensure, fail};
use std::os::fd::AsFd;
use std::sync::Arc;

pub(super) struct Lease<'a> {
    pool: &'a Pool,
    slots: &'a Slots,
    pub(super) at: usize,
    /// It is there until the lease is dropped.
    slot: Option<Box<Slot>>,
}

impl<'a> Lease<'a> {
    #[inline]
    pub(super) fn new(pool: &'a Pool, slots: &'a Slots, (at, slot): (usize, Box<Slot>)) -> Self {
        Self { pool, slots, at, slot: Some(slot) }
    }

    #[inline]
    fn slot(&mut self) -> &mut Slot {
        self.slot.get_or_insert_default()
    }

    /// Runs `work` on the slot's worker, which is started if there is none. A worker that had died
    /// before it was asked is replaced, and `work` is run again.
    #[inline]
    pub(super) fn with_worker<R>(
        &mut self,
        mut work: impl FnMut(&mut Session<'_>) -> Result<R, Failure>,
    ) -> Result<Result<R, Death>> {
        let (pool, at, slot) = (self.pool, self.at, self.slot());
        loop {
            let is_new = slot.worker.is_none();
            let worker = match &mut slot.worker {
                Some(worker) => worker,
                none => none
                    .insert(Worker::start(slot.keeper.take()).context(|| "cannot start a worker")?),
            };
            let mut session = Session { pool, at, worker, patience: pool.patience() };
            let changed_files = if is_new { pool.changed_files() } else { 0 };
            let prepared = if is_new { pool.repeat_preparations(&mut session) } else { Ok(()) };
            let is_prepared = prepared.is_ok();
            match prepared.and_then(|()| work(&mut session)) {
                Ok(result) => return Ok(Ok(result)),
                Err(Failure::Raised(error)) if is_prepared => return Err(error),
                // A build has written a file under the worker. The next one gets the kept copy.
                Err(Failure::Raised(_) | Failure::Fatal(Cause::Ended))
                    if !is_prepared && pool.changed_files() > changed_files =>
                {
                    end(pool, slot, Cause::Ended);
                }
                Err(Failure::Raised(error)) => {
                    end(pool, slot, Cause::Ended);
                    return Err(error.prefixed("cannot start a new worker"));
                }
                Err(Failure::Fatal(cause)) => match end(pool, slot, cause) {
                    Some(death) if is_new || !death.is_innocent => return Ok(Err(death)),
                    _ => {}
                },
            }
        }
    }

    /// Ends the slot's processes, unless its worker has a state or an object.
    fn rest(&mut self) {
        self.forget_dropped();
        if self.slot().worker.as_ref().is_none_or(|worker| worker.stateful.is_empty()) {
            *self.slot() = Slot { has_rested: true, ..Slot::default() };
        }
    }

    /// Has the worker free the values that the host has dropped, which runs a state's teardown.
    #[cold]
    fn forget_dropped(&mut self) {
        let patience = Patience { is_interruptible: false, ..self.pool.patience() };
        let (pool, slot) = (self.pool, self.slot());
        slot.drops_seen = Pool::drops();
        let Some(worker) = &mut slot.worker else { return };
        let dropped = worker.known.extract_if(|_, it| it.strong_count() == 0);
        let ids: Vec<u64> = dropped.map(|(id, _)| id).collect();
        worker.stateful.retain(|id| worker.known.contains_key(id));
        if !ids.is_empty()
            && let Err(Failure::Fatal(cause)) =
                worker.tell(&Request::Forget { ids }, None, patience)
            && let Some(death) = end(pool, slot, cause).filter(|death| !death.is_innocent)
        {
            opdock_runtime::log!(WARN, "{}", death.error("a teardown", |_| String::new()));
        }
    }
}

/// Kills the slot's worker, and keeps its keeper to start the next one.
fn end(pool: &Pool, slot: &mut Slot, cause: Cause) -> Option<Death> {
    let death;
    (death, slot.keeper) = slot.worker.take()?.end(cause);
    pool.count_restarts(1);
    Some(death)
}

impl Drop for Lease<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.pool.is_retired() && !self.slot().has_rested {
            self.rest();
        } else if self.slot().drops_seen != Pool::drops() {
            self.forget_dropped();
        }
        self.slot.take().into_iter().for_each(|slot| self.slots.give_back(self.at, slot));
    }
}

/// A leased slot's running worker.
pub(super) struct Session<'a> {
    pub(super) pool: &'a Pool,
    at: usize,
    pub(super) worker: &'a mut Worker,
    pub(super) patience: Patience,
}

impl Session<'_> {
    fn remember(&mut self, remote: &Arc<Remote>) {
        self.worker.known.insert(remote.id, Arc::downgrade(remote) as _);
        self.worker.stateful.extend(remote.is_stateful().then_some(remote.id));
    }

    /// Has the worker create a remote value, unless it holds that value already.
    #[inline]
    pub(super) fn provide(&mut self, remote: &Arc<Remote>) -> Result<(), Failure> {
        let is_there = match remote.origin {
            Origin::Returned { worker, .. } => worker == self.worker.id,
            _ => self.worker.known.contains_key(&remote.id),
        };
        if !is_there {
            self.send(&remote.recipe()?)?;
            self.remember(remote);
        }
        Ok(())
    }

    #[inline]
    fn provide_memory(&mut self, request: &Outgoing<'_>) -> Result<(), Failure> {
        let (worker, patience) = (&mut *self.worker, self.patience);
        for segment in &request.segments {
            if !worker.known.contains_key(&segment.id) {
                worker.tell(
                    &Request::Map { id: Some(segment.id) },
                    Some(segment.file.as_fd()),
                    patience,
                )?;
                worker.known.insert(segment.id, Arc::downgrade(segment) as _);
            }
        }
        let bytes = request.arena_bytes;
        if bytes > 0 && !worker.arena.as_mut().is_some_and(|arena| arena.can_hold(bytes)) {
            worker.arena = None;
            let (arena, file) = Arena::new(bytes)?;
            worker.tell(&Request::Map { id: None }, Some(file.as_fd()), patience)?;
            worker.arena = Some(arena);
        }
        Ok(())
    }

    /// Sends a request that writes no tensor.
    pub(super) fn send(&mut self, request: &Outgoing<'_>) -> Result<Value, Failure> {
        self.send_then(request, |_, _| Ok(()))
    }

    /// Sends a request. If the whole answer is valid, `commit` then gets the arena and the result.
    #[inline]
    pub(super) fn send_then(
        &mut self,
        request: &Outgoing<'_>,
        commit: impl FnOnce(&Arena, &Value) -> Result<()>,
    ) -> Result<Value, Failure> {
        request.remotes.iter().try_for_each(|remote| self.provide(remote))?;
        self.provide_memory(request)?;
        if let Some(arena) = &self.worker.arena {
            request.copies.iter().try_for_each(|copied| arena.copy_in(copied))?;
        }
        let (pool, at, id) = (self.pool, self.at, self.worker.id);
        let (mut values, mut returned) = (Vec::new(), Vec::new());
        let tokens = self.worker.exchange(&request.bytes, self.patience)?;
        let read = wire::take_values(tokens, &mut values, |token| match token {
            Token::Tensor { form, elements } => {
                let len = form.shape.iter().try_fold(1_usize, |len, dim| len.checked_mul(*dim));
                let bytes = len.and_then(|len| form.dtype().bytes_for(len));
                ensure!(bytes == Some(elements.len()), ValueError, "a tensor has the wrong size");
                let mut tensor = Tensor::zeros_of(form.dtype(), &form.shape)?;
                tensor.as_mut_bytes()?.copy_from_slice(elements);
                Ok(tensor.into())
            }
            Token::Returned { id: kept, type_keys } if kept & RETURNED != 0 => {
                let remote =
                    Remote::returned(pool, kept, at, Origin::Returned { worker: id, type_keys });
                returned.push(remote.clone());
                Ok(remote.into_function().into())
            }
            _ => fail!(ValueError, "it has what only a host sends"),
        });
        read.map_err(|why| Failure::Fatal(why.into()))?;
        returned.iter().for_each(|remote| self.remember(remote));
        let result = values.pop().unwrap_or_default();
        self.worker.arena.as_ref().map_or(Ok(()), |arena| commit(arena, &result))?;
        Ok(result)
    }
}
