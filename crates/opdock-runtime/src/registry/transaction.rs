//! Groups of registrations that take effect together, or not at all.
//!
//! Transactions nest: an inner one that succeeds takes effect with the outermost.

use super::TABLE;
use super::edit::{Edit, Registered};
use super::owner::Owner;
use super::pending::{self, ANY_OPEN, LEVELS, Level, is_open, stage, with_levels};
use super::pending::{fail_this_time, with_type_edits};
use super::table::Key;
use crate::locks::LoaderLock;
use crate::types;
use foldhash::HashMap;
use opdock_core::{Error, Result, ensure};
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

/// A library that loads a copy of itself from its initialiser would otherwise fill the stack.
const MAX_NESTING: usize = 32;

/// Runs when an outermost transaction has ended, either way, and before the next can begin.
pub(crate) static AFTERWARDS: OnceLock<fn()> = OnceLock::new();

impl Owner {
    /// Withdraws all that it registered. Inside a transaction, that is part of the transaction.
    pub fn retire(&self) -> Result<()> {
        transaction(&Owner::HOST, || {
            if !self.is_retired() {
                self.set_retired(true);
                with_levels(|levels| {
                    levels.last_mut().map(|level| level.leaving.push(self.clone()))
                });
                self.keys()
                    .into_iter()
                    .for_each(|key| _ = stage(key, Edit::Withdraw(self.clone())));
            }
            Ok(())
        })
    }
}

/// Runs `body`, and registers on behalf of the new `owner` all that this thread registers
/// meanwhile. If `body` fails or a name clashes, nothing is registered and `owner` is retired.
pub fn transaction<T>(owner: &Owner, body: impl FnOnce() -> Result<T>) -> Result<T> {
    crate::host::start();
    let afterwards = AFTERWARDS.get().filter(|_| !is_open());
    let _in_turn = afterwards.map(|_| LoaderLock::acquire());
    let outcome = Open::begin(owner).and_then(|open| {
        let outcome = body();
        // A clash comes first, as it is likely to be why `body` failed.
        check()?;
        let value = outcome?;
        open.commit().map(|()| value)
    });
    afterwards.into_iter().for_each(|afterwards| afterwards());
    outcome
}

/// A transaction inside another, which commits on its own even if the outer one later fails.
pub(crate) struct Independent {
    open: Option<Open>,
    outer: Vec<Level>,
}

impl Independent {
    pub(crate) fn begin(owner: &Owner) -> Result<Self> {
        let outer = with_levels(|levels| Some(std::mem::take(levels))).unwrap_or_default();
        let mut independent = Self { open: None, outer };
        independent.open = Some(Open::begin(owner)?);
        Ok(independent)
    }

    /// Commits it. After a clash, it merges into the outer transaction instead, and makes that
    /// fail. Its registrations stay visible until then, for the initialisers that are still to run.
    pub(crate) fn end(mut self) {
        let Some(open) = self.open.take() else { return };
        if check().is_err() {
            with_levels(|levels| Some(_ = levels.splice(..0, self.outer.drain(..))));
        }
        let outcome = open.commit();
        drop(self);
        _ = outcome.or_else(fail_this_time);
    }
}

impl Drop for Independent {
    fn drop(&mut self) {
        drop(self.open.take());
        if !self.outer.is_empty() {
            ANY_OPEN.store(true, Ordering::Relaxed);
            LEVELS.set(std::mem::take(&mut self.outer));
        }
    }
}

/// Fails with the errors that this thread's innermost transaction has recorded, if there are any.
pub(crate) fn check() -> Result<()> {
    const SHOWN: usize = 8;
    let mut failures =
        with_levels(|levels| Some(levels.last()?.failures.clone())).unwrap_or_default();
    failures.extend(with_type_edits(|edits| types::clashes(edits)).unwrap_or_default());
    let Some((first, others)) = failures.split_first() else { return Ok(()) };
    let error = others.iter().take(SHOWN).fold(first.clone(), Error::with_note);
    Err(if others.len() > SHOWN {
        error.with_note(format!("and {} more", others.len() - SHOWN))
    } else {
        error
    })
}

/// Rolls its level back when dropped, unless that was committed.
struct Open {
    committed: bool,
    _lock: LoaderLock,
}

impl Open {
    fn begin(owner: &Owner) -> Result<Self> {
        let _lock = LoaderLock::acquire();
        ensure!(
            with_levels(|levels| Some(levels.len())) < Some(MAX_NESTING),
            RuntimeError,
            "loads are nested deeper than the limit of {MAX_NESTING}"
        );
        // An initialiser that loads or removes something else cannot be replayed from a journal.
        pending::owner().iter().for_each(Owner::forget_journal);
        let level = Level {
            owner: owner.clone(),
            is_replay: false,
            edits: Vec::new(),
            view: HashMap::default(),
            type_edits: Vec::new(),
            arriving: vec![owner.clone()],
            leaving: Vec::new(),
            failures: Vec::new(),
        };
        let pushed = LEVELS.try_with(|levels| levels.borrow_mut().push(level));
        ensure!(pushed.is_ok(), RuntimeError, "cannot load or unload on a thread that is exiting");
        ANY_OPEN.store(true, Ordering::Relaxed);
        Ok(Self { committed: false, _lock })
    }

    fn pop() -> Option<Level> {
        with_levels(|levels| {
            ANY_OPEN.store(levels.len() > 1, Ordering::Relaxed);
            levels.pop()
        })
    }

    fn commit(mut self) -> Result<()> {
        self.committed = true;
        let Some(mut level) = Self::pop() else { return Ok(()) };
        let merged = with_levels(|levels| levels.last_mut().map(|outer| outer.absorb(&mut level)));
        let released = if merged.is_some() { Ok(Vec::new()) } else { level.publish() };
        if released.is_err() {
            level.roll_back();
        }
        // Deleters run after the loader's lock is released.
        drop(self);
        released.map(drop)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if !self.committed
            && let Some(mut level) = Self::pop()
        {
            level.roll_back();
        }
    }
}

impl Level {
    /// Merges an inner level. No deleter runs, as an edit or the table holds each displaced value.
    fn absorb(&mut self, inner: &mut Level) {
        self.edits.append(&mut inner.edits);
        self.type_edits.append(&mut inner.type_edits);
        self.arriving.append(&mut inner.arriving);
        self.leaving.append(&mut inner.leaving);
        self.failures.append(&mut inner.failures);
        for (key, entry) in &mut inner.view {
            std::mem::swap(self.view.entry(key.clone()).or_default(), entry);
        }
    }

    /// Replays the edits on the table as it is now, since other threads may have changed it.
    fn publish(&mut self) -> Result<Vec<Registered>> {
        let mut store = types::freeze();
        let mut writer = TABLE.write();
        let mut changes: HashMap<Key, Option<Registered>> = HashMap::default();
        for (key, edit) in &self.edits {
            let current = changes.get(key).map_or_else(|| writer.get(key), Option::as_ref);
            let new = edit.apply(key, current)?;
            changes.insert(key.clone(), new);
        }
        store.publish(std::mem::take(&mut self.type_edits), &self.leaving);
        self.leaving.iter().for_each(Owner::forget_keys);
        self.arriving.iter().for_each(Owner::set_served);
        Ok(writer.commit(changes.into_iter()))
    }

    fn roll_back(&mut self) {
        types::freeze().undo(&self.type_edits);
        self.leaving.iter().for_each(|owner| owner.set_retired(false));
        for owner in &self.arriving {
            owner.set_retired(true);
            owner.forget_keys();
        }
    }
}
