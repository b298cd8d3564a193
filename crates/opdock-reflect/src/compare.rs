//! Equality and order by content, as for dataclasses.

use crate::depth::deeper;
use crate::hooks;
use crate::node::{Child, Node, Place, children, entry, remember, type_index};
use foldhash::HashMap;
use opdock_core::abi::kTVMFFIFieldFlagBitMaskCompareOff;
use opdock_core::internal::lock;
use opdock_core::{Function, Object, Result, Value, ensure};
use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::sync::{Arc, Mutex};

/// Whether two values have the same content. NaN equals NaN, and cycles are compared too.
///
/// An object with no fields to compare, such as a tensor or a function, equals any other of its
/// type. [`Structural`](crate::Structural) compares what tensors hold.
pub fn equal(a: &Value, b: &Value) -> Result<bool> {
    Comparison::new(false).values(a, b).map(Ordering::is_eq)
}

/// The order of two values: sequences item by item, and objects field by field.
///
/// `None` comes first. Fails for different types, NaN, mappings that differ, and cycles.
pub fn compare(a: &Value, b: &Value) -> Result<Ordering> {
    Comparison::new(true).values(a, b)
}

#[derive(Clone, Copy)]
enum Progress {
    Comparing,
    FoundEqual,
}

struct Comparison {
    /// Without this, any result but `Equal` only means that the values differ.
    needs_order: bool,
    pairs: Mutex<HashMap<[Object; 2], Progress>>,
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
    fn new(needs_order: bool) -> Arc<Self> {
        Arc::new(Self { needs_order, pairs: Mutex::default() })
    }

    /// The result for values that have no order.
    fn unordered(&self, are_equal: bool, what: impl FnOnce() -> String) -> Result<Ordering> {
        ensure!(!self.needs_order, TypeError, "cannot order {}", what());
        Ok(if are_equal { Equal } else { Less })
    }

    fn values(self: &Arc<Self>, a: &Value, b: &Value) -> Result<Ordering> {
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
                (Some(left), Some(right)) => {
                    self.once([left, right], || self.objects(a, b, left))?
                }
                _ => self.unordered(a.as_raw() == b.as_raw(), both)?,
            },
        })
    }

    /// Compares each pair of objects once, which ends cycles and keeps shared parts cheap.
    fn once(
        &self,
        pair: [&Object; 2],
        compare: impl FnOnce() -> Result<Ordering>,
    ) -> Result<Ordering> {
        let pair = pair.map(Object::clone);
        let progress = lock(&self.pairs).get(&pair).copied();
        if let Some(progress) = progress {
            let is_cycle = matches!(progress, Progress::Comparing) && self.needs_order;
            ensure!(!is_cycle, ValueError, "cannot order values that have a cyclic reference");
            return Ok(Equal);
        }
        remember(&mut lock(&self.pairs), pair.clone(), Progress::Comparing)?;
        let outcome = deeper(compare);
        match outcome {
            Ok(Equal) => remember(&mut lock(&self.pairs), pair, Progress::FoundEqual)?,
            _ => lock(&self.pairs).remove(&pair),
        };
        outcome
    }

    fn objects(self: &Arc<Self>, a: &Value, b: &Value, object: &Object) -> Result<Ordering> {
        if let Some(order) = self.ask_hook(a, b, object)? {
            return Ok(order);
        }
        let (ours, theirs) = (
            children(a, kTVMFFIFieldFlagBitMaskCompareOff)?,
            children(b, kTVMFFIFieldFlagBitMaskCompareOff)?,
        );
        let by_length = ours.len().cmp(&theirs.len());
        if let Node::Mapping(_) = Node::of(a) {
            return match by_length.is_eq() && self.has_entries(&ours, b)? {
                true => Ok(Equal),
                false => self.unordered(false, || "mappings that differ".into()),
            };
        }
        if by_length.is_ne() && !self.needs_order {
            return Ok(by_length);
        }
        let mut orders = ours.iter().zip(&theirs).map(|(a, b)| self.values(&a.value, &b.value));
        orders.find(|order| !matches!(order, Ok(Equal))).unwrap_or(Ok(by_length))
    }

    fn has_entries(self: &Arc<Self>, entries: &[Child], mapping: &Value) -> Result<bool> {
        for Child { place, value } in entries {
            let Place::Entry(key) = place else { continue };
            match entry(mapping, key)? {
                Some(other) if self.values(value, &other)?.is_eq() => {}
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    fn ask_hook(
        self: &Arc<Self>,
        a: &Value,
        b: &Value,
        object: &Object,
    ) -> Result<Option<Ordering>> {
        if let Some(hook) = hooks::EQUAL.of(object)?.filter(|_| !self.needs_order) {
            let this = self.clone();
            let equal =
                Function::new(move |a: &Value, b: &Value| this.values(a, b).map(Ordering::is_eq));
            return Ok(Some(if hook.call_as((a, b, equal))? { Equal } else { Less }));
        }
        let Some(hook) = hooks::COMPARE.of(object)? else { return Ok(None) };
        let this = self.clone();
        let compare =
            Function::new(move |a: &Value, b: &Value| this.values(a, b).map(|order| order as i32));
        Ok(Some(hook.call_as::<i64>((a, b, compare))?.cmp(&0)))
    }
}
