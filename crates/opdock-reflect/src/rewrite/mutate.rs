//! Rewriting. Each step returns a replacement for its input, or the `unchanged` marker.

use super::callbacks::{Callbacks, Order};
use super::driver::{Mutator, Native, Subject, is_unchanged, outcome, unchanged};
use super::trail::{enriched, passing};
use crate::classes::Definition;
use crate::depth::{deeper, inside};
use crate::globals::{define, define_variadic};
use crate::hooks;
use crate::node::{Child, each_child, is_same, with_changes};
use crate::structural::{IGNORED, Region, Role};
use opdock_core::abi::*;
use opdock_core::internal::{try_push, value_slots};
use opdock_core::{Call, Function, Object, Result, Value};

/// The types whose hooks are ours.
const BUILTIN: [i32; 7] =
    [kTVMFFIArray, kTVMFFIList, kTVMFFIMap, kTVMFFIDict, kTVMFFIStr, kTVMFFIBytes, kTVMFFIBigInt];

fn resolved(result: Value, original: &Value) -> Value {
    if is_unchanged(&result) { original.clone() } else { result }
}

fn replaces(result: &Value, original: &Value) -> bool {
    !is_unchanged(result) && !is_same(result, original)
}

/// A copy of `value` with its parts mutated, if any of them changes.
fn mutate_parts(mutator: &Mutator, value: &Value) -> Result<Value> {
    let Some(object) = value.as_object() else { return Ok(unchanged()) };
    inside(mutator.id(), object, || {
        let (region, mut changes) = (mutator.region().inside(object)?, Vec::new());
        each_child(value, IGNORED, |place, part| {
            let step = || mutator.step(Subject::Shared(part));
            let value = mutator.in_region(region.at(&place), step)?;
            if replaces(&value, part) {
                try_push(&mut changes, Child { place, value })?;
            }
            Ok(())
        })?;
        if changes.is_empty() { Ok(unchanged()) } else { with_changes(value, changes) }
    })
}

/// Mutates the parts of a container where they are.
///
/// # Safety
/// Nothing else uses the container during the call.
unsafe fn mutate_parts_in_place(mutator: &Mutator, container: &Value) -> Result<Value> {
    let Some(container) = container.as_object() else { return Ok(unchanged()) };
    // SAFETY: nothing else uses the container, so its slots stay put and each borrow is exclusive.
    // No key is looked up, as one may have come to equal another since it was added.
    for part in unsafe { value_slots(container)?.into_iter().map(|slot| &mut *slot) } {
        let result = deeper(|| mutator.step(Subject::Owned(part)))?;
        if replaces(&result, part) {
            drop(std::mem::replace(part, result));
        }
    }
    Ok(unchanged())
}

/// A variable is mutated where it is defined, and a shared node where it is first met. Later
/// occurrences get the same result.
fn mutate_by_reflection(mutator: &Mutator, value: &Value) -> Result<Value> {
    let info = value.as_object().map(Object::type_info).transpose()?;
    let role = info.map_or(Role::Undeclared, Role::of);
    if !matches!(role, Role::Variable | Role::Shared) {
        return mutate_parts(mutator, value);
    }
    match (mutator.substitution(value)?, role, mutator.region()) {
        (earlier, ..) if !earlier.is_none() => Ok(earlier),
        (_, Role::Variable, Region::Use) => Ok(unchanged()),
        (_, _, region) => {
            let result = mutate_parts(mutator, value)?;
            let is_defined_once = role == Role::Variable && region == Region::Simple;
            if !(is_defined_once && is_unchanged(&result)) {
                mutator.substitute(value, &result)?;
            }
            Ok(result)
        }
    }
}

/// Mutates what is below a value, as its type's hooks do, or else by reflection.
fn descend(mutator: &Mutator, subject: Subject<'_>) -> Result<Value> {
    if subject.as_object().is_none() && hooks::MUTATE.0.of_index(subject.type_index()).is_none() {
        return Ok(unchanged());
    }
    let has = |hook: &&hooks::Hook| hook.0.of_index(subject.type_index()).is_some();
    let in_place = subject.may_change().then_some(&hooks::MUTATE_IN_PLACE);
    let result = match in_place.into_iter().chain([&hooks::MUTATE]).find(has) {
        Some(_) if in_place.is_none() && BUILTIN.contains(&subject.type_index()) => {
            mutate_parts(mutator, &subject)
        }
        // SAFETY: both hooks take a mutator, and the in-place one is chosen only for a sole owner.
        Some(hook) => unsafe {
            deeper(|| mutator.run_hook(hook, &subject).unwrap_or(Ok(unchanged())))
        },
        None => mutate_by_reflection(mutator, &subject),
    };
    result.map_err(passing(&subject))
}

