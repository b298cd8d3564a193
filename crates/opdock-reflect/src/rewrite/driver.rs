//! Visitors and mutators: the objects that a traversal's hooks call back into.
//!
//! Either may be ours or a C++ class. Both start with a table of functions and the current region.
//! Each function in the table, like a native hook, returns its result or its error as one value.

use crate::hooks::Hook;
use crate::node::remember;
use crate::structural::Region;
use foldhash::HashMap;
use opdock_core::abi::*;
use opdock_core::internal::{body, guard, lock, new_object, status};
use opdock_core::{
    Described, Error, FromValue, Function, Object, Result, TypeSchema, Value, ensure, error,
};
use std::mem::ManuallyDrop;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

pub(super) type Native = unsafe extern "C" fn(TVMFFIObjectHandle, TVMFFIAny) -> TVMFFIAny;

/// A visitor's table ends after its first function.
#[repr(C)]
struct Table {
    step: Native,
    step_in_place: Native,
    substitution: Native,
    substitute: unsafe extern "C" fn(TVMFFIObjectHandle, TVMFFIAny, TVMFFIAny) -> TVMFFIAny,
}

#[repr(C)]
struct Head {
    table: *const Table,
    region: AtomicI32,
}

type Policy<const MUTATES: bool> =
    dyn Fn(&Driver<MUTATES>, Subject<'_>) -> Result<Value> + Send + Sync;

#[repr(C)]
struct Body<const MUTATES: bool> {
    head: Head,
    policy: Box<Policy<MUTATES>>,
    substitutions: Mutex<HashMap<Object, Value>>,
}

/// A value that is being traversed.
pub(super) enum Subject<'a> {
    Shared(&'a Value),
    /// If this is the only reference to its object, that may be changed in place.
    Owned(&'a mut Value),
}

impl Subject<'_> {
    pub(super) fn may_change(&self) -> bool {
        matches!(self, Self::Owned(value) if value.as_object().is_some_and(Object::is_unique))
    }

    pub(super) fn reborrow(&mut self) -> Subject<'_> {
        match self {
            Self::Shared(value) => Subject::Shared(value),
            Self::Owned(value) => Subject::Owned(value),
        }
    }
}

impl std::ops::Deref for Subject<'_> {
    type Target = Value;

    fn deref(&self) -> &Value {
        match self {
            Self::Shared(value) => value,
            Self::Owned(value) => value,
        }
    }
}

/// The result of a mutation that keeps its input.
pub(super) fn unchanged() -> Value {
    // SAFETY: the marker is its type index alone.
    unsafe { Value::from_raw(TVMFFIAny::new(kTVMFFIUnchanged, 0)) }
}

pub(super) fn is_unchanged(result: &Value) -> bool {
    result.type_index() == kTVMFFIUnchanged
}

/// A callback or a hook may return its error.
pub(super) fn outcome(result: Value) -> Result<Value> {
    if result.type_index() == kTVMFFIError { Err(result.get::<Error>()?) } else { Ok(result) }
}

class!(VisitorClass = "ffi.StructuralVisitor");
class!(MutatorClass = "ffi.StructuralMutator");

/// A reference to a visitor or a mutator.
#[derive(Clone)]
pub(super) struct Driver<const MUTATES: bool>(Object);
pub(super) type Visitor = Driver<false>;
pub(super) type Mutator = Driver<true>;

impl<const MUTATES: bool> Driver<MUTATES> {
    const TABLE: Table = Table {
        step: step::<MUTATES, false>,
        step_in_place: step::<MUTATES, true>,
        substitution: substitution::<MUTATES>,
        substitute: substitute::<MUTATES>,
    };

