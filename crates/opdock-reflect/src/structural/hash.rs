//! Structural hashes. Users store them, so what is mixed in, and in what order, must not change.

use super::{Parts, Region, Role, Structural, with_content};
use crate::depth::inside;
use crate::hash::{hash_plain, mix};
use crate::hooks;
use crate::node::{Node, Place, remember};
use foldhash::HashMap;
use opdock_core::internal::{bytes_hash, lock};
use opdock_core::{Function, Object, Result, TensorRef, Value};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub(super) fn hash(options: Structural, value: &Value) -> Result<u64> {
    Arc::new(Hasher { options, ..Hasher::default() }).value(value, options.outermost_region())
}

#[derive(Default)]
struct Hasher {
    options: Structural,
    records: Mutex<HashMap<Object, u64>>,
    variables_defined: AtomicU64,
    shared_nodes_met: AtomicU64,
}

impl Hasher {
    fn value(self: &Arc<Self>, value: &Value, region: Region) -> Result<u64> {
        if let Some(hash) = hash_plain(value)? {
            return Ok(hash);
        }
        let Some(object) = value.as_object() else { return Ok(0) };
        let seed = object.type_info()?.key_hash();
        inside(Arc::as_ptr(self), object, || match Node::of(value) {
            Node::Tensor(tensor) => self.tensor(seed, tensor),
            Node::Mapping(_) => self.mapping(seed, value, region),
            Node::Sequence(_) => {
                let items = Parts::of(value, region)?;
                self.add_all(mix(seed, [items.len() as u64]), &items)
            }
            _ => self.record(seed, value, object, region),
        })
    }

    fn add_all(self: &Arc<Self>, seed: u64, parts: &Parts<'_>) -> Result<u64> {
        (0..parts.len()).try_fold(seed, |hash, at| {
            parts.with(at, |part| self.add(hash, part, parts.region(at)))
        })
    }

    fn add(self: &Arc<Self>, hash: u64, part: &Value, region: Region) -> Result<u64> {
        Ok(mix(hash, [self.value(part, region)?]))
    }

    fn tensor(&self, seed: u64, tensor: &TensorRef) -> Result<u64> {
        let (shape, dtype) = (tensor.shape(), Value::from(tensor.dtype()).as_raw().v_uint64);
        let dims = shape.iter().map(|dim| *dim as u64);
        let hash = mix(seed, [shape.len() as u64].into_iter().chain(dims).chain([dtype]));
        if self.options.skip_tensor_content {
            return Ok(hash);
        }
        with_content(tensor, |bytes| Ok(mix(hash, [bytes_hash(bytes)])))
    }

    /// The hash of a key, if it has one that does not depend on the order of the entries.
    fn key(&self, place: &Place) -> Result<Option<u64>> {
        let Place::Entry(key) = place else { return Ok(None) };
        match Node::of(key) {
            Node::Record(object) => Ok(lock(&self.records).get(object).copied()),
            Node::Shape(_) => Ok(None),
            _ => hash_plain(key),
        }
    }

    /// Entries count in the order of their keys' hashes. Those that have no place in it do not.
    fn mapping(self: &Arc<Self>, seed: u64, value: &Value, region: Region) -> Result<u64> {
        let all = Parts::of(value, region)?;
        let (seed, mut entries) = (mix(seed, [all.len() as u64]), Vec::new());
        entries.try_reserve_exact(all.len())?;
        for at in 0..all.len() {
            entries.extend(self.key(&all.place(at))?.map(|key| (key, at)));
        }
        entries.sort_unstable_by_key(|(key, _)| *key);
        entries.chunk_by(|a, b| a.0 == b.0).try_fold(seed, |hash, tied| match tied {
            [(key, at)] => all.with(*at, |value| self.add(mix(hash, [*key]), value, region)),
            _ => Ok(mix(hash, [tied[0].0])),
        })
    }

    fn record(
        self: &Arc<Self>,
        seed: u64,
        value: &Value,
        object: &Object,
        region: Region,
    ) -> Result<u64> {
        let role = Role::declared(object)?;
        if let Some(known) = lock(&self.records).get(object) {
            return Ok(*known);
        }
        let content = match hooks::STRUCTURAL_HASH.of(object)? {
            Some(hook) => {
                let (this, region) = (self.clone(), region.within(role));
                // Python's integers are unbounded, so a hash may come back without its sign.
                let part = Function::new(move |part: &Value, hash: i128, mark: Region| {
                    this.add(hash as u64, part, region.of_part(mark)).map(u64::cast_signed)
                });
                hook.call_as::<i128>((object, seed.cast_signed(), part))? as u64
            }
            None => self.add_all(seed, &Parts::of(value, region)?)?,
        };
        let identity = match (role, region) {
            (Role::Variable, Region::Use) => Some(object.as_raw().addr() as u64),
            (Role::Variable, _) => Some(self.variables_defined.fetch_add(1, Relaxed)),
            (Role::Shared, _) => Some(self.shared_nodes_met.fetch_add(1, Relaxed)),
            _ => None,
        };
        let hash = mix(content, identity);
        remember(&mut lock(&self.records), object.clone(), hash)?;
        Ok(hash)
    }
}
