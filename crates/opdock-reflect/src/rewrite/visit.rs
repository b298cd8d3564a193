//! Visiting. Each step gives `None` to go on, or an interrupt that ends the traversal.

use super::callbacks::{Callbacks, Order, Typed};
use super::driver::{Native, Subject, Visitor, outcome};
use super::trail::{enriched, passing};
use crate::classes::{Definition, FieldSpec, construct};
use crate::depth::{deeper, inside};
use crate::globals::define;
use crate::hooks;
use crate::node::{Node, find_child};
use crate::structural::{IGNORED, Region};
use opdock_core::abi::*;
use opdock_core::{Function, Object, Result, Value};

class!(Interrupt = "ffi.VisitInterrupt");

type Flow = Option<Interrupt>;

/// What a walk's callback returns to leave out a value's children.
const SKIP: i64 = 1;

/// What a visitor does with each value. Our own are called directly, and not through the ABI.
trait Policy {
    fn visit(&self, visitor: &Visitor, value: &Value) -> Result<Flow>;

    /// Visits what is below `value`, as its type's hook does, or else by reflection.
    #[inline(always)]
    fn descend(&self, visitor: &Visitor, value: &Value) -> Result<Flow> {
        if !is_container(value) && hooks::VISIT.0.of_index(value.type_index()).is_some() {
            return run_hook(visitor, value);
        }
        match Node::of(value).branch() {
            Some(object) => self.visit_parts(visitor, value, object),
            None => Ok(None),
        }
    }

    fn visit_parts(&self, visitor: &Visitor, value: &Value, object: &Object) -> Result<Flow> {
        inside(
            visitor.id(),
            object,
            #[inline(always)]
            || {
                let outer = visitor.region();
                let within = outer.inside(object)?;
                find_child(
                    value,
                    IGNORED,
                    #[inline(always)]
                    |place, part| match within.at(&place) {
                        region if region == outer => self.visit(visitor, part),
                        region => self.visit_in(region, visitor, part),
                    },
                )
            },
        )
    }

    #[cold]
    fn visit_in(&self, region: Region, visitor: &Visitor, value: &Value) -> Result<Flow> {
        visitor.in_region(region, || self.visit(visitor, value))
    }
}

#[inline(never)]
fn run_hook(visitor: &Visitor, value: &Value) -> Result<Flow> {
    // SAFETY: the hook takes a visitor, and changes nothing.
    deeper(|| unsafe { visitor.run_hook(&hooks::VISIT, value) }.unwrap_or(Ok(Value::NONE))?.get())
}

/// That of any visitor, which may be a C++ class.
struct ThroughTable;

impl Policy for ThroughTable {
    fn visit(&self, visitor: &Visitor, value: &Value) -> Result<Flow> {
        visitor.step(Subject::Shared(value))?.get()
    }
}

const CONTAINERS: [i32; 4] = [kTVMFFIArray, kTVMFFIList, kTVMFFIMap, kTVMFFIDict];

fn is_container(value: &Value) -> bool {
    CONTAINERS.contains(&value.type_index())
}

fn run(root: &Value, policy: impl Policy + Send + Sync + 'static) -> Result<Flow> {
    let visitor = Visitor::new(move |it, value| policy.visit(it, &value).map(Value::from))?;
    ThroughTable.visit(&visitor, root).map_err(enriched(root))
}

/// Callbacks watch, and the traversal descends.
struct Walk(Callbacks, Order);

impl Walk {
    #[inline(always)]
    fn watch(&self, visitor: &Visitor, value: &Value) -> Result<Flow> {
        let Self(callbacks, order) = self;
        if *order == Order::After
            && let Some(interrupt) = self.descend(visitor, value)?
        {
            return Ok(Some(interrupt));
        }
        let skips = match callbacks.run(value, visitor.region())? {
            Some(advice) if advice.as_object().is_some() => return advice.get(),
            Some(advice) => advice.get::<Option<i64>>()? == Some(SKIP),
            None => false,
        };
        if *order == Order::After || skips { Ok(None) } else { self.descend(visitor, value) }
    }
}

impl Policy for Walk {
    #[inline(always)]
    fn visit(&self, visitor: &Visitor, value: &Value) -> Result<Flow> {
        if value.is_none() { Ok(None) } else { self.watch(visitor, value).map_err(passing(value)) }
    }
}

/// A callback descends by itself, if it wants to.
struct Delegate(Callbacks);

impl Policy for Delegate {
    fn visit(&self, visitor: &Visitor, value: &Value) -> Result<Flow> {
        let flow = match self.0.choose(value) {
            _ if value.is_none() => Ok(None),
            Some((callback, _)) => {
                deeper(|| outcome(callback.call((value, visitor.as_object()))?)?.get())
            }
            None => self.descend(visitor, value),
        };
        flow.map_err(passing(value))
    }
}

unsafe extern "C" fn visit_container(visitor: TVMFFIObjectHandle, value: TVMFFIAny) -> TVMFFIAny {
    // SAFETY: this is a visitor's hook, so it is given a live visitor and a live value.
    unsafe {
        Visitor::serve(visitor, value, |visitor, value| {
            ThroughTable.descend(visitor, value).map(Value::from)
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
    define("ffi.StructuralWalk", |root: Value, plain: Typed, with_region: Typed, order: Order| {
        run(&root, Walk(Callbacks::new(plain, with_region), order))
    })?;
    define("ffi.StructuralVisit", |root: Value, callbacks: Typed| {
        run(&root, Delegate(Callbacks::new(callbacks, Vec::new())))
    })?;
    define("ffi.StructuralVisitorVisit", |visitor: Visitor, value: Value| {
        ThroughTable.visit(&visitor, &value)
    })?;
    define("ffi.StructuralVisitorDefaultVisit", |visitor: Visitor, value: Value| {
        ThroughTable.descend(&visitor, &value)
    })?;
    define("ffi.StructuralVisitorDefRegionKind", |visitor: Visitor| visitor.region())?;
    define(
        "ffi.StructuralVisitorWithDefRegionKind",
        |visitor: Visitor, region: Region, body: &Function| {
            visitor.in_region(region, || body.call(()))
        },
    )
}
