//! Hashing and equality of map keys. C++ searches our maps, so these match it bit for bit.

use super::key_hooks;
use crate::{Result, Value};
use opdock_abi::*;

/// `word % (2^31 - 1)`, in half the time that the `%` operator takes.
#[inline]
fn modulo_prime(word: u64) -> u64 {
    const PRIME: u64 = (1 << 31) - 1;
    let fold = |word: u64| (word & PRIME) + (word >> 31);
    let folded = fold(fold(word));
    folded.min(folded.wrapping_sub(PRIME))
}

/// The ABI's hash of a byte string.
#[inline]
pub fn bytes_hash(bytes: &[u8]) -> u64 {
    let mix =
        |hash: u64, word| modulo_prime(hash.wrapping_mul(1_099_511_628_211).wrapping_add(word));
    let (words, rest) = bytes.as_chunks::<8>();
    let hash = words.iter().map(|word| u64::from_le_bytes(*word)).fold(0, mix);
    match (rest.len(), bytes.last_chunk::<8>()) {
        (0, _) => hash,
        (len, Some(last)) => mix(hash, u64::from_le_bytes(*last) >> (64 - 8 * len)),
        (_, None) => {
            mix(hash, rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
        }
    }
}

/// The ABI's way to fold a value into a hash.
#[inline]
pub fn combine_hashes(hash: u64, value: u64) -> u64 {
    hash ^ value.wrapping_add(0x9e37_79b9).wrapping_add(hash << 6).wrapping_add(hash >> 2)
}

/// A key that is being looked for. Its text is cached, as a C string needs a `strlen` each time.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    key: &'a Value,
    text: Option<(i32, &'a [u8])>,
}

impl<'a> Wanted<'a> {
    #[inline(always)]
    pub(super) fn new(key: &'a Value) -> Self {
        Self { key, text: key.text() }
    }

    pub(super) fn value(self) -> &'a Value {
        self.key
    }

    /// The hash, unless only a hook can give it.
    #[inline(always)]
    pub(super) fn hash_without_hook(self) -> Option<u64> {
        if let Some((kind, bytes)) = self.text {
            return Some(combine_hashes(kind as u64, bytes_hash(bytes)));
        }
        let (type_index, bits) = identity(self.key);
        (!key_hooks::has_hash(type_index)).then(|| combine_hashes(type_index as u64, bits))
    }

    /// Whether the two are the same, unless only a hook can say.
    #[inline(always)]
    pub(super) fn matches_without_hook(self, other: &Value) -> Option<bool> {
        if let Some((kind, bytes)) = self.text {
            return Some(other.text() == Some((kind, bytes)));
        }
        let (ours, theirs) = (identity(self.key), identity(other));
        let needs_hook = ours.0 == theirs.0 && ours != theirs && key_hooks::has_equal(ours.0);
        (!needs_hook).then_some(ours == theirs)
    }

    #[inline(always)]
    pub(super) fn hash(self) -> Result<u64> {
        self.hash_without_hook().map_or_else(|| hash_by_hook(self.key), Ok)
    }

    #[inline(always)]
    pub(super) fn matches(self, other: &Value) -> Result<bool> {
        self.matches_without_hook(other).map_or_else(|| equal_by_hook(self.key, other), Ok)
    }
}

/// The hash of a key. Fails only if its type has a hash function of its own, and that fails.
#[inline]
pub fn key_hash(key: &Value) -> Result<u64> {
    Wanted::new(key).hash()
}

/// Whether two keys are the same: text by content, objects by identity unless their type says
/// otherwise, and the rest by type and bits.
#[inline]
pub fn key_eq(a: &Value, b: &Value) -> Result<bool> {
    Wanted::new(a).matches(b)
}

fn hash_by_hook(key: &Value) -> Result<u64> {
    let (type_index, bits) = identity(key);
    let payload = key_hooks::hash(type_index, key).unwrap_or(Ok(bits))?;
    Ok(combine_hashes(type_index as u64, payload))
}

/// A key's type and bits. An argument that C++ passed with `std::move` stands for its object.
#[inline]
fn identity(key: &Value) -> (i32, u64) {
    match key.as_object().filter(|_| key.type_index() == kTVMFFIObjectRValueRef) {
        Some(object) => (object.type_index(), object.as_raw().addr() as u64),
        None => (key.type_index(), key.as_raw().v_uint64),
    }
}

fn equal_by_hook(a: &Value, b: &Value) -> Result<bool> {
    key_hooks::equal(identity(a).0, a, b).unwrap_or(Ok(false))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_quick_remainder_is_the_remainder() {
        const PRIME: u64 = 2_147_483_647;
        let edges = [0, PRIME, 2 * PRIME, PRIME * PRIME, PRIME << 31, u64::MAX / PRIME * PRIME];
        let near =
            edges.into_iter().flat_map(|edge| (-4..=4).map(move |by| edge.wrapping_add_signed(by)));
        let spread = (0..100_000_u64).map(|at| at.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        for word in near.chain(spread) {
            assert_eq!(super::modulo_prime(word), word % PRIME, "{word}");
        }
    }
}
