//! Who registered something.

use super::table::{Key, Space};
use crate::locks::{LoaderLock, lock};
use opdock_core::{Error, Result, error};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

/// A library or a plugin, as the owner of what is registered on its behalf.
#[derive(Clone)]
pub struct Owner(Option<Arc<Record>>);

struct Record {
    name: String,
    retired: AtomicBool,
    has_served: AtomicBool,
    keys: Mutex<Vec<Key>>,
    users: Mutex<Vec<Weak<Record>>>,
    /// What a library's initialisers did, since the system will not run them again.
    journal: Mutex<Option<Vec<Step>>>,
}

/// Makes one registration again.
pub(super) type Step = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// The names that an owner has registered, each list sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registrations {
    /// Global functions.
    pub globals: Vec<String>,
    /// Type keys.
    pub types: Vec<String>,
    /// Symbols of the system lib.
    pub system_symbols: Vec<String>,
}

impl Owner {
    /// Owns what is registered outside any transaction.
    pub(crate) const HOST: Self = Self(None);

    /// A new owner, which errors call `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self::with_journal(name.into(), None)
    }

    /// An owner whose registrations can be made again after they have been withdrawn.
    pub(crate) fn of_library(name: String) -> Self {
        Self::with_journal(name, Some(Vec::new()))
    }

    fn with_journal(name: String, journal: Option<Vec<Step>>) -> Self {
        Self(Some(Arc::new(Record {
            name,
            retired: false.into(),
            has_served: false.into(),
            keys: Mutex::default(),
            users: Mutex::default(),
            journal: Mutex::new(journal),
        })))
    }

    /// The caller holds the loader's lock.
    pub(super) fn journal<R>(&self, access: impl FnOnce(&mut Option<Vec<Step>>) -> R) -> Option<R> {
        Some(access(&mut lock(&self.0.as_ref()?.journal)))
    }

    /// Drops its journal, after which its registrations cannot be replayed.
    pub(crate) fn forget_journal(&self) {
        let _no_fork = LoaderLock::acquire();
        drop(self.journal(Option::take));
    }

    /// Whether its registrations have ever taken effect.
    pub(crate) fn has_served(&self) -> bool {
        self.0.as_ref().is_some_and(|record| record.has_served.load(Ordering::Relaxed))
    }

    pub(super) fn set_served(&self) {
        self.0.iter().for_each(|record| record.has_served.store(true, Ordering::Relaxed));
    }

    /// The error for `rival`, which wants a name that this owner has. `taken` starts the message.
    pub(crate) fn clash(&self, taken: String, rival: &Owner) -> Error {
        let error = error!(RuntimeError, "{taken} by {self}, so {rival} cannot register it");
        match self != rival && self.to_string() == rival.to_string() {
            true => error.with_note("an earlier load of this file has the name: install the library as a reloadable plugin, and reload that"),
            false => error,
        }
    }

    pub(crate) fn is_host(&self) -> bool {
        self.0.is_none()
    }

    /// Whether its registrations have been withdrawn, or never took effect.
    pub fn is_retired(&self) -> bool {
        self.0.as_ref().is_some_and(|record| record.retired.load(Ordering::Relaxed))
    }

    /// Notes that `user` needs what this owner registered, for as long as `user` is not retired.
    pub fn add_user(&self, user: &Owner) {
        self.with_users(|users| users.extend(user.0.as_ref().map(Arc::downgrade)));
    }

    /// Whether any of its users is left.
    pub fn has_users(&self) -> bool {
        let is_active =
            |user: &Weak<Record>| user.upgrade().is_some_and(|user| !Self(Some(user)).is_retired());
        self.with_users(|users| users.iter().any(is_active)) == Some(true)
    }

    fn with_users<R>(&self, access: impl FnOnce(&mut Vec<Weak<Record>>) -> R) -> Option<R> {
        let _no_fork = LoaderLock::acquire();
        let mut users = lock(&self.0.as_ref()?.users);
        // A retired user stays, since the transaction that retired it may yet fail.
        users.retain(|user| user.strong_count() > 0);
        Some(access(&mut users))
    }

    pub(super) fn set_retired(&self, retired: bool) {
        self.0.iter().for_each(|record| record.retired.store(retired, Ordering::Relaxed));
    }

    pub(super) fn add_key(&self, key: &Key) {
        self.0.iter().for_each(|record| lock(&record.keys).push(key.clone()));
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        // `fork` waits for this lock, and for the loader's, under which the keys are changed.
        let _no_fork = super::freeze();
        self.0.as_ref().map_or_else(Vec::new, |record| lock(&record.keys).clone())
    }

    pub(super) fn forget_keys(&self) {
        self.0.iter().for_each(|record| *lock(&record.keys) = Vec::new());
    }

    /// What it has registered and still owns.
    pub fn registrations(&self) -> Registrations {
        let keys = self.keys();
        let owned = |key: &&Key| {
            super::get(key.space, &key.name, |entry| entry.involves(self)) == Some(true)
        };
        let names = |space| {
            let keys = keys.iter().filter(|key| key.space == space).filter(owned);
            let mut names: Vec<String> =
                keys.map(|key| String::from_utf8_lossy(&key.name).into_owned()).collect();
            names.sort_unstable();
            names.dedup();
            names
        };
        Registrations {
            globals: [names(Space::Global), names(Space::Mirrored)].concat(),
            types: names(Space::Type),
            system_symbols: names(Space::SystemSymbol),
        }
    }
}

impl PartialEq for Owner {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_ref().map_or("the program", |record| &record.name))
    }
}
