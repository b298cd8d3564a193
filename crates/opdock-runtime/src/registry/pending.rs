//! What the open transactions have changed so far.
//!
//! One thread at a time has transactions, and only that thread can see into them.

use super::edit::{Edit, Registered};
use super::owner::Owner;
use super::table::{Key, Space};
use crate::locks::LoaderLock;
use crate::types::Staged;
use foldhash::HashMap;
use opdock_core::{Error, Result};
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// One transaction, with the inner ones that have succeeded.
pub(super) struct Level {
    pub(super) owner: Owner,
    /// Whether it runs the owner's journal, which must then not grow.
    pub(super) is_replay: bool,
    pub(super) edits: Vec<(Key, Edit)>,
    /// What the edited names hold now.
    pub(super) view: HashMap<Key, Option<Registered>>,
    pub(super) type_edits: Vec<Staged>,
    /// The owners that are retired if this fails.
    pub(super) arriving: Vec<Owner>,
    pub(super) leaving: Vec<Owner>,
    pub(super) failures: Vec<Error>,
}

pub(super) static ANY_OPEN: AtomicBool = AtomicBool::new(false);

thread_local! {
    pub(super) static LEVELS: RefCell<Vec<Level>> = const { RefCell::new(Vec::new()) };
}

/// Whether any thread has a transaction. Lookups check this first, to avoid the thread-local.
#[inline]
pub(crate) fn any_open() -> bool {
    ANY_OPEN.load(Ordering::Relaxed)
}

pub(super) fn with_levels<R>(access: impl FnOnce(&mut Vec<Level>) -> Option<R>) -> Option<R> {
    // The first use of `LEVELS` on a thread waits for the system's loader, which a lookup must not.
    if !any_open() || !LoaderLock::is_ours() {
        return None;
    }
    LEVELS.try_with(|levels| access(&mut levels.borrow_mut())).ok()?
}

/// The owner of this thread's innermost transaction.
pub(crate) fn owner() -> Option<Owner> {
    with_levels(|levels| Some(levels.last()?.owner.clone()))
}

#[inline]
pub(super) fn is_open() -> bool {
    any_open() && with_levels(|levels| levels.last().map(drop)).is_some()
}

/// What this thread's transaction has done to a name, if it has touched it.
#[cold]
pub(super) fn staged(space: Space, name: &[u8]) -> Option<Option<Registered>> {
    with_levels(|levels| {
        levels.iter().rev().find_map(|level| level.view.get(&Key::new(space, name)).cloned())
    })
}

/// What this thread's transactions have done to the wanted names, the latest last.
pub(super) fn all_staged(is_wanted: impl Fn(&Key) -> bool) -> Vec<(Key, Option<Registered>)> {
    let staged = with_levels(|levels| {
        let all = levels.iter().flat_map(|level| &level.view).filter(|(key, _)| is_wanted(key));
        Some(all.map(|(key, entry)| (key.clone(), entry.clone())).collect())
    });
    staged.unwrap_or_default()
}

/// Says whether the name was there before.
pub(super) fn stage(key: Key, mut edit: Edit) -> bool {
    if let (Edit::Set(entry, _), Some(owner)) = (&mut edit, owner()) {
        owner.add_key(&key);
        entry.owner = owner;
    }
    let current = super::get(key.space, &key.name, Registered::clone);
    match edit.apply(&key, current.as_ref()) {
        Ok(new) => drop(with_levels(|levels| {
            let level = levels.last_mut()?;
            level.edits.push((key.clone(), edit));
            level.view.insert(key, new)
        })),
        Err(clash) => drop(fail_this_time(clash)),
    }
    current.is_some()
}

/// Makes this thread's transaction fail when it ends. Without one, returns the error.
pub(crate) fn fail_this_time(error: Error) -> Result<()> {
    with_levels(|levels| levels.last_mut().map(|level| level.failures.push(error.clone())))
        .ok_or(error)
}

/// Like [`fail_this_time`], but also journals the error, so that a replay fails too.
pub(crate) fn fail_for_good(error: Error) -> Result<()> {
    let fail = move || fail_this_time(error.clone());
    record(fail.clone());
    fail()
}

/// If a library is being initialised on this thread, adds a step to its journal.
pub(crate) fn record(step: impl Fn() -> Result<()> + Send + Sync + 'static) {
    let recording = |level: &&Level| !level.is_replay;
    let owner = with_levels(|levels| Some(levels.last().filter(recording)?.owner.clone()));
    if let Some(owner) = owner {
        owner.journal(|journal| journal.as_mut().map(|steps| steps.push(Arc::new(step))));
    }
}

/// The changes to types in this thread's innermost transaction.
pub(crate) fn with_type_edits<R>(access: impl FnOnce(&mut Vec<Staged>) -> R) -> Option<R> {
    with_levels(|levels| Some(access(&mut levels.last_mut()?.type_edits)))
}

/// Searches the changes to types in all of this thread's transactions, the latest first.
pub(crate) fn find_type_edit<R>(find: impl FnMut(&Staged) -> Option<R>) -> Option<R> {
    with_levels(|levels| levels.iter().flat_map(|level| &level.type_edits).rev().find_map(find))
}

impl Owner {
    /// Whether it is retired, and [`replay`] could bring its registrations back.
    pub(crate) fn can_return(&self) -> bool {
        let is_leaving =
            with_levels(|levels| Some(levels.iter().any(|level| level.leaving.contains(self))));
        self.is_retired()
            && is_leaving != Some(true)
            && self.journal(|journal| journal.is_some()) == Some(true)
    }
}

/// Registers again what the retired owner of this thread's innermost transaction once did.
pub(crate) fn replay() -> Result<()> {
    let owner = with_levels(|levels| {
        let level = levels.last_mut()?;
        level.is_replay = true;
        Some(level.owner.clone())
    });
    let owner = owner.unwrap_or(Owner::HOST);
    owner.set_retired(false);
    owner.journal(|journal| journal.clone()).flatten().iter().flatten().try_for_each(|step| step())
}
