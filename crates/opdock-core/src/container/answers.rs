//! How a table gets the results of its keys' hash and equality hooks.
//!
//! A hook is arbitrary code. It may use the dict that calls it, or wait for a thread that does, so
//! none runs under a dict's lock. The dict records the hashes and comparisons that it needs,
//! changes nothing, runs the hooks with the lock released, and repeats the operation.

use super::key::Wanted;
use crate::error::no_memory::try_push;
use crate::{Object, Result, Value};
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};

/// A source of hashes and comparisons.
pub(super) trait Answers {
    /// The hash of a key, or `None` if it is not known yet.
    fn hash(&mut self, key: Wanted<'_>) -> Result<Option<u64>>;

    /// Whether `stored` is known to be the key that is wanted.
    fn matches(&mut self, wanted: Wanted<'_>, stored: &Value) -> Result<bool>;

    /// Whether a hook has yet to run, in which case the table must not be changed.
    fn is_waiting(&self) -> bool;
}

/// Runs hooks at once. For a map, which takes no lock and which no hook can change.
pub(super) struct AtOnce;

impl Answers for AtOnce {
    #[inline(always)]
    fn hash(&mut self, key: Wanted<'_>) -> Result<Option<u64>> {
        key.hash().map(Some)
    }

    #[inline(always)]
    fn matches(&mut self, wanted: Wanted<'_>, stored: &Value) -> Result<bool> {
        wanted.matches(stored)
    }

    #[inline(always)]
    fn is_waiting(&self) -> bool {
        false
    }
}

type ByObject<T> = HashMap<Object, T, BuildHasherDefault<DefaultHasher>>;

#[derive(Default)]
struct Notes {
    hashes: ByObject<u64>,
    matches: ByObject<bool>,
    to_hash: Vec<Value>,
    to_compare: Vec<Value>,
}

/// Defers hooks until [`Later::ask`]. Most keys have no hooks, and then it allocates nothing.
#[derive(Default)]
pub(super) struct Later(Option<Box<Notes>>);

fn recall<T: Copy>(known: &ByObject<T>, open: &mut Vec<Value>, key: &Value) -> Result<Option<T>> {
    let answer = key.as_object().and_then(|key| known.get(key)).copied();
    if answer.is_none() {
        try_push(open, key.clone())?;
    }
    Ok(answer)
}

impl Later {
    /// Runs the hooks that a search for `wanted` needed, and records their results.
    pub(super) fn ask(&mut self, wanted: &Value) -> Result<()> {
        let notes = self.0.get_or_insert_default();
        notes.hashes.try_reserve(notes.to_hash.len())?;
        for key in notes.to_hash.drain(..) {
            notes.hashes.insert(key.get()?, Wanted::new(&key).hash()?);
        }
        notes.matches.try_reserve(notes.to_compare.len())?;
        for stored in notes.to_compare.drain(..) {
            let is_it = Wanted::new(wanted).matches(&stored)?;
            notes.matches.insert(stored.get()?, is_it);
            if is_it {
                break;
            }
        }
        Ok(())
    }
}

impl Answers for Later {
    #[inline(always)]
    fn hash(&mut self, key: Wanted<'_>) -> Result<Option<u64>> {
        if let Some(hash) = key.hash_without_hook() {
            return Ok(Some(hash));
        }
        let notes = self.0.get_or_insert_default();
        recall(&notes.hashes, &mut notes.to_hash, key.value())
    }

    #[inline(always)]
    fn matches(&mut self, wanted: Wanted<'_>, stored: &Value) -> Result<bool> {
        if let Some(is_it) = wanted.matches_without_hook(stored) {
            return Ok(is_it);
        }
        let notes = self.0.get_or_insert_default();
        Ok(recall(&notes.matches, &mut notes.to_compare, stored)? == Some(true))
    }

    #[inline(always)]
    fn is_waiting(&self) -> bool {
        self.0.as_ref().is_some_and(|notes| notes.to_hash.len() + notes.to_compare.len() > 0)
    }
}
