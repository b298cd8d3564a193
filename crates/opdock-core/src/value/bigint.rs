//! Integers of any size.

use crate::error::no_memory::{or_panic, try_collect};
use crate::object::alloc::{body, try_new_object_with_tail};
use crate::{Described, FromValue, Result, TypeSchema, Value};
use opdock_abi::*;
use std::array::from_fn;
use std::fmt;

/// An integer of any size, as two's-complement words with the least significant first.
#[derive(Clone, Debug)]
pub struct BigInt(Value);

impl BigInt {
    /// The integer with these words. An empty slice is zero. Panics if memory runs out.
    pub fn from_words(words: &[i64]) -> Self {
        or_panic(Self::try_from_words(words))
    }

    /// Like [`BigInt::from_words`], but fails with a `MemoryError` if memory runs out.
    pub fn try_from_words(mut words: &[i64]) -> Result<Self> {
        while let [rest @ .., top] = words
            && rest.last().is_some_and(|below| *top == below >> 63)
        {
            words = rest;
        }
        if words.len() <= 1 {
            return Ok(Self(words.first().copied().unwrap_or(0).into()));
        }
        let object = try_new_object_with_tail(kTVMFFIBigInt, size_of_val(words), |tail| {
            // SAFETY: the tail is aligned and has room for the words.
            unsafe { tail.cast::<i64>().copy_from_nonoverlapping(words.as_ptr(), words.len()) };
            words.len()
        })?;
        Ok(Self(object.into()))
    }

    /// The integer with these two's-complement bytes, the lowest first. Fails if memory runs out.
    pub fn from_signed_bytes(bytes: &[u8]) -> Result<Self> {
        let sign = bytes.last().map_or(0, |top| (top.cast_signed() >> 7).cast_unsigned());
        let word = |it: &[u8]| i64::from_le_bytes(from_fn(|at| *it.get(at).unwrap_or(&sign)));
        Self::try_from_words(&try_collect(bytes.chunks(8).map(word).map(Ok))?)
    }

    /// The fewest words that hold the integer.
    pub fn words(&self) -> &[i64] {
        self.0.integer_words().unwrap_or_default()
    }
}

impl Value {
    /// The words of an integer of either size, as in [`BigInt`].
    pub fn integer_words(&self) -> Option<&[i64]> {
        if self.type_index() == kTVMFFIInt {
            // SAFETY: the payload is one word.
            return Some(unsafe {
                std::slice::from_raw_parts((&raw const self.payload).cast(), 1)
            });
        }
        let count =
            body::<usize>(self.as_object().filter(|o| o.type_index() == kTVMFFIBigInt)?.as_raw());
        // SAFETY: a big integer is a count followed by that many words, and never changes.
        Some(unsafe { std::slice::from_raw_parts(count.add(1).cast(), *count) })
    }
}

impl PartialEq for BigInt {
    fn eq(&self, other: &Self) -> bool {
        self.words() == other.words()
    }
}

impl Eq for BigInt {}

impl fmt::Display for BigInt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const CHUNK: u128 = 10_u128.pow(19);
        let negative = self.words().last().is_some_and(|top| *top < 0);
        let mut magnitude: Vec<u64> =
            self.words().iter().map(|word| word.cast_unsigned()).collect();
        if negative {
            let mut carry = true;
            for word in &mut magnitude {
                (*word, carry) = (!*word).overflowing_add(carry.into());
            }
        }
        let mut digits = String::new();
        while magnitude.iter().any(|word| *word != 0) {
            let remainder = magnitude.iter_mut().rev().fold(0, |remainder, word| {
                let dividend = remainder << 64 | u128::from(*word);
                *word = (dividend / CHUNK) as u64;
                dividend % CHUNK
            });
            digits.insert_str(0, &format!("{remainder:019}"));
        }
        let digits = digits.trim_start_matches('0');
        f.pad_integral(!negative, "", if digits.is_empty() { "0" } else { digits })
    }
}

impl Described for BigInt {
    fn schema() -> TypeSchema {
        TypeSchema::named("ffi.BigInt")
    }
}

impl FromValue for BigInt {
    fn from_value(value: &Value) -> Result<Self> {
        value
            .integer_words()
            .map(|_| Self(value.clone()))
            .ok_or_else(|| value.mismatch(i64::schema))
    }
}

impl From<BigInt> for Value {
    fn from(integer: BigInt) -> Self {
        integer.0
    }
}
