//! A hash by content that agrees with [`equal`](crate::equal).

use crate::depth::deeper;
use crate::hooks;
use crate::lent::lend;
use crate::node::{Child, Node, Place, children, remember, type_index};
use foldhash::HashMap;
use opdock_core::abi::*;
use opdock_core::internal::{bytes_hash, combine_hashes, try_collect};
use opdock_core::{Function, Object, Result, Value, ensure};

/// A hash of a value's content. Values that are [`equal`](crate::equal) hash alike, even with
/// cycles. Fails if a hook does, if a type has its own equality or order but no `__ffi_hash__`, or
/// if the value is nested deeper than [`MAX_DEPTH`](crate::MAX_DEPTH).
pub fn hash(value: &Value) -> Result<u64> {
    Hasher::default().value(value).map(|hashed| hashed.hash)
}

/// `seed`, with each of `parts` mixed in.
pub(crate) fn mix(seed: u64, parts: impl IntoIterator<Item = u64>) -> u64 {
    parts.into_iter().fold(seed, combine_hashes)
}

/// The hash of a value that is no object, or is text, an integer or a shape.
#[inline]
pub(crate) fn hash_plain(value: &Value) -> Result<Option<u64>> {
    const LONGEST_SMALL_BYTES: usize = 7;
    let (tag, payload) = match Node::of(value) {
        Node::Float(number) if number.is_nan() => (kTVMFFIFloat, 0x7ff8 << 48),
        Node::String(text) => (kTVMFFIStr, bytes_hash(text)),
        Node::Bytes(bytes) if bytes.len() > LONGEST_SMALL_BYTES => {
            (kTVMFFIBytes, bytes_hash(bytes))
        }
        Node::Bytes(bytes) => (kTVMFFISmallBytes, bytes_hash(bytes)),
        Node::Integer(words @ [_, _, ..]) => {
            let bytes = try_collect(words.iter().flat_map(|word| word.to_le_bytes()).map(Ok))?;
            (kTVMFFIBigInt, bytes_hash(&bytes))
        }
        Node::Shape(dims) => {
            let seed = mix(value.get::<Object>()?.type_info()?.key_hash(), [dims.len() as u64]);
            return Ok(Some(mix(seed, dims.iter().map(|dim| dim.cast_unsigned()))));
        }
        _ if value.as_object().is_some() => return Ok(None),
        _ => (type_index(value), value.clone().as_raw().v_uint64),
    };
    Ok(Some(combine_hashes(tag as u64, payload)))
}

/// A part that leads to a cycle hashes as a constant, as equal cycles may be unrolled differently.
#[derive(Clone, Copy)]
struct Hashed {
    hash: u64,
    leads_to_cycle: bool,
}

const CYCLE: Hashed = Hashed { hash: 0, leads_to_cycle: true };

#[derive(Default)]
struct Hasher {
    known: HashMap<Object, Hashed>,
    /// Counts parts that lead to a cycle, through hooks too.
    cycles_met: usize,
}

impl Hasher {
    fn part(&mut self, value: &Value) -> Result<u64> {
        let hashed = self.value(value)?;
        self.cycles_met += usize::from(hashed.leads_to_cycle);
        Ok(if hashed.leads_to_cycle { CYCLE.hash } else { hashed.hash })
    }

    fn value(&mut self, value: &Value) -> Result<Hashed> {
        let is_zero = matches!(Node::of(value), Node::Float(0.0));
        let plain = if is_zero { hash_plain(&0.0.into()) } else { hash_plain(value) };
        if let Some(hash) = plain? {
            return Ok(Hashed { hash, leads_to_cycle: false });
        }
        let object: Object = value.get()?;
        if let Some(known) = self.known.get(&object) {
            return Ok(*known);
        }
        remember(&mut self.known, object.clone(), CYCLE)?;
        let cycles_before = self.cycles_met;
        let hash = deeper(|| self.object(value, &object))?;
        let hashed = Hashed { hash, leads_to_cycle: self.cycles_met != cycles_before };
        remember(&mut self.known, object, hashed)?;
        Ok(hashed)
    }

    fn object(&mut self, value: &Value, object: &Object) -> Result<u64> {
        let info = object.type_info()?;
        if let Some(hook) = hooks::HASH.of(object)? {
            return lend(self, |lent| {
                let part = Function::new(move |part: &Value| {
                    lent.with(|this| this.part(part).map(u64::cast_signed))
                });
                Ok(hook.call_as::<i128>((value, part))? as u64)
            });
        }
        ensure!(
            hooks::EQUAL.of(object)?.or(hooks::COMPARE.of(object)?).is_none(),
            ValueError,
            "cannot hash a `{}`: it has __ffi_eq__ or __ffi_compare__ but not __ffi_hash__",
            info.key()
        );
        let hidden = kTVMFFIFieldFlagBitMaskHashOff | kTVMFFIFieldFlagBitMaskCompareOff;
        let hash_child = |Child { place, value }: Child| match place {
            Place::Entry(key) => Ok(mix(self.part(&key)?, [self.part(&value)?])),
            _ => self.part(&value),
        };
        let mut parts = try_collect(children(value, hidden)?.into_iter().map(hash_child))?;
        if let Node::Mapping(_) = Node::of(value) {
            parts.sort_unstable();
        }
        Ok(mix(mix(info.key_hash(), [parts.len() as u64]), parts))
    }
}