    /// One that gives each value to `policy`.
    pub(super) fn new(
        policy: impl Fn(&Self, Subject<'_>) -> Result<Value> + Send + Sync + 'static,
    ) -> Result<Self> {
        let class = if MUTATES { MutatorClass::info() } else { VisitorClass::info() }?;
        let head =
            Head { table: const { &Self::TABLE }, region: AtomicI32::new(Region::Use as i32) };
        let body = Body { head, policy: Box::new(policy), substitutions: Mutex::default() };
        // SAFETY: the body starts with the class's layout, and all of it may be shared.
        Ok(Self(unsafe { new_object(class.index(), body) }))
    }

    pub(super) fn as_object(&self) -> &Object {
        &self.0
    }

    /// What tells its traversal from any other.
    pub(super) fn id(&self) -> usize {
        self.0.as_raw().addr()
    }

    fn table(&self) -> *const Table {
        // SAFETY: each object of the class has this field, and it never changes.
        unsafe { (*body::<Head>(self.0.as_raw())).table }
    }

    fn region_cell(&self) -> &AtomicI32 {
        // SAFETY: each object of the class has this field.
        unsafe { &(*body::<Head>(self.0.as_raw())).region }
    }

    pub(super) fn region(&self) -> Region {
        Region::from_number(self.region_cell().load(Relaxed).into()).unwrap_or(Region::Use)
    }

    /// Runs `traverse` in another region.
    pub(super) fn in_region<R>(&self, region: Region, traverse: impl FnOnce() -> R) -> R {
        let outer = self.region();
        self.region_cell().store(outer.switch_to(region) as i32, Relaxed);
        let result = traverse();
        self.region_cell().store(outer as i32, Relaxed);
        result
    }

    /// # Safety
    /// `native` takes this kind of driver, and leaves `value` as it is unless that may change.
    unsafe fn run(&self, native: Native, value: &Value) -> Result<Value> {
        // SAFETY: `native` takes this driver and a live value, and hands over its result.
        outcome(unsafe { Value::from_raw(native(self.0.as_raw(), *value.as_raw())) })
    }

    /// Visits or mutates a value.
    pub(super) fn step(&self, subject: Subject<'_>) -> Result<Value> {
        let table = self.table();
        // SAFETY: the table is this driver's, and only a mutator's has the second function.
        unsafe {
            let in_place = MUTATES && subject.may_change();
            self.run(if in_place { (*table).step_in_place } else { (*table).step }, &subject)
        }
    }

    /// Runs the hook of the value's type, if it has one.
    ///
    /// # Safety
    /// `hook` takes this kind of driver, and leaves `value` as it is unless that may change.
    pub(super) unsafe fn run_hook(&self, hook: &Hook, value: &Value) -> Option<Result<Value>> {
        let found = hook.0.of_index(value.type_index())?;
        if let Some(function) = found.downcast_ref::<Function>() {
            return Some(function.call((&self.0, value)).and_then(outcome));
        }
        let address =
            (found.type_index() == kTVMFFIOpaquePtr).then(|| found.as_raw().ptr::<c_void>());
        // SAFETY: the type's library vouches for the address, and the caller for the rest.
        Some(unsafe {
            match address
                .and_then(|address| std::mem::transmute::<*mut c_void, Option<Native>>(address))
            {
                Some(native) => self.run(native, value),
                None => Err(error!(TypeError, "the hook `{}` is not a function", hook.0.name())),
            }
        })
    }

    /// Runs the body of a native function.
    ///
    /// # Safety
    /// `driver` is of this kind, and `value` is valid. Both stay so during the call.
    pub(super) unsafe fn serve(
        driver: TVMFFIObjectHandle,
        value: TVMFFIAny,
        serve: impl FnOnce(&Self, &mut Value) -> Result<Value>,
    ) -> TVMFFIAny {
        let mut result = Value::NONE;
        let code = guard(|| {
            // SAFETY: both are live during the call, and neither is dropped, as they are only borrowed.
            let (driver, mut value) = unsafe {
                let value = std::mem::transmute::<TVMFFIAny, ManuallyDrop<Value>>(value);
                (Object::from_raw(driver).map(Self).map(ManuallyDrop::new), value)
            };
            let driver =
                driver.ok_or_else(|| error!(ValueError, "a traversal's driver is null"))?;
            result = serve(&driver, &mut value).unwrap_or_else(Value::from);
            Ok(())
        });
        status(code).map_or_else(Value::from, |()| result).into_raw()
    }

    /// # Safety
    /// `new` made the driver.
    unsafe fn own_body(&self) -> &Body<MUTATES> {
        // SAFETY: `new` gives each driver this body.
        unsafe { &*body(self.0.as_raw()) }
    }
}

impl Mutator {
    /// What a variable or a shared node has been mutated to. `None` if it has not been met.
    pub(super) fn substitution(&self, original: &Value) -> Result<Value> {
        // SAFETY: the table is this mutator's, and the function only reads.
        unsafe { self.run((*self.table()).substitution, original) }
    }

