//! Every name in the process: global functions, type keys, and system and context symbols.

mod edit;
mod owner;
mod readers;
mod sync;
mod table;
#[cfg(test)]
mod table_tests;
pub(crate) mod transactions;

pub(crate) use edit::{Details, Entry, IfTaken};
pub use owner::{Owner, Registrations};
pub(crate) use table::Space;
pub use transactions::transaction;

use edit::Edit;
use opdock_core::{Function, Result};
use std::sync::LazyLock;
use table::{Key, Table};

static TABLE: LazyLock<Table<Entry>> = LazyLock::new(Table::new);

/// Reads what a name holds, as this thread's open transaction would leave it. `read` is quick.
#[inline]
pub(crate) fn get<R>(space: Space, name: &[u8], read: impl FnOnce(&Entry) -> R) -> Option<R> {
    crate::host::start();
    if transactions::any_open()
        && let Some(staged) = transactions::staged(space, name)
    {
        return staged.as_ref().map(read);
    }
    TABLE.get(space, name, read)
}

#[inline]
pub(crate) fn function(name: &[u8]) -> Option<Function> {
    get(Space::Global, name, |entry| entry.value.downcast_ref().cloned())?
}

/// In a transaction, a clash is reported when that ends: an error here would become a C++
/// exception inside the system's loader, and abort the process.
pub(crate) fn set(space: Space, name: &[u8], entry: Entry, if_taken: IfTaken) -> Result<()> {
    log!(TRACE, "registering {space:?} `{}`", name.escape_ascii());
    change(Key::new(space, name), Edit::Set(entry, if_taken)).map(drop)
}

/// Says whether the name was there.
pub(crate) fn remove(space: Space, name: &[u8]) -> Result<bool> {
    change(Key::new(space, name), Edit::Remove)
}

fn change(key: Key, edit: Edit) -> Result<bool> {
    crate::host::start();
    if transactions::is_open() {
        return Ok(transactions::stage(key, edit));
    }
    let mut writer = TABLE.write();
    let new = edit.apply(&key, writer.get(&key))?;
    let old = writer.commit([(key, new)].into_iter());
    // A function's deleter may come back here.
    drop(writer);
    Ok(!old.is_empty())
}

/// The names in a space, sorted.
pub(crate) fn names(space: Space) -> Vec<Vec<u8>> {
    crate::host::start();
    let mut keys: Vec<Key> = TABLE
        .write()
        .iter()
        .filter(|(key, _)| key.space == space)
        .map(|(key, _)| key.clone())
        .collect();
    transactions::overlay_keys(&mut keys);
    let mut names: Vec<Vec<u8>> =
        keys.iter().filter(|key| key.space == space).map(|key| key.name.to_vec()).collect();
    names.sort_unstable();
    names
}

/// Keeps writers out while the result lives.
pub(crate) fn freeze() -> impl Sized {
    TABLE.write()
}

pub(crate) fn forget_readers() {
    TABLE.forget_readers();
}
