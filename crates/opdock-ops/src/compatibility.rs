//! Which changes to a plugin would break those who use its ops.

use crate::schema::{Arity, Kind, Param, Scalar, join};
use crate::{Manifest, Op, Schema};
use semver::{Version, VersionReq};
use std::collections::BTreeMap;
use std::fmt::Display;

/// What would break a caller of `saved`. New parameters with defaults and new dtypes do not.
/// Layouts, ranges, `sorted` and the sets of allowed strings are not compared.
pub(crate) fn differences(saved: &Schema, now: &Schema) -> Vec<String> {
    let describe = |schema: &Schema, param: &Param| {
        let is_input = schema.inputs().iter().any(|input| input.name == param.name);
        let role = match (param.is_written(), is_input) {
            (true, true) => "mut ",
            (true, false) => "the output ",
            (false, _) => "",
        };
        let mut bare = param.clone();
        match &mut bare.kind {
            Kind::Tensor(it) => (it.layout, it.range, it.sorted) = (None, None, false),
            Kind::Scalar(it) => it.choices.clear(),
        }
        format!("{role}{}", schema.type_of(&bare))
    };
    let mut found = Vec::new();
    for param in saved.params() {
        let (name, was) = (&param.name, describe(saved, param));
        match now.position(name).map(|at| describe(now, &now.params()[at])) {
            None => found.push(format!("`{name}` is gone")),
            Some(is) if is != was => found.push(format!("`{name}` was {was}, and is now {is}")),
            Some(_) => {}
        }
    }
    let can_be_left_out = |param: &Param| {
        param.scalar().is_some_and(|scalar| scalar.default.is_some() || scalar.is_optional)
    };
    let is_new = |param: &&Param| saved.position(&param.name).is_none();
    let is_trailing_option = |param: &Param| {
        let later = now.inputs().iter().skip_while(|input| input.name != param.name);
        param.tensor().is_some_and(|tensor| tensor.arity == Arity::Optional)
            && later.filter(|input| input.tensor().is_some()).all(|input| is_new(&input))
    };
    let added = now
        .params()
        .iter()
        .filter(is_new)
        .filter(|param| !can_be_left_out(param) && !is_trailing_option(param));
    found.extend(added.map(|param| format!("`{}` is new, and has no default", param.name)));
    let shared_tensors = |schema: &Schema, other: &Schema| {
        let tensors = schema
            .params()
            .iter()
            .filter(|param| param.tensor().is_some() && other.position(&param.name).is_some());
        join(tensors.map(|param| &param.name), ", ")
    };
    let (was, is) = (shared_tensors(saved, now), shared_tensors(now, saved));
    if was != is {
        found.push(format!("its tensors were in the order {was}, and are now in the order {is}"));
    }
    for was in saved.dtype_variables() {
        let is = now.dtype_variables().iter().find(|is| is.name == was.name);
        found.extend(is.and_then(|is| narrowing(&is.name, &was.allowed, &is.allowed)));
    }
    found
}

/// Says what `name` is limited to, if it has lost a choice. An empty list allows everything.
fn narrowing<T: PartialEq + Display>(name: &str, was: &[T], is: &[T]) -> Option<String> {
    let has_lost = !is.is_empty() && (was.is_empty() || was.iter().any(|it| !is.contains(it)));
    has_lost.then(|| format!("{name} is now only {}", join(is, " or ")))
}

/// Whether two versions are in one series by Cargo's rule, in either order.
pub(crate) fn are_compatible(a: &str, b: &str) -> bool {
    let accepts = |old: &str, new: &str| {
        let (Ok(requirement), Ok(new)) = (VersionReq::parse(old), Version::parse(new)) else {
            return false;
        };
        requirement.matches(&Version::new(new.major, new.minor, new.patch))
    };
    a == b || accepts(a, b) || accepts(b, a)
}

/// Adds what breaks only a running caller, who may pass inputs by position and leave out defaults.
/// A saved op has all of its parameters by name.
fn differences_for_calls(old: &Schema, new: &Schema) -> Vec<String> {
    let mut found = differences(old, new);
    let is_moved = old.inputs().iter().zip(new.inputs()).any(|(was, is)| was.name != is.name);
    if found.is_empty() && is_moved {
        let [was, is] = [old, new].map(|it| join(it.inputs().iter().map(|it| &it.name), ", "));
        found.push(format!("its inputs were in the order {was}, and are now in the order {is}"));
    }
    let quoted = |it: &Scalar| Vec::from_iter(it.choices.iter().map(|it| format!("{it:?}")));
    for param in old.inputs() {
        let (name, kept) = (format!("`{}`", param.name), new.position(&param.name));
        if let Some((was, is)) = param.scalar().zip(kept.and_then(|at| new.params()[at].scalar())) {
            found.extend(narrowing(&name, &quoted(was), &quoted(is)));
            let is_lost = was.default.is_some() && is.default.is_none();
            found.extend(is_lost.then(|| format!("{name} has lost its default")));
        }
    }
    found
}

/// What the callers of one build of a plugin rely on: its version and its ops' schemas.
#[derive(Clone, Debug)]
pub struct Interface<'a> {
    version: &'a str,
    schemas: BTreeMap<&'a str, &'a Schema>,
}

impl<'a> Interface<'a> {
    fn new(version: &'a str, schemas: impl Iterator<Item = &'a Schema>) -> Self {
        Self { version, schemas: schemas.map(|it| (it.name(), it)).collect() }
    }

    /// One line for each way in which `new` would break this one's callers.
    pub fn broken_by(&self, new: &Interface<'_>) -> Vec<String> {
        let mut found = Vec::new();
        for (name, was) in &self.schemas {
            match new.schemas.get(name) {
                Some(is) => found.extend(
                    differences_for_calls(was, is).iter().map(|it| format!("{name}: {it}")),
                ),
                None => found.push(format!("{name}: the op is gone")),
            }
        }
        let (was, is) = (self.version, new.version);
        if !self.schemas.is_empty() && !new.schemas.is_empty() && !are_compatible(was, is) {
            found.push(format!("the versions {was} and {is} are not compatible"));
        }
        found
    }
}

impl<'a> From<&'a Manifest> for Interface<'a> {
    fn from(manifest: &'a Manifest) -> Self {
        Self::new(&manifest.version, manifest.ops.iter().map(|op| &op.schema))
    }
}

impl<'a> From<&'a [Op]> for Interface<'a> {
    fn from(ops: &'a [Op]) -> Self {
        Self::new(ops.first().map_or("", Op::version), ops.iter().map(Op::schema))
    }
}