    pub(super) fn substitute(&self, original: &Value, replacement: &Value) -> Result<()> {
        // SAFETY: the table is this mutator's, and the function hands over its result.
        let result = unsafe {
            let substitute = (*self.table()).substitute;
            Value::from_raw(substitute(self.0.as_raw(), *original.as_raw(), *replacement.as_raw()))
        };
        outcome(result).map(drop)
    }
}

unsafe extern "C" fn step<const MUTATES: bool, const IN_PLACE: bool>(
    driver: TVMFFIObjectHandle,
    value: TVMFFIAny,
) -> TVMFFIAny {
    // SAFETY: only our own drivers have this function, and their callers keep to the ABI.
    unsafe {
        Driver::<MUTATES>::serve(driver, value, |driver, value| {
            let subject = if IN_PLACE { Subject::Owned(value) } else { Subject::Shared(value) };
            (driver.own_body().policy)(driver, subject)
        })
    }
}

fn identity(original: &Value) -> Result<&Object> {
    original.as_object().ok_or_else(|| {
        error!(TypeError, "only an object can be substituted, not {}", original.type_name())
    })
}

unsafe extern "C" fn substitution<const MUTATES: bool>(
    driver: TVMFFIObjectHandle,
    original: TVMFFIAny,
) -> TVMFFIAny {
    // SAFETY: only our own drivers have this function, and it is given live values.
    unsafe {
        Driver::<MUTATES>::serve(driver, original, |driver, original| {
            Ok(lock(&driver.own_body().substitutions).get(identity(original)?).cloned().into())
        })
    }
}

unsafe extern "C" fn substitute<const MUTATES: bool>(
    driver: TVMFFIObjectHandle,
    original: TVMFFIAny,
    replacement: TVMFFIAny,
) -> TVMFFIAny {
    // SAFETY: only our own drivers have this function, and it is given live values.
    unsafe {
        Driver::<MUTATES>::serve(driver, original, |driver, original| {
            let (original, replacement) =
                (identity(original)?.clone(), Value::borrow_raw(&[replacement])[0].clone());
            let _previous =
                remember(&mut lock(&driver.own_body().substitutions), original, replacement)?;
            Ok(Value::NONE)
        })
    }
}

impl<const MUTATES: bool> Described for Driver<MUTATES> {
    fn schema() -> TypeSchema {
        if MUTATES { MutatorClass::schema() } else { VisitorClass::schema() }
    }
}

impl<const MUTATES: bool> FromValue for Driver<MUTATES> {
    fn from_value(value: &Value) -> Result<Self> {
        let object =
            if MUTATES { value.get::<MutatorClass>()?.0 } else { value.get::<VisitorClass>()?.0 };
        let driver = Self(object);
        // A class that Python derives from ours starts as zeroed memory.
        ensure!(
            !driver.table().is_null(),
            TypeError,
            "no traversal made this {}",
            value.type_name()
        );
        Ok(driver)
    }
}
