//! Paths from a root to a value inside it.

use crate::classes::{Definition, FieldSpec, construct};
use crate::node::Place;
use crate::structural::Role;
use crate::{hooks, repr};
use opdock_core::internal::key_eq;
use opdock_core::{Function, Object, Result, Value, fail};
use std::fmt;

class! {
    /// The way from a root to a value inside it. It prints as `<root>.body[2]["name"]`.
    pub AccessPath = "ffi.reflection.AccessPath"
}
class!(pub(crate) AccessStep = "ffi.reflection.AccessStep");

const ATTRIBUTE: i32 = 0;
const ITEM: i32 = 1;
const ENTRY: i32 = 2;
/// Added to a step's kind when the attribute, item or entry that it names is absent.
const MISSING: i32 = 3;

/// One step of a path.
#[derive(Clone)]
pub(crate) struct Step {
    kind: i32,
    key: Value,
}

impl Step {
    pub(crate) fn attribute(name: Value) -> Self {
        Self { kind: ATTRIBUTE, key: name }
    }

    pub(crate) fn to(place: &Place) -> Self {
        match place {
            Place::Field(field) => Self::attribute(field.name().into()),
            Place::Item(at) => Self { kind: ITEM, key: (*at).into() },
            Place::Entry(key) => Self { kind: ENTRY, key: key.clone() },
        }
    }

    pub(crate) fn missing(self) -> Self {
        Self { kind: self.kind + MISSING, ..self }
    }

    fn into_object(self) -> Result<AccessStep> {
        construct(AccessStep::info()?, [("kind", self.kind.into()), ("key", self.key)])
            .map(AccessStep)
    }

    fn text(&self, repr: &dyn Fn(&Value) -> Result<String>) -> Result<String> {
        Ok(match self.kind {
            ATTRIBUTE => format!(".{}", self.key.to_str()?),
            ITEM | ENTRY => format!("[{}]", repr(&self.key)?),
            _ => format!("[<missing:{}>]", repr(&self.key)?),
        })
    }
}

impl AccessStep {
    fn read(&self) -> Result<Step> {
        Ok(Step { kind: self.0.field("kind")?.get()?, key: self.0.field("key")? })
    }
}

impl AccessPath {
    fn new(parent: Option<Self>, step: Option<AccessStep>, depth: i64) -> Result<Self> {
        let fields = [("parent", parent.into()), ("step", step.into()), ("depth", depth.into())];
        construct(Self::info()?, fields).map(Self)
    }

    pub(crate) fn from_steps(steps: impl IntoIterator<Item = Step>) -> Result<Self> {
        let root = Self::new(None, None, 0)?;
        steps.into_iter().try_fold(root, |path, step| path.extend(step.into_object()?))
    }

    fn extend(self, step: AccessStep) -> Result<Self> {
        let depth = self.0.field("depth")?.get::<i64>()? + 1;
        Self::new(Some(self), Some(step), depth)
    }

    /// From the root down.
    fn steps(&self) -> Result<Vec<AccessStep>> {
        let (mut steps, mut path) = (Vec::new(), self.clone());
        for _ in 0..self.0.field("depth")?.get::<i32>()? {
            let Some(parent) = path.0.field("parent")?.get()? else {
                fail!(ValueError, "the path is shorter than its depth says")
            };
            steps.push(std::mem::replace(&mut path, parent).0.field("step")?.get()?);
        }
        steps.reverse();
        Ok(steps)
    }

    fn leads_to(self, other: Self) -> Result<bool> {
        let (ours, theirs) = (self.steps()?, other.steps()?);
        for (a, b) in ours.iter().zip(&theirs) {
            let (a, b) = (a.read()?, b.read()?);
            if a.kind != b.kind || !key_eq(&a.key, &b.key)? {
                return Ok(false);
            }
        }
        Ok(ours.len() <= theirs.len())
    }

    fn text(&self, repr: &dyn Fn(&Value) -> Result<String>) -> Result<String> {
        let steps = self.steps()?.into_iter().map(|step| step.read()?.text(repr));
        [Ok("<root>".to_owned())].into_iter().chain(steps).collect()
    }
}

impl fmt::Display for AccessPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text(&repr).unwrap_or_else(|error| format!("<{error}>")))
    }
}

pub(crate) fn register() -> Result<()> {
    let fields = [FieldSpec::new::<i32>("kind", 24), FieldSpec::new::<Value>("key", 32)];
    let step = Definition::new::<AccessStep>(48).role(Role::ConstantTree).register(fields)?;
    step.hook(&hooks::REPR, |step: AccessStep, part: &Function| {
        step.read()?.text(&|key| part.call_as((key,)))
    })?;

    let path = Definition::new::<AccessPath>(48).role(Role::ConstantTree).register([
        FieldSpec::object::<Option<Object>>("parent", 24),
        FieldSpec::object::<Option<AccessStep>>("step", 32),
        FieldSpec::new::<i32>("depth", 40),
    ])?;
    path.hook(&hooks::REPR, |path: AccessPath, part: &Function| {
        path.text(&|key| part.call_as((key,)))
    })?;
    path.static_method("_root", || AccessPath::from_steps([]))?;
    path.method("_extend", AccessPath::extend)?;
    for (suffix, offset) in [("", 0), ("_missing", MISSING)] {
        let extend = move |path: AccessPath, kind: i32, key: Value| {
            path.extend(Step { kind: kind + offset, key }.into_object()?)
        };
        path.method(&format!("_attr{suffix}"), move |path: AccessPath, name: String| {
            extend(path, ATTRIBUTE, name.into())
        })?;
        path.method(&format!("_array_item{suffix}"), move |path: AccessPath, index: i64| {
            extend(path, ITEM, index.into())
        })?;
        path.method(&format!("_map_item{suffix}"), move |path: AccessPath, key: Value| {
            extend(path, ENTRY, key)
        })?;
    }
    path.method("_is_prefix_of", AccessPath::leads_to)?;
    path.method("_to_steps", |path: AccessPath| path.steps())?;
    path.method("_path_equal", |a: AccessPath, b: AccessPath| -> Result<bool> {
        Ok(a.clone().leads_to(b.clone())? && b.leads_to(a)?)
    })
}
