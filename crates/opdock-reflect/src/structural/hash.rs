//! Structural hashes. Users store them, so what is mixed in, and in what order, must not change.

use super::{IGNORED, Region, Role, Structural, with_content};
use crate::depth::inside;
use crate::hash::{hash_plain, mix};
use crate::hooks;
use crate::lent::lend;
use crate::node::{Node, fields, items, remember};
use foldhash::HashMap;
use opdock_core::internal::{bytes_hash, try_push};
use opdock_core::{Function, Object, Result, TensorRef, Value};

pub(super) fn hash(options: Structural, value: &Value) -> Result<u64> {
    let mut hasher = Hasher { options, ..Hasher::default() };
    hasher.id = (&raw const hasher).addr();
    hasher.value(value, options.outermost_region())
}

#[derive(Default)]
struct Hasher {
    id: usize,
    options: Structural,
    records: HashMap<Object, u64>,
    variables_defined: u64,
    shared_nodes_met: u64,
}

/// The count before this one more.
fn next(count: &mut u64) -> u64 {
    std::mem::replace(count, *count + 1)
}

impl Hasher {
    #[inline(always)]
    fn value(&mut self, value: &Value, region: Region) -> Result<u64> {
        match Node::of(value) {
            Node::Record(object) => match self.records.get(object) {
                Some(known) => Ok(*known),
                None => self.record(object, region),
            },
            _ => self.built_in(value, region),
        }
    }

    /// The hash of a value of one of the ABI's own types.
    fn built_in(&mut self, value: &Value, region: Region) -> Result<u64> {
        if let Some(hash) = hash_plain(value)? {
            return Ok(hash);
        }
        let Some(object) = value.as_object() else { return Ok(0) };
        let seed = object.type_info()?.key_hash();
        inside(self.id, object, || match Node::of(value) {
            Node::Tensor(tensor) => self.tensor(seed, tensor),
            Node::Mapping(_) => self.mapping(seed, value, region),
            _ => {
                let items = items(value)?;
                let seed = mix(seed, [items.len() as u64]);
                items.iter().try_fold(seed, |hash, item| self.add(hash, item, region))
            }
        })
    }

    #[inline(always)]
    fn add(&mut self, hash: u64, part: &Value, region: Region) -> Result<u64> {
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
    fn key(&self, key: &Value) -> Result<Option<u64>> {
        match Node::of(key) {
            Node::Record(object) => Ok(self.records.get(object).copied()),
            Node::Shape(_) => Ok(None),
            _ => hash_plain(key),
        }
    }

    /// Entries count in the order of their keys' hashes. One whose key has no hash is left out,
    /// and so are the values of keys whose hashes tie.
    #[inline(never)]
    fn mapping(&mut self, seed: u64, value: &Value, region: Region) -> Result<u64> {
        let all = value.try_entries()?.unwrap_or_default();
        let (seed, mut entries) = (mix(seed, [all.len() as u64]), Vec::new());
        for (key, value) in &all {
            self.key(key)?.into_iter().try_for_each(|key| try_push(&mut entries, (key, value)))?;
        }
        entries.sort_unstable_by_key(|(key, _)| *key);
        entries.chunk_by(|a, b| a.0 == b.0).try_fold(seed, |hash, tied| match tied {
            [(key, value)] => self.add(mix(hash, [*key]), value, region),
            _ => Ok(mix(hash, [tied[0].0])),
        })
    }

    fn record(&mut self, object: &Object, region: Region) -> Result<u64> {
        let info = object.type_info()?;
        let (role, mut hash) = (Role::declared(info)?, info.key_hash());
        let within = region.within(role);
        let content = inside(self.id, object, || {
            if let Some(hook) = hooks::STRUCTURAL_HASH.of(object)? {
                return self.ask(&hook, object, hash, within);
            }
            for field in fields(info, IGNORED) {
                hash = self.add(hash, &field.get(object)?, within.of_field(field))?;
            }
            Ok(hash)
        })?;
        let identity = match (role, region) {
            (Role::Variable, Region::Use) => Some(object.as_raw().addr() as u64),
            (Role::Variable, _) => Some(next(&mut self.variables_defined)),
            (Role::Shared, _) => Some(next(&mut self.shared_nodes_met)),
            _ => None,
        };
        let hash = mix(content, identity);
        remember(&mut self.records, object.clone(), hash).map(|_| hash)
    }

    #[inline(never)]
    fn ask(&mut self, hook: &Function, object: &Object, seed: u64, region: Region) -> Result<u64> {
        lend(self, |lent| {
            // Python's integers are unbounded, so a hash may come back without its sign.
            let part = Function::new(move |part: &Value, hash: i128, mark: Region| {
                let hash = lent.with(|this| this.add(hash as u64, part, region.of_part(mark)));
                hash.map(u64::cast_signed)
            });
            Ok(hook.call_as::<i128>((object, seed.cast_signed(), part))? as u64)
        })
    }
}
