//! The type table: an index for each key, and the descriptions and attributes that go with it.
//!
//! An index is never reused, since objects carry it. The registry decides whether a key can be
//! looked up, so keys come and go with their libraries.

mod attributes;
mod description;
mod kept;
mod members;
mod staged;
mod staging;

pub(crate) use attributes::{column, set_attribute};
pub(crate) use members::{add_field, add_method, set_metadata};
pub(crate) use staged::Staged;
pub(crate) use staging::clashes;

use crate::locks::lock;
use crate::registry::{self, IfTaken, Owner, Space, pending};
use attributes::Column;
use description::Description;
use kept::Kept;
use opdock_abi::*;
use opdock_core::{Result, ensure, error};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard};

/// The size of `INFOS`, whose untouched pages cost no memory.
const MAX_TYPES: usize = 1 << 20;

/// Users store structural hashes, so a key hashes as it does under the reference on Linux.
const KEY_HASH_SEED: u64 = 0xc70f_6907;

static INFOS: [AtomicPtr<TVMFFITypeInfo>; MAX_TYPES] =
    [const { AtomicPtr::new(std::ptr::null_mut()) }; _];

struct Record {
    key: String,
    parent: i32,
    /// Indices set aside for descendants, which lets C++ test for them by range.
    spare_indices: Range<i32>,
    description: Description,
    described_by: Option<Owner>,
    /// Whether the description is a built-in one, which any other may override.
    is_built_in: bool,
}

pub(crate) struct Store {
    records: BTreeMap<i32, Record>,
    indices: BTreeMap<Vec<u8>, i32>,
    next_index: i32,
    columns: BTreeMap<Vec<u8>, Column>,
    kept: Kept,
}

// SAFETY: its pointers are to memory that is never freed and belongs to no thread.
unsafe impl Send for Store {}

static STORE: Mutex<Store> = Mutex::new(Store {
    records: BTreeMap::new(),
    indices: BTreeMap::new(),
    next_index: kTVMFFIDynObjectBegin,
    columns: BTreeMap::new(),
    kept: Kept::new(),
});

/// Keeps other writers out while the result lives.
pub(crate) fn freeze() -> MutexGuard<'static, Store> {
    lock(&STORE)
}

fn store() -> MutexGuard<'static, Store> {
    crate::host::start();
    freeze()
}

/// The record of a type, as this thread's open transaction would leave it. Null if there is none.
#[inline]
pub(crate) fn info(index: i32) -> *const TVMFFITypeInfo {
    crate::host::start();
    if pending::any_open()
        && let Some(draft) = staging::draft_info(index)
    {
        return draft;
    }
    INFOS.get(index as usize).map_or(std::ptr::null(), |info| info.load(Ordering::Acquire))
}

#[inline]
pub(crate) fn index_of(key: &[u8]) -> Option<i32> {
    registry::get(Space::Type, key, |entry| entry.value.as_raw().v_uint64 as i32)
}

/// What a caller says of a type when it asks for an index.
#[derive(Clone, Copy)]
pub(crate) struct TypeRequest<'a> {
    pub(crate) key: &'a [u8],
    /// Negative for a type whose index the ABI does not fix.
    pub(crate) fixed_index: i32,
    /// Negative for a root.
    pub(crate) parent: i32,
    pub(crate) spare_indices: i32,
}

/// The index of a type, which is allocated the first time.
pub(crate) fn declare(declaration: TypeRequest<'_>) -> Result<i32> {
    let (index, parent) = {
        let mut store = store();
        let known = store.indices.get(declaration.key).copied();
        let index = known.map_or_else(|| store.allocate(declaration), Ok)?;
        (index, store.record(index)?.parent)
    };
    // TVM has a class that takes the key of its own base.
    if ![parent, index].contains(&declaration.parent) && index >= kTVMFFIDynObjectBegin {
        let key = declaration.key.escape_ascii();
        let clash =
            error!(RuntimeError, "the type `{key}` is already registered with another base type");
        if let Err(clash) = pending::fail_for_good(clash) {
            log!(WARN, "{clash}");
        }
    }
    if index_of(declaration.key).is_none() || pending::owner().is_some() {
        registry::set_value(Space::Type, declaration.key, index.into(), IfTaken::Share)?;
    }
    Ok(index)
}

impl Store {
    fn record(&mut self, index: i32) -> Result<&mut Record> {
        self.records
            .get_mut(&index)
            .ok_or_else(|| error!(ValueError, "there is no type with index {index}"))
    }

    fn choose_index(
        &mut self,
        TypeRequest { fixed_index, parent, .. }: TypeRequest<'_>,
        count: i32,
    ) -> Result<i32> {
        if fixed_index >= 0 {
            let free =
                fixed_index < kTVMFFIDynObjectBegin && !self.records.contains_key(&fixed_index);
            ensure!(free, ValueError, "the fixed type index {fixed_index} is not available");
            return Ok(fixed_index);
        }
        let spare = self.records.get_mut(&parent).map(|parent| &mut parent.spare_indices);
        let next = match spare {
            Some(spare) if spare.len() >= count as usize => &mut spare.start,
            _ => &mut self.next_index,
        };
        ensure!(
            *next as usize + count as usize <= MAX_TYPES,
            RuntimeError,
            "the limit of {MAX_TYPES} type indices is reached"
        );
        *next += count;
        Ok(*next - count)
    }

    fn allocate(&mut self, declaration: TypeRequest<'_>) -> Result<i32> {
        let TypeRequest { key, parent, fixed_index, .. } = declaration;
        let mut ancestors = Vec::new();
        let mut ancestor = parent;
        while ancestor >= 0 {
            let record = self.record(ancestor)?;
            ancestors.insert(0, record.description.info());
            ancestor = record.parent;
        }
        let count =
            if fixed_index >= 0 { 1 } else { declaration.spare_indices.max(0).saturating_add(1) };
        let index = self.choose_index(declaration, count)?;
        let identity = TVMFFITypeInfo {
            type_index: index,
            type_depth: ancestors.len() as i32,
            type_key: self.kept.text(key),
            type_ancestors: self.kept.slice(ancestors),
            type_key_hash: murmur2::murmur64a(key, KEY_HASH_SEED),
            num_fields: 0,
            num_methods: 0,
            fields: std::ptr::null(),
            methods: std::ptr::null(),
            metadata: std::ptr::null(),
        };
        let description = Description::new(identity, &mut self.kept);
        INFOS[index as usize].store(description.info().cast_mut(), Ordering::Release);
        self.indices.insert(key.to_vec(), index);
        let (key, spare_indices) =
            (String::from_utf8_lossy(key).into_owned(), index + 1..index + count);
        let (described_by, is_built_in) = (None, false);
        let record = Record { key, parent, spare_indices, description, described_by, is_built_in };
        self.records.insert(index, record);
        Ok(index)
    }
}

pub(crate) fn register_static_types() {
    for &(fixed_index, key) in STATIC_TYPE_KEYS {
        let parent = if fixed_index > kTVMFFIObject { kTVMFFIObject } else { -1 };
        if let Err(error) =
            declare(TypeRequest { key: key.as_bytes(), fixed_index, parent, spare_indices: 0 })
        {
            log!(ERROR, "cannot register the type `{key}`: {error}");
        }
    }
}
