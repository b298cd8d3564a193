//! Groups of registrations that take effect together, or not at all.
//!
//! One thread at a time has a transaction, which only that thread can see into. Transactions nest:
//! an inner one that succeeds takes effect with the outermost.

use super::TABLE;
use super::edit::{Edit, Entry};
use super::owner::Owner;
use super::table::{Key, Space};
use crate::locks::LoaderLock;
use crate::types;
use foldhash::HashMap;
use opdock_core::{Error, Result, ensure};
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};

/// One transaction, with the inner ones that have succeeded.
struct Level {
    owner: Owner,
    edits: Vec<(Key, Edit)>,
    /// What the edited names hold now.
    view: HashMap<Key, Option<Entry>>,
    type_edits: Vec<types::Staged>,
    /// Owners that exist only if this succeeds.
    arriving: Vec<Owner>,
    leaving: Vec<Owner>,
    failures: Vec<Error>,
}

/// A library that loads a copy of itself from its initialiser would otherwise fill the stack.
const MAX_NESTING: usize = 32;

static ANY_OPEN: AtomicBool = AtomicBool::new(false);

thread_local! {
    static LEVELS: RefCell<Vec<Level>> = const { RefCell::new(Vec::new()) };
}

/// Whether any thread has a transaction. It spares lookups the thread-local.
#[inline]
pub(crate) fn any_open() -> bool {
    ANY_OPEN.load(Ordering::Relaxed)
}

fn with_levels<R>(access: impl FnOnce(&mut Vec<Level>) -> Option<R>) -> Option<R> {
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

pub(super) fn is_open() -> bool {
    with_levels(|levels| levels.last().map(drop)).is_some()
}

/// What this thread's transaction has done to a name, if it has touched it.
#[cold]
pub(super) fn staged(space: Space, name: &[u8]) -> Option<Option<Entry>> {
    with_levels(|levels| {
        levels.iter().rev().find_map(|level| level.view.get(&Key::new(space, name)).cloned())
    })
}

pub(super) fn overlay_keys(keys: &mut Vec<Key>) {
    with_levels(|levels| {
        for Level { view, .. } in levels {
            keys.retain(|key| !view.contains_key(key));
            keys.extend(
                view.iter().filter(|(_, entry)| entry.is_some()).map(|(key, _)| key.clone()),
            );
        }
        Some(())
    });
}

/// Says whether the name was there before.
pub(super) fn stage(key: Key, mut edit: Edit) -> bool {
    if let (Edit::Set(entry, _), Some(owner)) = (&mut edit, owner()) {
        owner.add_key(&key);
        *entry = entry.clone().owned_by(owner);
    }
    let current = super::get(key.space, &key.name, Entry::clone);
    match edit.apply(&key, current.as_ref()) {
        Ok(new) => drop(with_levels(|levels| {
            let level = levels.last_mut()?;
            level.edits.push((key.clone(), edit));
            level.view.insert(key, new)
        })),
        Err(clash) => drop(fail_later(clash)),
    }
    current.is_some()
}

/// Makes this thread's transaction fail when it ends. Without one, returns the error.
pub(crate) fn fail_later(error: Error) -> Result<()> {
    with_levels(|levels| levels.last_mut().map(|level| level.failures.push(error.clone())))
        .ok_or(error)
}

/// The changes to types in this thread's innermost transaction.
pub(crate) fn with_type_edits<R>(access: impl FnOnce(&mut Vec<types::Staged>) -> R) -> Option<R> {
    with_levels(|levels| Some(access(&mut levels.last_mut()?.type_edits)))
}

/// Searches the changes to types in all of this thread's transactions, the latest first.
pub(crate) fn find_type_edit<R>(find: impl FnMut(&types::Staged) -> Option<R>) -> Option<R> {
    with_levels(|levels| levels.iter().flat_map(|level| &level.type_edits).rev().find_map(find))
}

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
    let open = Open::begin(owner)?;
    let outcome = body();
    // A clash comes first, as it is likely to be why `body` failed.
    check()?;
    let value = outcome?;
    open.commit()?;
    Ok(value)
}

/// Like [`transaction`], but takes effect at once, whatever becomes of those around it.
pub(crate) fn independent<T>(owner: &Owner, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = with_levels(|levels| Some(std::mem::take(levels))).unwrap_or_default();
    let outcome = transaction(owner, body);
    if !outer.is_empty() {
        ANY_OPEN.store(true, Ordering::Relaxed);
        LEVELS.set(outer);
    }
    outcome
}

/// Fails if this thread's innermost transaction is bound to.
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
        let level = Level {
            owner: owner.clone(),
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
    /// Every value that this displaces from the view is still held by an edit or by the table.
    fn absorb(&mut self, inner: &mut Level) {
        self.edits.append(&mut inner.edits);
        self.type_edits.append(&mut inner.type_edits);
        self.arriving.append(&mut inner.arriving);
        self.leaving.append(&mut inner.leaving);
        for (key, entry) in &mut inner.view {
            std::mem::swap(self.view.entry(key.clone()).or_default(), entry);
        }
    }

    /// Replays the edits on the table as it is now, since other threads may have changed it.
    fn publish(&mut self) -> Result<Vec<Entry>> {
        let mut store = types::freeze();
        let mut writer = TABLE.write();
        let mut changes: HashMap<Key, Option<Entry>> = HashMap::default();
        for (key, edit) in &self.edits {
            let current = changes.get(key).map_or_else(|| writer.get(key), Option::as_ref);
            let new = edit.apply(key, current)?;
            changes.insert(key.clone(), new);
        }
        store.publish(std::mem::take(&mut self.type_edits), &self.leaving);
        self.leaving.iter().for_each(Owner::forget_keys);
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
