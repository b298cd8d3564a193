//! Type attributes: for each name, a column of values by type index, at a stable address.

use super::kept::{Kept, Published};
use super::{Staged, Store, store};
use crate::host::is_starting;
use crate::registry::{Owner, pending};
use opdock_abi::*;
use opdock_core::{Result, Value, ensure};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

/// Rust object types list their fields here, private ones included.
const LAYOUT: &[u8] = b"__opdock_layout__";

pub(super) struct Column {
    raw: *const TVMFFITypeAttrColumn,
    cells: Published<TVMFFIAny>,
    pub(super) owners: BTreeMap<i32, Owner>,
    /// The built-in values. They have no owner, so any other registration overrides them.
    built_in: BTreeMap<i32, TVMFFIAny>,
}

impl Column {
    fn new(kept: &mut Kept) -> Self {
        let raw = kept.slice(vec![TVMFFITypeAttrColumn {
            data: std::ptr::null(),
            size: 0,
            begin_index: 0,
        }]);
        // SAFETY: the column lives for ever, is empty, and is written only through `cells`.
        let cells = unsafe { Published::new(&raw mut (*raw).data, &raw mut (*raw).size) };
        Self { raw, cells, owners: BTreeMap::new(), built_in: BTreeMap::new() }
    }

    fn get(&self, index: i32) -> Option<&Value> {
        // SAFETY: a value that has been in a cell is never released.
        let values = unsafe { Value::borrow_raw(self.cells.items()) };
        values.get(index as usize).filter(|value| !value.is_none())
    }

    /// Readers take no lock. A cell is changed in place only if no order of reading its two words
    /// can pair a tag with a payload of another type.
    fn write(&mut self, index: i32, new: TVMFFIAny, kept: &mut Kept) {
        let at = index as usize;
        self.cells.extend_to(at + 1, TVMFFIAny::NONE, kept);
        let old = self.cells.items()[at];
        let same_tag = (old.type_index, old.small_str_len) == (new.type_index, new.small_str_len);
        if old == TVMFFIAny::NONE || same_tag || old.v_uint64 == new.v_uint64 {
            if let Some(cell) = self.cells.address(at) {
                // SAFETY: a cell is two aligned words, which readers load whole.
                let [tag, payload] = unsafe { &*cell.cast::<[AtomicU64; 2]>() };
                payload.store(new.v_uint64, Ordering::Release);
                tag.store(
                    u64::from(new.type_index as u32) | u64::from(new.small_str_len) << 32,
                    Ordering::Release,
                );
            }
        } else {
            let mut cells = self.cells.items().to_vec();
            cells[at] = new;
            self.cells.replace(&cells, kept);
        }
    }

    /// Empties a cell, or gives it back the value that it started with.
    pub(super) fn withdraw(&mut self, index: i32, kept: &mut Kept) {
        self.owners.remove(&index);
        // Only the tag changes, so withdrawing and restoring a value never copies the column.
        let old = self.cells.items().get(index as usize).unwrap_or(&TVMFFIAny::NONE);
        let empty = TVMFFIAny { v_uint64: old.v_uint64, ..TVMFFIAny::NONE };
        self.write(index, self.built_in.get(&index).copied().unwrap_or(empty), kept);
    }
}

impl Store {
    pub(super) fn write_attribute(
        &mut self,
        name: &[u8],
        index: i32,
        value: &Value,
        owner: &Owner,
    ) {
        let Some(column) = self.columns.get_mut(name) else { return };
        let value = self.kept.value(value);
        column.write(index, value, &mut self.kept);
        if is_starting() {
            column.built_in.insert(index, value);
        } else {
            column.owners.insert(index, owner.clone());
        }
    }

    /// Says whether the cell is empty. Fails if it may not be replaced.
    fn check_attribute(
        &mut self,
        name: &[u8],
        index: i32,
        value: &Value,
        owner: &Owner,
    ) -> Result<bool> {
        let key = self.record(index)?.key.clone();
        let column = &self.columns[name];
        let staged = pending::find_type_edit(|edit| edit.attribute_owner(name, index));
        let Some(holder) = staged.as_ref().or(column.owners.get(&index)) else { return Ok(true) };
        let shown = name.escape_ascii();
        if !holder.is_retired() {
            let taken = format!(
                "TypeAttr `{shown}` is already registered for type index {index} (`{key}`)"
            );
            return Err(holder.clash(taken, owner));
        }
        if let Some(old) = column.get(index).filter(|_| name == LAYOUT) {
            ensure!(
                old.as_string_bytes() == value.as_string_bytes(),
                RuntimeError,
                "{}",
                super::staging::layout_changed(&key, holder)
            );
        }
        Ok(false)
    }
}

pub(crate) fn column(name: &[u8]) -> *const TVMFFITypeAttrColumn {
    store().columns.get(name).map_or(std::ptr::null(), |column| column.raw)
}

/// With the index of `None`, this only makes sure that the column exists.
pub(crate) fn set_attribute(index: i32, name: &[u8], value: &Value) -> Result<()> {
    let (name, value) = (name.to_vec(), value.clone());
    set(index, &name, &value)?;
    pending::record(move || match is_left_over(index, &name) {
        true => Ok(()),
        false => set(index, &name, &value),
    });
    Ok(())
}

/// Whether a cell still has the value that this owner gave it in an earlier transaction.
fn is_left_over(index: i32, name: &[u8]) -> bool {
    let holder = store().columns.get(name).and_then(|column| column.owners.get(&index).cloned());
    holder == pending::owner()
        && pending::find_type_edit(|edit| edit.attribute_owner(name, index)).is_none()
}

fn set(index: i32, name: &[u8], value: &Value) -> Result<()> {
    let store = &mut *store();
    if !store.columns.contains_key(name) {
        store.columns.insert(name.to_vec(), Column::new(&mut store.kept));
    }
    if index == kTVMFFINone {
        return Ok(());
    }
    let in_transaction = pending::owner();
    let owner = in_transaction.clone().unwrap_or(Owner::HOST);
    let is_empty = match store.check_attribute(name, index, value, &owner) {
        Ok(is_empty) => is_empty,
        Err(clash) => return pending::fail_this_time(clash),
    };
    // A library may read back the attributes of a type that it has just described, and which
    // nobody else can see yet. Those of other types wait.
    let is_private = is_empty && store.record(index)?.described_by.as_ref() == Some(&owner);
    let written = in_transaction.is_none() || is_private;
    if written {
        store.write_attribute(name, index, value, &owner);
    }
    let (name, value) = (name.to_vec(), value.clone());
    pending::with_type_edits(|edits| {
        edits.push(Staged::Attribute { name, index, value, owner, written })
    });
    Ok(())
}
