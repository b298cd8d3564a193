//! Every name in the process: global functions, type keys, and system and context symbols.

mod edit;
mod owner;
pub(crate) mod pending;
mod readers;
mod sync;
mod table;
#[cfg(test)]
mod table_tests;
mod transaction;

pub(crate) use edit::{Details, IfTaken, Registered, clash};
pub use owner::{Owner, Registrations};
pub(crate) use table::{Key, Space};
pub use transaction::transaction;
pub(crate) use transaction::{AFTERWARDS, Independent, check};

use edit::Edit;
use opdock_core::{Function, Result, Value};
use std::collections::BTreeMap;
use std::sync::LazyLock;
use table::Table;

static TABLE: LazyLock<Table<Registered>> = LazyLock::new(Table::new);

/// A number that grows whenever any name changes. It is `None` inside a transaction, whose changes
/// other threads may never see.
#[inline]
pub fn generation() -> Option<u64> {
    (!pending::is_open()).then(|| TABLE.generation())
}

/// Reads what a name holds, as this thread's transaction would leave it. `read` must be quick.
#[inline]
pub(crate) fn get<R>(space: Space, name: &[u8], read: impl FnOnce(&Registered) -> R) -> Option<R> {
    crate::host::start();
    if pending::any_open()
        && let Some(staged) = pending::staged(space, name)
    {
        return staged.as_ref().map(read);
    }
    TABLE.get(space, name, read)
}

#[inline]
pub(crate) fn function(name: &[u8]) -> Option<Function> {
    get(Space::Global, name, |entry| entry.value.downcast_ref().cloned())?
}

/// Who has registered the global function `name`.
pub(crate) fn owner_of(name: &[u8]) -> Option<Owner> {
    let owner = |space| get(space, name, |entry| entry.owner.clone());
    owner(Space::Mirrored).or_else(|| owner(Space::Global))
}

/// In a transaction, a clash is reported when that ends: an error here would become a C++
/// exception inside the system's loader, and abort the process.
pub(crate) fn set(space: Space, name: &[u8], entry: Registered, if_taken: IfTaken) -> Result<()> {
    log!(TRACE, "registering {space:?} `{}`", name.escape_ascii());
    change(Key::new(space, name), Edit::Set(entry, if_taken)).map(drop)
}

/// Like [`set`], for a value that has no documentation or metadata.
pub(crate) fn set_value(space: Space, name: &[u8], value: Value, if_taken: IfTaken) -> Result<()> {
    set(space, name, Registered::new(value, None), if_taken)
}

/// Sets a name unless it is set, outside any transaction, and returns what it holds.
pub(crate) fn set_for_good(space: Space, name: &[u8], value: Value) -> Value {
    let (key, mut writer) = (Key::new(space, name), TABLE.write());
    if let Some(entry) = writer.get(&key) {
        return entry.value.clone();
    }
    writer.commit([(key, Some(Registered::new(value.clone(), None)))].into_iter());
    value
}

/// Says whether the name was there.
pub(crate) fn remove(space: Space, name: &[u8]) -> Result<bool> {
    change(Key::new(space, name), Edit::Remove)
}

/// Sets or removes a name in this thread's transaction, and leaves the journal to the caller.
pub(crate) fn stage(key: Key, new: Option<(Registered, IfTaken)>) {
    pending::stage(key, new.map_or(Edit::Remove, |(entry, rule)| Edit::Set(entry, rule)));
}

fn change(key: Key, edit: Edit) -> Result<bool> {
    crate::host::start();
    if pending::is_open() {
        let stage = move || pending::stage(key.clone(), edit.clone());
        let was_there = stage();
        pending::record(move || Ok(_ = stage()));
        return Ok(was_there);
    }
    let mut writer = TABLE.write();
    let new = edit.apply(&key, writer.get(&key))?;
    let old = writer.commit([(key, new)].into_iter());
    // A function's deleter may come back here.
    drop(writer);
    Ok(!old.is_empty())
}

/// The names in a space that start with `prefix`, sorted, with what they all held at one moment.
pub(crate) fn entries(space: Space, prefix: &[u8]) -> BTreeMap<Vec<u8>, Value> {
    crate::host::start();
    let is_wanted = |key: &Key| key.space == space && key.name.starts_with(prefix);
    let mut found: BTreeMap<_, _> = TABLE
        .write()
        .iter()
        .filter(|(key, _)| is_wanted(key))
        .map(|(key, entry)| (key.name.to_vec(), Some(entry.value.clone())))
        .collect();
    let staged = pending::all_staged(is_wanted).into_iter();
    found.extend(staged.map(|(key, entry)| (key.name.to_vec(), entry.map(|entry| entry.value))));
    found.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// The names in a space, sorted.
pub(crate) fn names(space: Space) -> Vec<Vec<u8>> {
    entries(space, b"").into_keys().collect()
}

/// What follows `prefix` in the names that are UTF-8, sorted.
pub(crate) fn names_after(space: Space, prefix: &str) -> Vec<String> {
    let rest = |name: &Vec<u8>| Some(str::from_utf8(name).ok()?.strip_prefix(prefix)?.to_owned());
    entries(space, prefix.as_bytes()).keys().filter_map(rest).collect()
}

/// Keeps writers out while the result lives.
pub(crate) fn freeze() -> impl Sized {
    TABLE.write()
}

pub(crate) fn forget_readers() {
    TABLE.forget_readers();
}