/// Mutates a call's first argument with a mutator that gives each value to `policy`.
fn run(
    call: Call<'_>,
    policy: impl Fn(&Mutator, Subject<'_>) -> Result<Value> + Send + Sync + 'static,
) -> Result<Value> {
    let mut root: Value = call.arg(0)?;
    if call[0].type_index() == kTVMFFIObjectRValueRef && !call.is_from_safe_code() {
        // SAFETY: the payload of an rvalue reference points to a handle that the callee may take.
        drop(unsafe { call[0].as_raw().ptr::<Option<Object>>().replace(None) });
    }
    let result = Mutator::new(policy)?.step(Subject::Owned(&mut root));
    Ok(resolved(result.map_err(enriched(&root))?, &root))
}

/// `ffi.StructuralMap`: callbacks replace values, and the traversal descends into each.
fn map(call: Call<'_>) -> Result<Value> {
    let callbacks = Callbacks::new(call.arg(1)?, call.arg(2)?);
    let order: Order = call.arg(3)?;
    run(call, move |mutator, mut subject| {
        let apply = |stage: Order, subject: Subject<'_>| match stage == order {
            true => {
                let result =
                    callbacks.run(&subject, mutator.region()).map_err(passing(&subject))?;
                Ok(result.filter(|result| replaces(result, &subject)).unwrap_or_else(unchanged))
            }
            false => descend(mutator, subject),
        };
        let mut first = apply(Order::Before, subject.reborrow())?;
        if is_unchanged(&first) {
            return apply(Order::After, subject);
        }
        let second = apply(Order::After, Subject::Owned(&mut first))?;
        Ok(if is_unchanged(&second) { first } else { second })
    })
}

/// `ffi.StructuralMutate`: a callback gets the mutator, and decides itself whether to descend.
fn delegate(call: Call<'_>) -> Result<Value> {
    let callbacks = Callbacks(call.arg(1)?);
    run(call, move |mutator, subject| {
        let Some((callback, takes_mode)) = callbacks.choose(&subject) else {
            return descend(mutator, subject);
        };
        let (value, driver, mode) =
            (&*subject, mutator.as_object(), i32::from(subject.may_change()));
        let result = deeper(|| match takes_mode {
            true => callback.call((value, driver, mode)),
            false => callback.call((value, driver)),
        });
        result.and_then(outcome).map_err(passing(value))
    })
}

unsafe extern "C" fn mutate_builtin(mutator: TVMFFIObjectHandle, value: TVMFFIAny) -> TVMFFIAny {
    // SAFETY: a mutate hook is called with a live mutator and a valid value.
    unsafe { Mutator::serve(mutator, value, |mutator, value| mutate_parts(mutator, value)) }
}

unsafe extern "C" fn mutate_builtin_in_place(
    mutator: TVMFFIObjectHandle,
    value: TVMFFIAny,
) -> TVMFFIAny {
    // SAFETY: this hook is called with a live mutator, and a valid value that nothing else uses.
    unsafe {
        Mutator::serve(mutator, value, |mutator, value| mutate_parts_in_place(mutator, value))
    }
}

pub(super) fn register() -> Result<()> {
    Definition::new::<Mutator>(40).open().mutable().describe()?;
    let pointer = |native: Native| Value::from(native as *mut c_void);
    for index in BUILTIN {
        // SAFETY: they are native functions that take a mutator, and only the second writes.
        unsafe {
            hooks::MUTATE.0.set(index, &pointer(mutate_builtin))?;
            hooks::MUTATE_IN_PLACE.0.set(index, &pointer(mutate_builtin_in_place))?;
        }
    }

    define_variadic("ffi.StructuralMap", map)?;
    define_variadic("ffi.StructuralMutate", delegate)?;
    define("ffi.StructuralMutatorMutate", |mutator: Mutator, value: Value| {
        mutator.step(Subject::Shared(&value)).map(|result| resolved(result, &value))
    })?;
    define("ffi.StructuralMutatorDefaultMutate", |mutator: Mutator, value: Value| {
        descend(&mutator, Subject::Shared(&value)).map(|result| resolved(result, &value))
    })?;
    define("ffi.StructuralMutatorVarRemapGet", |mutator: Mutator, original: Value| {
        mutator.substitution(&original).map(|result| resolved(result, &original))
    })?;
    define(
        "ffi.StructuralMutatorVarRemapSet",
        |mutator: Mutator, original: Value, replacement: Value| {
            mutator.substitute(&original, &replacement)
        },
    )?;
    define("ffi.StructuralMutatorDefRegionKind", |mutator: Mutator| mutator.region())?;
    define(
        "ffi.StructuralMutatorWithDefRegionKind",
        |mutator: Mutator, region: Region, body: &Function| {
            mutator.in_region(region, || body.call(()))
        },
    )
}
