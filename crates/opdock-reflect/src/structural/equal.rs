//! Finding the first structural difference.

use super::{Parts, Region, Role, Structural, with_content};
use crate::depth::inside;
use crate::hooks;
use crate::node::{Node, Place, entry, is_same, remember, type_index};
use crate::path::Step;
use foldhash::HashMap;
use opdock_core::internal::lock;
use opdock_core::{Function, Object, Result, TensorRef, Value};
use std::cmp::Ordering;
use std::sync::{Arc, Mutex};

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
    let comparison = Comparison { options, needs_path, partners: Mutex::default() };
    Arc::new(comparison).values(a, b, options.outermost_region())
}

const LEFT: usize = 0;
const RIGHT: usize = 1;

struct Comparison {
    options: Structural,
    needs_path: bool,
    /// For each side, what its variables and shared nodes are matched with on the other.
    partners: Mutex<[HashMap<Object, Object>; 2]>,
}

impl Comparison {
    #[inline(always)]
    fn values(self: &Arc<Self>, a: &Value, b: &Value, region: Region) -> Result<Mismatch> {
        if is_same(a, b) && a.as_object().is_none() {
            Ok(None)
        } else {
            self.distinct(a, b, region)
        }
    }

    fn distinct(self: &Arc<Self>, a: &Value, b: &Value, region: Region) -> Result<Mismatch> {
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
                return inside(Arc::as_ptr(self), object, || self.in_order(a, b, region));
            }
            (Node::Mapping(object), _) => {
                return inside(Arc::as_ptr(self), object, || self.by_key(a, b, region));
            }
            (Node::Record(left), Node::Record(right)) => {
                return self.records([a, b], [left, right], region);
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

    fn in_order(self: &Arc<Self>, a: &Value, b: &Value, region: Region) -> Result<Mismatch> {
        let (ours, theirs) = (Parts::of(a, region)?, Parts::of(b, region)?);
        if ours.len() != theirs.len() && !self.needs_path {
            return Ok(unless(false));
        }
        let common = ours.len().min(theirs.len());
        for at in 0..common {
            if let Some(rest) =
                ours.with(at, |a| theirs.with(at, |b| self.values(a, b, ours.region(at))))?
            {
                return Ok(below([&ours, &theirs].map(|side| Step::to(&side.place(at))), rest));
            }
        }
        let extra = || Step::to(&Place::Item(common));
        Ok(match ours.len().cmp(&theirs.len()) {
            Ordering::Equal => None,
            Ordering::Greater => at_step([extra(), extra().missing()]),
            Ordering::Less => at_step([extra().missing(), extra()]),
        })
    }

    /// The place on the other side of an entry on `side`, and the value there.
    fn counterpart(
        &self,
        side: usize,
        place: &Place,
        other: &Value,
    ) -> Result<(Place, Option<Value>)> {
        let Place::Entry(key) = place else { return Ok((place.clone(), None)) };
        let partner = key.as_object().and_then(|key| lock(&self.partners)[side].get(key).cloned());
        let key = partner.map_or_else(|| key.clone(), Value::from);
        entry(other, &key).map(|value| (Place::Entry(key), value))
    }

    fn by_key(self: &Arc<Self>, a: &Value, b: &Value, region: Region) -> Result<Mismatch> {
        let (ours, theirs) = (Parts::of(a, region)?, Parts::of(b, region)?);
        let same_size = ours.len() == theirs.len();
        if !same_size && !self.needs_path {
            return Ok(unless(false));
        }
        for at in 0..ours.len() {
            let here = ours.place(at);
            let (there, value) = self.counterpart(LEFT, &here, b)?;
            let Some(value) = value else {
                return Ok(at_step([Step::to(&here), Step::to(&there).missing()]));
            };
            if let Some(rest) = ours.with(at, |own| self.values(own, &value, region))? {
                return Ok(below([Step::to(&here), Step::to(&there)], rest));
            }
        }
        for there in (0..theirs.len()).filter(|_| !same_size).map(|at| theirs.place(at)) {
            if let (here, None) = self.counterpart(RIGHT, &there, a)? {
                return Ok(at_step([Step::to(&here).missing(), Step::to(&there)]));
            }
        }
        Ok(unless(same_size))
    }

    fn records(
        self: &Arc<Self>,
        [a, b]: [&Value; 2],
        [left, right]: [&Object; 2],
        region: Region,
    ) -> Result<Mismatch> {
        let role = Role::declared(left)?;
        let has_identity = matches!(role, Role::Variable | Role::Shared);
        if role == Role::Singleton || role == Role::ConstantTree && left == right {
            return Ok(unless(left == right));
        }
        if has_identity {
            let partners = lock(&self.partners);
            let partner = partners[LEFT].get(left);
            if partner.is_some() || partners[RIGHT].contains_key(right) {
                return Ok(unless(partner == Some(right)));
            }
        }
        let mismatch =
            inside(Arc::as_ptr(self), left, || match hooks::STRUCTURAL_EQUAL.of(left)? {
                Some(hook) => self.ask(&hook, a, b, region.within(role)),
                None => self.in_order(a, b, region),
            })?;
        if mismatch.is_some() || !has_identity {
            return Ok(mismatch);
        }
        if role == Role::Variable && region == Region::Use && left != right {
            return Ok(unless(false));
        }
        let mut partners = lock(&self.partners);
        remember(&mut partners[LEFT], left.clone(), right.clone())?;
        remember(&mut partners[RIGHT], right.clone(), left.clone())?;
        Ok(None)
    }

    fn ask(
        self: &Arc<Self>,
        hook: &Function,
        a: &Value,
        b: &Value,
        region: Region,
    ) -> Result<Mismatch> {
        let last_found = Arc::new(Mutex::new(unless(false)));
        let (this, found) = (self.clone(), last_found.clone());
        let part =
            Function::new(move |a: &Value, b: &Value, mark: Region, name: Value| -> Result<bool> {
                let Some(rest) = this.values(a, b, region.of_part(mark))? else { return Ok(true) };
                let step = Step::attribute(name);
                *lock(&found) = below([step.clone(), step], rest);
                Ok(false)
            });
        Ok(if hook.call_as((a, b, part))? { None } else { lock(&last_found).take() })
    }
}
