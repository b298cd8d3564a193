//! Visiting. Each step gives `None` to go on, or an interrupt that ends the traversal.

use super::callbacks::{Callbacks, Order, Typed};
use super::driver::{Native, Subject, Visitor, outcome};
use super::trail::{enriched, passing};
use crate::classes::{Definition, FieldSpec, construct};
use crate::depth::{deeper, inside};
use crate::globals::define;
use crate::hooks;
use crate::structural::{Parts, Region};
use opdock_core::abi::*;
use opdock_core::{Function, Result, Value};

class!(Interrupt = "ffi.VisitInterrupt");

type Flow = Option<Interrupt>;

/// What a walk's callback returns to leave out a value's children.
const SKIP: i64 = 1;

#[inline]
fn visit(visitor: &Visitor, value: &Value) -> Result<Flow> {
    visitor.step(Subject::Shared(value))?.get()
}

fn visit_parts(visitor: &Visitor, value: &Value) -> Result<Flow> {
    let Some(object) = value.as_object() else { return Ok(None) };
    inside(visitor.as_object().as_raw(), object, || {
        let parts = Parts::of(value, visitor.region())?;
        for at in 0..parts.len() {
            let flow = visitor
                .in_region(parts.region(at), || parts.with(at, |part| visit(visitor, part)))?;
            if flow.is_some() {
                return Ok(flow);
            }
        }
        Ok(None)
    })
}

/// Visits what is below `value`, as its type's hook does, or else by reflection.
fn descend(visitor: &Visitor, value: &Value) -> Result<Flow> {
    if is_container(value) || hooks::VISIT.0.of_index(value.type_index()).is_none() {
        return visit_parts(visitor, value);
    }
    // SAFETY: the hook takes a visitor, and changes nothing.
    deeper(|| unsafe { visitor.run_hook(&hooks::VISIT, value) }.unwrap_or(Ok(Value::NONE))?.get())
}

const CONTAINERS: [i32; 4] = [kTVMFFIArray, kTVMFFIList, kTVMFFIMap, kTVMFFIDict];

fn is_container(value: &Value) -> bool {
    CONTAINERS.contains(&value.type_index())
}

/// Visits `root` with a visitor that gives each value but `None` to `policy`.
fn run(
    root: &Value,
    policy: impl Fn(&Visitor, &Value) -> Result<Flow> + Send + Sync + 'static,
) -> Result<Flow> {
    let visitor = Visitor::new(move |visitor, value| match value.is_none() {
        true => Ok(Value::NONE),
        false => policy(visitor, &value).map(Value::from).map_err(passing(&value)),
    })?;
    visit(&visitor, root).map_err(enriched(root))
}

/// Callbacks watch, and the traversal descends.
fn walk(root: Value, plain: Typed, with_region: Typed, order: Order) -> Result<Flow> {
    let callbacks = Callbacks::new(plain, with_region);
    run(&root, move |visitor, value| {
        if order == Order::After
            && let Some(interrupt) = descend(visitor, value)?
        {
            return Ok(Some(interrupt));
        }
        let advice = callbacks.run(value, visitor.region())?.unwrap_or_default();
        if advice.as_object().is_some() {
            return advice.get();
        }
        let skips = advice.get::<Option<i64>>()? == Some(SKIP);
        if order == Order::After || skips { Ok(None) } else { descend(visitor, value) }
    })
}

/// A callback descends by itself, if it wants to.
fn delegate(root: Value, callbacks: Typed) -> Result<Flow> {
    let callbacks = Callbacks::new(callbacks, Vec::new());
    run(&root, move |visitor, value| match callbacks.choose(value) {
        Some((callback, _)) => {
            deeper(|| outcome(callback.call((value, visitor.as_object()))?)?.get())
        }
        None => descend(visitor, value),
    })
}

unsafe extern "C" fn visit_container(visitor: TVMFFIObjectHandle, value: TVMFFIAny) -> TVMFFIAny {
    // SAFETY: this is a visitor's hook, whose callers keep to the ABI.
    unsafe {
        Visitor::serve(visitor, value, |visitor, value| {
            visit_parts(visitor, value).map(Value::from)
        })
    }
}

pub(super) fn register() -> Result<()> {
    let payload = FieldSpec::new::<Value>("value", 24).flags(kTVMFFIFieldFlagBitMaskHasDefault);
    Definition::new::<Interrupt>(40).register([payload])?;
    Definition::new::<Visitor>(40).open().mutable().describe()?;
    let native = Value::from(visit_container as Native as *mut c_void);
    // SAFETY: it is a native function that takes a visitor.
    CONTAINERS.iter().try_for_each(|index| unsafe { hooks::VISIT.0.set(*index, &native) })?;

    define("ffi.VisitInterrupt", |value: Value| {
        construct(Interrupt::info()?, [("value", value)]).map(Interrupt)
    })?;
    define("ffi.StructuralWalk", walk)?;
    define("ffi.StructuralVisit", delegate)?;
    define("ffi.StructuralVisitorVisit", |visitor: Visitor, value: Value| visit(&visitor, &value))?;
    define("ffi.StructuralVisitorDefaultVisit", |visitor: Visitor, value: Value| {
        descend(&visitor, &value)
    })?;
    define("ffi.StructuralVisitorDefRegionKind", |visitor: Visitor| visitor.region())?;
    define(
        "ffi.StructuralVisitorWithDefRegionKind",
        |visitor: Visitor, region: Region, body: &Function| {
            visitor.in_region(region, || body.call(()))
        },
    )
}
