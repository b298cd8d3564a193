//! Changes to types inside a transaction.
//!
//! The first description of a type is written at once, since its key cannot be looked up yet.
//! A second one, as from a reload, is a draft that only its own thread sees until the commit.

use super::description::Part;
use super::{Staged, Store, freeze, store};
use crate::host::is_starting;
use crate::registry::{Owner, pending};
use opdock_abi::TVMFFITypeInfo;
use opdock_core::{Error, Result, error};

#[cold]
pub(super) fn draft_info(wanted: i32) -> Option<*const TVMFFITypeInfo> {
    pending::find_type_edit(|edit| match edit {
        Staged::Draft { index, description, .. } if *index == wanted => Some(description.info()),
        _ => None,
    })
}

/// Adds to the description that this thread should be writing.
pub(super) fn describe(index: i32, part: Part) -> Result<()> {
    pending::record(move || if is_left_over(index) { Ok(()) } else { add(index, part) });
    add(index, part)
}

/// Whether a type still has the description that this owner gave it in an earlier transaction.
fn is_left_over(wanted: i32) -> bool {
    let is_begun = |edit: &Staged| {
        matches!(edit, Staged::FirstDescription { index } if *index == wanted).then_some(())
    };
    pending::find_type_edit(is_begun).is_none()
        && store().records.get(&wanted).is_some_and(|it| it.described_by == pending::owner())
}

fn add(index: i32, part: Part) -> Result<()> {
    let store = &mut *store();
    let owner = pending::owner().unwrap_or(Owner::HOST);
    let (records, kept) = (&mut store.records, &mut store.kept);
    let Some(record) = records.get_mut(&index) else {
        let unknown = error!(ValueError, "there is no type with index {index}");
        return pending::fail_this_time(unknown);
    };
    if record.described_by.is_none() {
        (record.described_by, record.is_built_in) = (Some(owner.clone()), is_starting());
        pending::with_type_edits(|edits| edits.push(Staged::FirstDescription { index }));
    }
    // Outside a transaction, only the size is checked before a built-in description is replaced.
    if let Part::Metadata(metadata) = part
        && owner.is_host()
        && record.is_built_in
        && !is_starting()
        && record.description.size() == Some(metadata.total_size)
    {
        record.description.replace(None, kept);
        record.is_built_in = false;
    }
    if owner.is_host() || record.described_by.as_ref() == Some(&owner) {
        let added = record.description.add(part, &record.key, kept);
        return added.or_else(pending::fail_this_time);
    }
    let outcome = pending::with_type_edits(|edits| {
        let is_ours = |edit: &Staged| matches!(edit, Staged::Draft { index: at, owner: by, .. } if *at == index && *by == owner);
        let at = edits.iter().rposition(is_ours).unwrap_or(edits.len());
        if at == edits.len() {
            edits.push(Staged::Draft { index, owner, description: record.description.blank(kept) });
        }
        match &mut edits[at] {
            Staged::Draft { description, .. } => description.add(part, &record.key, kept),
            _ => Ok(()),
        }
    });
    outcome.unwrap_or(Ok(())).or_else(pending::fail_this_time)
}

pub(super) fn layout_changed(key: &str, previous: &Owner) -> String {
    format!(
        "the layout of the type `{key}` differs from that in {previous}, whose objects may still exist: \
         give the new type another key, or restart the process"
    )
}

/// Why the drafts among `edits` cannot replace what they describe.
pub(crate) fn clashes(edits: &[Staged]) -> Vec<Error> {
    let clash = |edit: &Staged| {
        let Staged::Draft { index, owner, description } = edit else { return None };
        let store = freeze();
        let record = store.records.get(index)?;
        let (key, previous) = (&record.key, record.described_by.as_ref()?);
        if !previous.is_retired() && !record.is_built_in {
            return Some(previous.clash(format!("the type `{key}` is already registered"), owner));
        }
        (!description.has_layout_of(&record.description))
            .then(|| layout_changed(key, previous).into())
    };
    edits.iter().filter_map(clash).collect()
}

impl Store {
    pub(crate) fn publish(&mut self, edits: Vec<Staged>, leaving: &[Owner]) {
        let mut leaving = leaving.to_vec();
        for edit in edits {
            match edit {
                Staged::Draft { index, owner, description } => {
                    if let Some(record) = self.records.get_mut(&index) {
                        record.description.replace(Some(&description), &mut self.kept);
                        // The attributes that an uninstalled build left on the type go now.
                        let previous = record.described_by.replace(owner);
                        let is_new = |it: &Owner| !it.is_host() && !leaving.contains(it);
                        leaving.extend(previous.filter(is_new));
                        record.is_built_in = false;
                    }
                }
                Staged::Attribute { name, index, value, owner, written: false } => {
                    self.write_attribute(&name, index, &value, &owner);
                }
                _ => {}
            }
        }
        leaving.iter().for_each(|owner| self.withdraw_attributes(owner));
    }

    /// Removes `owner`'s attributes, except on its own types, whose objects may still exist.
    fn withdraw_attributes(&mut self, owner: &Owner) {
        let is_foreign = |index: &i32| self.records[index].described_by.as_ref() != Some(owner);
        for column in self.columns.values_mut() {
            let owned = column
                .owners
                .iter()
                .filter(|(_, holder)| *holder == owner)
                .map(|(index, _)| *index);
            for index in owned.filter(is_foreign).collect::<Vec<_>>() {
                column.withdraw(index, &mut self.kept);
            }
        }
    }

    pub(crate) fn undo(&mut self, edits: &[Staged]) {
        for edit in edits {
            match edit {
                Staged::FirstDescription { index } => {
                    if let Some(record) = self.records.get_mut(index) {
                        record.description.replace(None, &mut self.kept);
                        record.described_by = None;
                    }
                }
                Staged::Attribute { name, index, written: true, .. } => {
                    if let Some(column) = self.columns.get_mut(name) {
                        column.withdraw(*index, &mut self.kept);
                    }
                }
                _ => {}
            }
        }
    }
}
