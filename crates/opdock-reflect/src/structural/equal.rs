//! Finding the first structural difference.

use super::{IGNORED, Region, Role, Structural, with_content};
use crate::depth::inside;
use crate::hooks;
use crate::lent::lend;
use crate::node::{Node, Place, entry, fields, find, is_same, items, remember, type_index};
use crate::path::Step;
use foldhash::HashMap;
use opdock_core::abi::kTVMFFIDynObjectBegin;
use opdock_core::{Function, Object, Result, TensorRef, Value};
use std::cmp::Ordering;

/// Nothing for equal values. It is one word, as nearly every result is that.
type Mismatch = Option<Box<Difference>>;

/// The steps to a difference on both sides, the last first.
#[derive(Default)]
pub(super) struct Difference(pub(super) Vec<[Step; 2]>);

fn unless(are_equal: bool) -> Mismatch {
    (!are_equal).then(Box::default)
}

fn below(steps: [Step; 2], mut rest: Box<Difference>) -> Mismatch {
    rest.0.push(steps);
    Some(rest)
}

fn at_step(steps: [Step; 2]) -> Mismatch {
    below(steps, Box::default())
}

pub(super) fn mismatch(
    options: Structural,
    needs_path: bool,
    a: &Value,
    b: &Value,
) -> Result<Mismatch> {
    let mut comparison = Comparison { options, needs_path, ..Comparison::default() };
    comparison.id = (&raw const comparison).addr();
    comparison.values(a, b, options.outermost_region())
}

const LEFT: usize = 0;
const RIGHT: usize = 1;

#[derive(Default)]
struct Comparison {
    id: usize,
    options: Structural,
    needs_path: bool,
    /// For each side, what its variables and shared nodes are matched with on the other.
    partners: [HashMap<Object, Object>; 2],
    /// The last difference that a hook's callback has found.
    found_for_hook: Mismatch,
}

impl Comparison {
    #[inline(always)]
    fn values(&mut self, a: &Value, b: &Value, region: Region) -> Result<Mismatch> {
        match (a.as_object(), b.as_object()) {
            (None, _) if is_same(a, b) => Ok(None),
            (Some(left), Some(right)) if left.type_index() >= kTVMFFIDynObjectBegin => {
                self.records([left, right], region)
            }
            _ => self.built_in(a, b, region),
        }
    }

    /// Compares two values, of which the first has one of the ABI's own types.
    fn built_in(&mut self, a: &Value, b: &Value, region: Region) -> Result<Mismatch> {
        if type_index(a) != type_index(b) {
            return Ok(unless(false));
        }
        Ok(unless(match (Node::of(a), Node::of(b)) {
            (Node::Float(a), Node::Float(b)) => {
                a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
            }
            (Node::String(a), Node::String(b)) | (Node::Bytes(a), Node::Bytes(b)) => a == b,
            (Node::Integer(a), Node::Integer(b)) | (Node::Shape(a), Node::Shape(b)) => a == b,
            (Node::Tensor(a), Node::Tensor(b)) => self.tensors(a, b)?,
            (Node::Sequence(object), _) => {
                return inside(self.id, object, || self.sequences(&items(a)?, &items(b)?, region));
            }
            (Node::Mapping(object), _) => {
                return inside(self.id, object, || self.mappings([a, b], region));
            }
            (Node::Record(left), Node::Record(right)) => {
                return self.records([left, right], region);
            }
            _ => a.clone().as_raw() == b.clone().as_raw(),
        }))
    }

    fn tensors(&self, a: &TensorRef, b: &TensorRef) -> Result<bool> {
        let alike = a.shape() == b.shape() && a.dtype() == b.dtype();
        if !alike || self.options.skip_tensor_content || std::ptr::eq(a, b) {
            return Ok(alike);
        }
        with_content(a, |a| with_content(b, |b| Ok(a == b)))
    }

