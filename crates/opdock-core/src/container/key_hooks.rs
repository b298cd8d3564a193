//! The hooks with which a type hashes and compares its objects as keys.
//!
//! A hook is a function object, or the address of a C function. In TVM FFI 0.1.16 the C function
//! returns a `TVMFFIAny`, which may hold an error. In earlier releases, with which TVM is built, it
//! returns a bare integer or `bool`. A hook does not declare which, so the returned bits decide.

use crate::types::Attribute;
use crate::{Error, FromValue, Function, Result, Value};
use opdock_abi::*;
use std::cell::Cell;
use std::mem::{MaybeUninit, transmute};

static HASH: Attribute<'_> = Attribute::new("__any_hash__");
static EQUAL: Attribute<'_> = Attribute::new("__any_equal__");

/// The two registers in which a `TVMFFIAny` is returned. A bare result fills only the first.
#[repr(C)]
struct Returned {
    first: u64,
    second: MaybeUninit<u64>,
}

impl Returned {
    /// A bare `bool` is 0 or 1 in the lowest byte, unlike the type index of a bool or of an error.
    fn bare_flag(&self) -> Option<bool> {
        (self.first as u8 <= 1).then_some(self.first as u8 == 1)
    }

    /// # Safety
    /// The hook returned a `TVMFFIAny`, and not a bare result.
    unsafe fn value<T: FromValue>(self) -> Result<T> {
        // SAFETY: the hook returned a `TVMFFIAny`, so both words are set, and we own its object.
        let value = unsafe {
            Value::from_raw(TVMFFIAny::new(self.first as i32, self.second.assume_init()))
        };
        value.downcast_ref::<Error>().cloned().map_or_else(|| value.get(), Err)
    }
}

enum Hook {
    Function(Function),
    Native(*mut c_void),
}

#[inline]
pub(super) fn has_hash(type_index: i32) -> bool {
    type_index >= kTVMFFIStaticObjectBegin && HASH.of_index(type_index).is_some()
}

#[inline]
pub(super) fn has_equal(type_index: i32) -> bool {
    type_index >= kTVMFFIStaticObjectBegin && EQUAL.of_index(type_index).is_some()
}

/// Runs a hook under a depth limit, as one that looks up its own key would overflow the stack.
fn nested<T>(hook: Result<Hook>, run: impl FnOnce(Hook) -> Result<T>) -> Result<T> {
    const MAX_DEPTH: u32 = 100;
    thread_local! {
        static DEPTH: Cell<u32> = const { Cell::new(0) };
    }
    let depth = DEPTH.get();
    ensure!(
        depth < MAX_DEPTH,
        RecursionError,
        "the hash or equality hooks of keys nest over {MAX_DEPTH} deep: does one look up its own key?"
    );
    DEPTH.set(depth + 1);
    let result = hook.and_then(run);
    DEPTH.set(depth);
    result
}

#[inline]
fn find(hooks: &Attribute<'_>, type_index: i32) -> Option<Result<Hook>> {
    let hook = (type_index >= kTVMFFIStaticObjectBegin).then(|| hooks.of_index(type_index))??;
    Some(match hook.get::<*mut c_void>() {
        Ok(address) if hook.type_index() == kTVMFFIOpaquePtr && !address.is_null() => {
            Ok(Hook::Native(address))
        }
        _ => hook.get().map(Hook::Function).map_err(|error| error.prefixed(hooks.name())),
    })
}

/// # Safety
/// `address` is the equality hook of the type of `a` and `b`.
unsafe fn compare(address: *mut c_void, a: &Value, b: &Value) -> Returned {
    type Equal = unsafe extern "C" fn(&Value, &Value) -> Returned;
    // SAFETY: `address` is this type's equality hook, which takes two owned values by reference.
    unsafe { transmute::<*mut c_void, Equal>(address)(&a.clone(), &b.clone()) }
}

/// What the hook of their type says of two keys, if it has one.
#[inline]
pub(super) fn equal(type_index: i32, a: &Value, b: &Value) -> Option<Result<bool>> {
    Some(nested(find(&EQUAL, type_index)?, |hook| match hook {
        Hook::Function(function) => function.call_as((a, b)),
        // SAFETY: it is their type's hook, and a result that is not bare is a value.
        Hook::Native(address) => unsafe {
            let returned = compare(address, a, b);
            returned.bare_flag().map_or_else(|| returned.value(), Ok)
        },
    }))
}

/// Whether the type's C hooks return bare results, found by comparing `key` with itself.
fn returns_bare(type_index: i32, key: &Value) -> bool {
    let Some(Ok(Hook::Native(address))) = find(&EQUAL, type_index) else { return false };
    // SAFETY: it is the key's own equality hook, and a result that is not bare is a value.
    unsafe {
        let returned = compare(address, key, key);
        let is_bare = returned.bare_flag().is_some();
        if !is_bare {
            drop(returned.value::<bool>());
        }
        is_bare
    }
}

/// The hash that the hook of the key's type gives, if it has one.
#[inline]
pub(super) fn hash(type_index: i32, key: &Value) -> Option<Result<u64>> {
    type Hash = unsafe extern "C" fn(&Value) -> Returned;
    let hash = nested(find(&HASH, type_index)?, |hook| match hook {
        Hook::Function(function) => function.call_as((key,)),
        // SAFETY: it is the hook of the key's type, and a result that is not bare is a value.
        Hook::Native(address) => unsafe {
            let returned = transmute::<*mut c_void, Hash>(address)(&key.clone());
            let is_tag = [kTVMFFIInt, kTVMFFIError].map(|tag| tag as u64).contains(&returned.first);
            match is_tag && !returns_bare(type_index, key) {
                true => returned.value(),
                false => Ok(returned.first.cast_signed()),
            }
        },
    });
    Some(hash.map(i64::cast_unsigned))
}
