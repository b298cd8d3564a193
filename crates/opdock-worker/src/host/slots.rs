//! A pool's places for workers, which threads take in turn.

use super::interrupt::{TICK, is_in_handler, is_interrupted};
use super::keeper::Keeper;
use super::worker::Worker;
use opdock_core::internal::lock;
use opdock_core::{Result, ensure, error};
use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};

#[derive(Default)]
pub(super) struct Slot {
    pub(super) worker: Option<Worker>,
    /// The keeper of a worker that has ended.
    pub(super) keeper: Option<Keeper>,
    /// The value of `Pool::drops` when its worker last freed the dropped values.
    pub(super) drops_seen: u64,
    /// Its processes have been ended since the pool was retired.
    pub(super) has_rested: bool,
}

pub(super) struct Slots {
    state: Mutex<State>,
    freed: Condvar,
}

struct State {
    /// `None` while a thread has it.
    slots: Vec<Option<Box<Slot>>>,
    /// Each waiting thread's ticket, and the one slot that it needs if not any will do.
    queue: VecDeque<(u64, Option<usize>)>,
}

impl State {
    /// Takes the first free slot that nobody ahead of `ticket` could use. So a program that makes
    /// one call at a time has one worker.
    #[inline]
    fn take(&mut self, ticket: Option<u64>, needed: Option<usize>) -> Option<(usize, Box<Slot>)> {
        let ahead = self.queue.iter().take_while(|(other, _)| Some(*other) != ticket);
        let mut suitable = needed.map_or(0..self.slots.len(), |at| at..at + 1);
        let is_claimed = |at| ahead.clone().any(|(_, needed)| needed.is_none_or(|it| it == at));
        let at = suitable.find(|at| self.slots[*at].is_some() && !is_claimed(*at))?;
        Some((at, self.slots[at].take()?))
    }
}

impl Slots {
    pub(super) fn new(count: usize) -> Self {
        let slots = (0..count).map(|_| Some(Box::default())).collect();
        Self { state: Mutex::new(State { slots, queue: VecDeque::new() }), freed: Condvar::new() }
    }

    /// Waits for a slot: the one at `needed`, or any.
    #[inline]
    pub(super) fn take(&self, needed: Option<usize>) -> Result<(usize, Box<Slot>)> {
        let taken = lock(&self.state).take(None, needed);
        taken.map_or_else(|| self.wait(needed), Ok)
    }

    #[cold]
    fn wait(&self, needed: Option<usize>) -> Result<(usize, Box<Slot>)> {
        let (ticket, mut state) = (super::new_id(), lock(&self.state));
        ensure!(
            !is_in_handler() || needed.is_none() && state.slots.len() > 1,
            RuntimeError,
            "its worker may be busy with the call that this signal handler has interrupted"
        );
        state.queue.push_back((ticket, needed));
        let taken = loop {
            if let Some(taken) = state.take(Some(ticket), needed) {
                break Some(taken);
            }
            drop(self.freed.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner));
            // Python's handlers may run any code, so no lock is held.
            let gives_up = is_interrupted();
            state = lock(&self.state);
            if gives_up {
                break None;
            }
        };
        state.queue.retain(|(other, _)| *other != ticket);
        self.freed.notify_all();
        taken.ok_or_else(|| {
            error!(KeyboardInterrupt, "it was interrupted while it waited for a worker")
        })
    }

    /// The slots that are free, and have a process.
    pub(super) fn take_idle(&self) -> Vec<(usize, Box<Slot>)> {
        let is_used = |slot: &mut Box<Slot>| slot.worker.is_some() || slot.keeper.is_some();
        let mut state = lock(&self.state);
        let slots = state.slots.iter_mut().enumerate();
        slots.filter_map(|(at, it)| Some((at, it.take_if(is_used)?))).collect()
    }

    #[inline]
    pub(super) fn give_back(&self, at: usize, slot: Box<Slot>) {
        let mut state = lock(&self.state);
        state.slots[at] = Some(slot);
        if !state.queue.is_empty() {
            self.freed.notify_all();
        }
    }
}