    fn sequences(&mut self, ours: &[Value], theirs: &[Value], region: Region) -> Result<Mismatch> {
        if ours.len() != theirs.len() && !self.needs_path {
            return Ok(unless(false));
        }
        let step = |at| Step::to(&Place::Item(at));
        for (at, (a, b)) in ours.iter().zip(theirs).enumerate() {
            if let Some(rest) = self.values(a, b, region)? {
                return Ok(below([step(at), step(at)], rest));
            }
        }
        let extra = || step(ours.len().min(theirs.len()));
        Ok(match ours.len().cmp(&theirs.len()) {
            Ordering::Equal => None,
            Ordering::Greater => at_step([extra(), extra().missing()]),
            Ordering::Less => at_step([extra().missing(), extra()]),
        })
    }

    /// The key that stands on the other side for one on `side`.
    fn counterpart(&self, side: usize, key: &Value) -> Value {
        let partner = key.as_object().and_then(|key| self.partners[side].get(key).cloned());
        partner.map_or_else(|| key.clone(), Value::from)
    }

    #[inline(never)]
    fn mappings(&mut self, [a, b]: [&Value; 2], region: Region) -> Result<Mismatch> {
        let [ours, theirs] = [a.try_entries()?, b.try_entries()?].map(Option::unwrap_or_default);
        let same_size = ours.len() == theirs.len();
        if !same_size && !self.needs_path {
            return Ok(unless(false));
        }
        let step = |key| Step::to(&Place::Entry(key));
        for (here, own) in ours {
            let there = self.counterpart(LEFT, &here);
            let Some(other) = entry(b, &there)? else {
                return Ok(at_step([step(here), step(there).missing()]));
            };
            if let Some(rest) = self.values(&own, &other, region)? {
                return Ok(below([step(here), step(there)], rest));
            }
        }
        for (there, _) in theirs.into_iter().filter(|_| !same_size) {
            let here = self.counterpart(RIGHT, &there);
            if entry(a, &here)?.is_none() {
                return Ok(at_step([step(here).missing(), step(there)]));
            }
        }
        Ok(unless(same_size))
    }

    fn records(&mut self, [left, right]: [&Object; 2], region: Region) -> Result<Mismatch> {
        if left.type_index() != right.type_index() {
            return Ok(unless(false));
        }
        let info = left.type_info()?;
        let role = Role::declared(info)?;
        let has_identity = matches!(role, Role::Variable | Role::Shared);
        if role == Role::Singleton || role == Role::ConstantTree && left == right {
            return Ok(unless(left == right));
        }
        if has_identity {
            let partner = self.partners[LEFT].get(left);
            if partner.is_some() || self.partners[RIGHT].contains_key(right) {
                return Ok(unless(partner == Some(right)));
            }
        }
        let within = region.within(role);
        let mismatch = inside(self.id, left, || match hooks::STRUCTURAL_EQUAL.of(left)? {
            Some(hook) => self.ask(&hook, [left, right], within),
            None => find(fields(info, IGNORED), |field| {
                let (a, b) = (field.get(left)?, field.get(right)?);
                let step = || Step::to(&Place::Field(field));
                let rest = self.values(&a, &b, within.of_field(field))?;
                Ok(rest.and_then(|rest| below([step(), step()], rest)))
            }),
        })?;
        if mismatch.is_some() || !has_identity {
            return Ok(mismatch);
        }
        if role == Role::Variable && region == Region::Use && left != right {
            return Ok(unless(false));
        }
        remember(&mut self.partners[LEFT], left.clone(), right.clone())?;
        remember(&mut self.partners[RIGHT], right.clone(), left.clone())?;
        Ok(None)
    }

    #[inline(never)]
    fn ask(&mut self, hook: &Function, [a, b]: [&Object; 2], region: Region) -> Result<Mismatch> {
        let of_outer_hook = self.found_for_hook.take();
        let are_equal = lend(self, |lent| {
            let part = Function::new(move |a: &Value, b: &Value, mark: Region, name: Value| {
                lent.with(|this| {
                    let Some(rest) = this.values(a, b, region.of_part(mark))? else {
                        return Ok(true);
                    };
                    let step = Step::attribute(name);
                    this.found_for_hook = below([step.clone(), step], rest);
                    Ok(false)
                })
            });
            hook.call_as((a, b, part))
        });
        let found = std::mem::replace(&mut self.found_for_hook, of_outer_hook);
        Ok(if are_equal? { None } else { found.or_else(|| unless(false)) })
    }
}
