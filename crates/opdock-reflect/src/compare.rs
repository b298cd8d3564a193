//! Equality and order by content, as for dataclasses.

use crate::depth::deeper;
use crate::hooks;
use crate::lent::lend;
use crate::node::{Node, entry, fields, find, is_same, items, remember, type_index};
use foldhash::HashMap;
use opdock_core::abi::kTVMFFIFieldFlagBitMaskCompareOff;
use opdock_core::{Function, Object, Result, Value, ensure};
use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::collections::hash_map::Entry;

/// Whether two values have the same content. NaN equals NaN, and cycles are compared too.
///
/// An object with no fields to compare, such as a tensor or a function, equals any other of its
/// type. [`Structural`](crate::Structural) compares what tensors hold.
pub fn equal(a: &Value, b: &Value) -> Result<bool> {
    Comparison::default().values(a, b).map(Ordering::is_eq)
}

/// The order of two values: sequences item by item, and objects field by field.
///
/// `None` comes first. Fails for different types, NaN, mappings that differ, and cycles.
pub fn compare(a: &Value, b: &Value) -> Result<Ordering> {
    Comparison { needs_order: true, ..Comparison::default() }.values(a, b)
}

#[derive(Default)]
struct Comparison {
    /// Without this, any result but `Equal` only means that the values differ.
    needs_order: bool,
    /// The pairs that have been found equal, with `true`, or are still being compared.
    pairs: HashMap<[Object; 2], bool>,
}

fn compare_integers(a: &[i64], b: &[i64]) -> Ordering {
    let size = |words: &[i64]| match words.last() {
        Some(..0) => -words.len().cast_signed(),
        _ => words.len().cast_signed(),
    };
    let unsigned = |word: &i64| word.cast_unsigned();
    size(a)
        .cmp(&size(b))
        .then_with(|| a.iter().rev().map(unsigned).cmp(b.iter().rev().map(unsigned)))
}

impl Comparison {
    /// The result for values that have no order.
    fn unordered(&self, are_equal: bool, what: impl FnOnce() -> String) -> Result<Ordering> {
        ensure!(!self.needs_order, TypeError, "cannot order {}", what());
        Ok(if are_equal { Equal } else { Less })
    }

    #[inline(always)]
    fn values(&mut self, a: &Value, b: &Value) -> Result<Ordering> {
        // NaN has no order, even with itself.
        if is_same(a, b) && !self.needs_order { Ok(Equal) } else { self.distinct(a, b) }
    }

    fn distinct(&mut self, a: &Value, b: &Value) -> Result<Ordering> {
        let both = || format!("{} and {}", a.type_name(), b.type_name());
        Ok(match (Node::of(a), Node::of(b)) {
            (Node::None, Node::None) => Equal,
            (Node::None, _) => Less,
            (_, Node::None) => Greater,
            (Node::Integer(a), Node::Integer(b)) => compare_integers(a, b),
            _ if type_index(a) != type_index(b) => self.unordered(false, both)?,
            (Node::Bool(a), Node::Bool(b)) => a.cmp(&b),
            (Node::Float(a), Node::Float(b)) => match a.partial_cmp(&b) {
                Some(order) => order,
                None => self.unordered(a.is_nan() && b.is_nan(), || "NaN".into())?,
            },
            (Node::String(a), Node::String(b)) | (Node::Bytes(a), Node::Bytes(b)) => a.cmp(b),
            (Node::DType(a), Node::DType(b)) => {
                (a.code(), a.bits(), a.lanes()).cmp(&(b.code(), b.bits(), b.lanes()))
            }
            (Node::Device(a), Node::Device(b)) => (a.kind(), a.index()).cmp(&(b.kind(), b.index())),
            (Node::Shape(a), Node::Shape(b)) => a.cmp(b),
            _ => match (a.as_object(), b.as_object()) {
                (Some(left), Some(right)) if left == right => Equal,
                (Some(left), Some(right)) => self.once([a, b], [left, right])?,
                _ => self.unordered(a.as_raw() == b.as_raw(), both)?,
            },
        })
    }

    /// Compares each pair of objects once, which ends cycles and keeps shared parts cheap.
    fn once(&mut self, values: [&Value; 2], objects: [&Object; 2]) -> Result<Ordering> {
        let pair = || objects.map(Object::clone);
        self.pairs.try_reserve(1)?;
        match self.pairs.entry(pair()) {
            Entry::Vacant(new) => new.insert(false),
            Entry::Occupied(known) => {
                let is_cycle = !known.get() && self.needs_order;
                ensure!(!is_cycle, ValueError, "cannot order values that have a cyclic reference");
                return Ok(Equal);
            }
        };
        let outcome = deeper(|| self.objects(values, objects));
        match outcome {
            Ok(Equal) if !self.needs_order => None,
            Ok(Equal) => remember(&mut self.pairs, pair(), true)?,
            _ => self.pairs.remove(&pair()),
        };
        outcome
    }

    fn objects(&mut self, [a, b]: [&Value; 2], [left, right]: [&Object; 2]) -> Result<Ordering> {
        if let Some(order) = self.ask_hook(a, b, left)? {
            return Ok(order);
        }
        match Node::of(a) {
            Node::Mapping(_) if self.have_same_entries(a, b)? => Ok(Equal),
            Node::Mapping(_) => self.unordered(false, || "mappings that differ".into()),
            Node::Sequence(_) => {
                let (ours, theirs) = (items(a)?, items(b)?);
                let by_length = ours.len().cmp(&theirs.len());
                if by_length.is_ne() && !self.needs_order {
                    return Ok(by_length);
                }
                let pairs = ours.iter().zip(&*theirs);
                Ok(find(pairs, |(a, b)| self.difference(a, b))?.unwrap_or(by_length))
            }
            _ => {
                let fields = fields(left.type_info()?, kTVMFFIFieldFlagBitMaskCompareOff);
                let first = find(fields, |it| self.difference(&it.get(left)?, &it.get(right)?))?;
                Ok(first.unwrap_or(Equal))
            }
        }
    }

    #[inline(always)]
    fn difference(&mut self, a: &Value, b: &Value) -> Result<Option<Ordering>> {
        Ok(Some(self.values(a, b)?).filter(|order| order.is_ne()))
    }

    fn have_same_entries(&mut self, a: &Value, b: &Value) -> Result<bool> {
        let [ours, theirs] = [a.try_entries()?, b.try_entries()?].map(Option::unwrap_or_default);
        let differs = |(key, own): &(Value, Value)| match entry(b, key)? {
            Some(other) => self.difference(own, &other),
            None => Ok(Some(Less)),
        };
        Ok(ours.len() == theirs.len() && find(&ours, differs)?.is_none())
    }

    fn ask_hook(&mut self, a: &Value, b: &Value, object: &Object) -> Result<Option<Ordering>> {
        if let Some(hook) = hooks::EQUAL.of(object)?.filter(|_| !self.needs_order) {
            return lend(self, |lent| {
                let equal = Function::new(move |a: &Value, b: &Value| {
                    lent.with(|this| this.values(a, b).map(Ordering::is_eq))
                });
                Ok(Some(if hook.call_as((a, b, equal))? { Equal } else { Less }))
            });
        }
        let Some(hook) = hooks::COMPARE.of(object)? else { return Ok(None) };
        lend(self, |lent| {
            let compare = Function::new(move |a: &Value, b: &Value| {
                lent.with(|this| this.values(a, b).map(|order| order as i32))
            });
            Ok(Some(hook.call_as::<i64>((a, b, compare))?.cmp(&0)))
        })
    }
}
