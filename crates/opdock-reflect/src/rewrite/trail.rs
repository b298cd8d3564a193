//! The objects that a traversal was inside when it failed, and the paths that they stand for.

use crate::classes::{Definition, FieldSpec, construct};
use crate::depth::deeper;
use crate::globals::define;
use crate::node::{Node, children};
use crate::path::Step;
use crate::{AccessPath, hooks};
use foldhash::HashSet;
use opdock_core::{Array, Error, Object, Result, Value};

class!(Trail = "ffi.VisitErrorContext");

const OBJECTS: &str = "reverse_visit_pattern";
const EARLIER_CONTEXT: &str = "prev_error_context";

/// Limits a trail, as each addition copies it. Paths are still found without the outer objects.
const MAX_OBJECTS: usize = 1024;

fn trail_of(error: &Error) -> Option<&Object> {
    error.extra_context().filter(|context| Trail::includes(context))
}

fn extended(error: &Error, object: &Object) -> Result<Option<Error>> {
    let (objects, earlier) = match trail_of(error) {
        Some(trail) => (trail.field(OBJECTS)?.get()?, trail.field(EARLIER_CONTEXT)?),
        None => (Array::new(&[]), error.extra_context().cloned().into()),
    };
    if objects.len() >= MAX_OBJECTS || objects.last().and_then(Value::as_object) == Some(object) {
        return Ok(None);
    }
    let objects: Array = objects.iter().cloned().chain([object.clone().into()]).collect();
    let trail = construct(Trail::info()?, [(OBJECTS, objects.into()), (EARLIER_CONTEXT, earlier)])?;
    let (kind, message, backtrace) = (error.kind(), error.message(), error.backtrace());
    let cause = error.cause().cloned();
    Ok(Some(Error::from_parts(
        kind.as_bytes(),
        message.as_bytes(),
        backtrace.as_bytes(),
        cause,
        Some(trail),
    )))
}

/// Adds `value` to the trail of an error that was raised while traversing it.
pub(super) fn passing(value: &Value) -> impl FnOnce(Error) -> Error {
    move |error| {
        value.as_object().and_then(|object| extended(&error, object).ok()?).unwrap_or(error)
    }
}

/// Lets a hook of the root's type add a location to an error. If that fails, the error stays.
pub(super) fn enriched(root: &Value) -> impl FnOnce(Error) -> Error {
    move |error| {
        let hook = trail_of(&error)
            .and(root.as_object())
            .and_then(|root| hooks::ENRICH_ERROR.of(root).ok()?);
        hook.and_then(|hook| hook.call_as((&error, root)).ok()).unwrap_or(error)
    }
}

/// Looks for the paths that pass all of a trail's objects in order.
#[derive(Default)]
struct Search {
    accepts_prefix: bool,
    steps: Vec<Step>,
    found: Vec<AccessPath>,
    /// Objects that are being searched or gave nothing, each with how much of the trail was left.
    fruitless: HashSet<(Object, usize)>,
}

impl Search {
    fn below(&mut self, value: &Value, trail: &[Object]) -> Result<()> {
        let Some(object) = value.as_object() else { return Ok(()) };
        let attempt = (object.clone(), trail.len());
        if !self.fruitless.insert(attempt.clone()) {
            return Ok(());
        }
        let (found_before, rest) =
            (self.found.len(), trail.strip_prefix(std::slice::from_ref(object)));
        if rest != Some(&[]) && Node::of(value).branch().is_some() {
            for child in children(value, 0)? {
                self.steps.push(Step::to(&child.place));
                deeper(|| self.below(&child.value, rest.unwrap_or(trail)))?;
                self.steps.pop();
            }
        }
        let ends_here = rest.is_some_and(|rest| rest.is_empty() || self.accepts_prefix);
        if ends_here && self.found.len() == found_before {
            self.found.push(AccessPath::from_steps(self.steps.iter().cloned())?);
        }
        if self.found.len() > found_before {
            self.fruitless.remove(&attempt);
        }
        Ok(())
    }
}

fn find_paths(root: Value, trail: Trail, accepts_prefix: bool) -> Result<Vec<AccessPath>> {
    let objects: Option<Vec<Option<Object>>> = trail.0.field(OBJECTS)?.get()?;
    let mut objects: Vec<Object> = objects.into_iter().flatten().flatten().rev().collect();
    objects.dedup();
    let mut search = Search { accepts_prefix, ..Search::default() };
    if !objects.is_empty() {
        search.below(&root, &objects)?;
    }
    Ok(search.found)
}

pub(super) fn register() -> Result<()> {
    Definition::new::<Trail>(40).register([
        FieldSpec::object::<Vec<Option<Object>>>(OBJECTS, 24),
        FieldSpec::object::<Option<Object>>(EARLIER_CONTEXT, 32),
    ])?;
    define("ffi.VisitErrorContext.FindAccessPaths", find_paths)
}
