//! Functions of the ABI: calling them, and making them from Rust closures.

mod args;
mod call;
mod loans;
mod params;

pub(crate) use args::WithReceiver;
pub use args::{Arg, Args, IntoArg};
pub use call::{Call, serve};
pub use loans::{LEDGER, own_ledger};
pub(crate) use params::optional_param;
pub use params::{FromArg, IntoFunction, Naming, Return, function_metadata};

use crate::error::raised::status;
use crate::object::alloc::{body, new_object};
use crate::object::object_wrapper;
use crate::{FromValue, Object, Result, Value};
use opdock_abi::*;
use std::any::TypeId;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// The header's mark for a function whose body starts with a [`Head`].
const HOLDS_TARGET: u32 = 0x0d0c_0002;

/// A function in any language. A call allocates nothing unless an argument must be converted to a
/// long string or a container, and holds no lock while the function runs.
#[derive(Clone)]
#[repr(transparent)]
pub struct Function(Object);

object_wrapper!(Function, kTVMFFIFunction, "ffi.Function");

/// The body of a function that gets its arguments unconverted, as a [`Call`].
pub trait Callable: Send + Sync + 'static {
    /// Runs one call. If it fails, the caller gets the error.
    fn call(&self, call: Call<'_>) -> Result<Value>;
}

impl<F: Fn(Call<'_>) -> Result<Value> + Send + Sync + 'static> Callable for F {
    #[inline]
    fn call(&self, call: Call<'_>) -> Result<Value> {
        self(call)
    }
}

/// A `TypeId` means something only within one binary, so the address of a static goes with it.
#[repr(C)]
struct Identity(&'static u8, TypeId);

static THIS_BINARY: u8 = 0;

/// A C function and the context that it is called with.
#[derive(Clone, Copy)]
#[repr(C)]
struct Extern {
    call: TVMFFISafeCallType,
    context: *mut c_void,
}

/// How the body of each of our functions starts.
#[repr(C)]
struct Head {
    cell: TVMFFIFunctionCell,
    target: Extern,
    /// The type behind the context, if that is a [`Callable`].
    callable: Option<&'static Identity>,
}

#[repr(C)]
struct Body<O> {
    head: Head,
    _owner: O,
}

unsafe extern "C" fn call_callable<T: Callable>(
    callable: *mut c_void,
    args: *const TVMFFIAny,
    count: i32,
    result: *mut TVMFFIAny,
) -> c_int {
    // SAFETY: the context is a `T`, and the ABI passes the arguments and a result slot.
    unsafe { serve(args, count, result, |call| (*callable.cast::<T>()).call(call)) }
}

unsafe extern "C" fn call_extern(
    handle: *mut c_void,
    args: *const TVMFFIAny,
    count: i32,
    result: *mut TVMFFIAny,
) -> c_int {
    // SAFETY: the ABI passes the function's own handle, and the rest is passed on.
    unsafe { call_handle(handle.cast(), args, count, result) }
}

/// Tells the compiler that the branch which calls it is cold.
#[cold]
#[inline(always)]
fn unlikely() {}

/// The code to run for a function, without the hop through `call_extern`.
///
/// # Safety
/// `handle` is a live function.
#[inline(always)]
unsafe fn target(handle: TVMFFIObjectHandle) -> Extern {
    // SAFETY: the mark, which never changes in a function, says which body this is.
    unsafe {
        if (*handle).__padding == HOLDS_TARGET {
            return (*body::<Head>(handle)).target;
        }
        unlikely();
        Extern { call: (*body::<TVMFFIFunctionCell>(handle)).safe_call, context: handle.cast() }
    }
}

/// Whether `handle` is a function that opdock made. It tests the type and the mark at once.
///
/// # Safety
/// `handle` is a live object.
#[inline(always)]
pub unsafe fn is_own_function(handle: TVMFFIObjectHandle) -> bool {
    // SAFETY: the caller keeps the object alive, and a function's mark never changes.
    unsafe { (*handle).type_index == kTVMFFIFunction && (*handle).__padding == HOLDS_TARGET }
}

/// Calls a function as C does.
///
/// # Safety
/// `handle` is a live function, `args` points to `count` valid values, `result` is a result slot,
/// and the function's own contract is met.
#[inline(always)]
pub unsafe fn call_handle(
    handle: TVMFFIObjectHandle,
    args: *const TVMFFIAny,
    count: i32,
    result: *mut TVMFFIAny,
) -> c_int {
    // SAFETY: `handle` is a live function, and the arguments and the result slot are valid.
    unsafe {
        let Extern { call, context } = target(handle);
        call(context, args, count, result)
    }
}

impl Function {
    /// Makes a function of a closure. Arguments are checked and converted before it runs, and a
    /// panic becomes an error. [`FromArg`] and [`Return`] list the types that it may use.
    ///
    /// ```
    /// let total = std::sync::Arc::new(1);
    /// opdock_core::Function::new(move |x: &[i32]| *total + x[0]);
    /// ```
    ///
    /// Any thread may call it, so it cannot capture an `Rc`:
    ///
    /// ```compile_fail,E0277
    /// let total = std::rc::Rc::new(1);
    /// opdock_core::Function::new(move |x: &[i32]| *total + x[0]);
    /// ```
    ///
    /// Nor can it keep what it borrows from a call:
    ///
    /// ```compile_fail
    /// opdock_core::Function::new(move |x: &'static [i32]| x[0]);
    /// ```
    pub fn new<Params>(closure: impl IntoFunction<Params>) -> Self {
        closure.into_function(None)
    }

    /// Makes a function that takes any number of arguments.
    pub fn variadic(closure: impl Fn(Call<'_>) -> Result<Value> + Send + Sync + 'static) -> Self {
        Self::from_callable(closure)
    }

    /// Makes a function whose body [`Function::callable`] can find again.
    pub fn from_callable<T: Callable>(callable: T) -> Self {
        let identity = const { &Identity(&THIS_BINARY, TypeId::of::<T>()) };
        // SAFETY: the entry point and the identity are both instantiated for `T`.
        unsafe { Self::from_erased(call_callable::<T>, identity, Arc::new(callable)) }
    }

    /// The part of `from_callable` that need not be compiled again for each type.
    ///
    /// # Safety
    /// `call` and `identity` are those of the type behind `callable`.
    unsafe fn from_erased(
        call: TVMFFISafeCallType,
        identity: &'static Identity,
        callable: Arc<dyn Send + Sync>,
    ) -> Self {
        let context = Arc::as_ptr(&callable).cast_mut().cast();
        // SAFETY: any thread may use the context, which lives as long as its owner.
        unsafe { Self::from_parts(Extern { call, context }, Some(identity), callable) }
    }

    /// Wraps a C function, which is called with `context`. `owner` is dropped with the function.
    ///
    /// # Safety
    /// `call` keeps to the ABI when given `context`, on any thread, until `owner` is dropped.
    #[inline]
    pub unsafe fn from_extern<O: Send + 'static>(
        call: TVMFFISafeCallType,
        context: *mut c_void,
        owner: O,
    ) -> Self {
        // SAFETY: `call` accepts `context` on any thread for as long as `owner` lives.
        unsafe { Self::from_parts(Extern { call, context }, None, owner) }
    }

    /// # Safety
    /// `target` keeps to the ABI on any thread until `owner` is dropped. `callable`, if given,
    /// identifies the type behind its context.
    #[inline]
    unsafe fn from_parts<O: Send + 'static>(
        target: Extern,
        callable: Option<&'static Identity>,
        owner: O,
    ) -> Self {
        const { assert!(align_of::<O>() <= 8, "box an owner that needs more alignment") };
        let cell = TVMFFIFunctionCell { safe_call: call_extern, cpp_call: std::ptr::null_mut() };
        // SAFETY: the body starts with a function cell, `target` works on any thread, and the owner
        // is `Send` and is only ever dropped.
        let object = unsafe {
            new_object(
                kTVMFFIFunction,
                Body { head: Head { cell, target, callable }, _owner: owner },
            )
        };
        object.marks().store(HOLDS_TARGET, Ordering::Relaxed);
        Self(object)
    }

    /// The type of the body, if it is a [`Callable`] of any binary, and so honours a caller's mark.
    #[inline]
    fn identity(&self) -> Option<&Identity> {
        let has_head = self.0.marks().load(Ordering::Relaxed) == HOLDS_TARGET;
        // SAFETY: the body of a function that is marked `HOLDS_TARGET` starts with a `Head`.
        has_head.then(|| unsafe { (*body::<Head>(self.0.as_raw())).callable })?
    }

    /// The body, if this binary made the function from a `T`.
    #[inline]
    pub fn callable<T: Callable>(&self) -> Option<&T> {
        let Identity(binary, id) = self.identity()?;
        let is_it = std::ptr::eq(*binary, &THIS_BINARY) && *id == TypeId::of::<T>();
        // SAFETY: the function is alive, and its identity says what its context is.
        is_it.then(|| unsafe { &*target(self.0.as_raw()).context.cast() })
    }

    /// Calls the function with a tuple of arguments, a slice of values, or a vector of [`Arg`].
    /// Pass as `&mut` each tensor that it writes. Fails with the function's own error, or with a
    /// `ValueError` if a `&mut` tensor is shared or read-only, or if a tensor for foreign code is
    /// misaligned or holds invalid bools.
    #[inline(always)]
    pub fn call(&self, args: impl Args) -> Result<Value> {
        // SAFETY: `Args` gives valid arguments, and marks as writable only exclusive borrows.
        args.apply(
            #[inline(always)]
            |args, writable| unsafe { self.invoke(args, call::safe_caller_mark(args, writable)) },
        )
    }

    /// Like [`Function::call`], and converts the result. Fails too if that is not a valid `R`.
    #[inline(always)]
    pub fn call_as<R: FromValue>(&self, args: impl Args) -> Result<R> {
        // SAFETY: `Args` gives valid arguments, and marks as writable only exclusive borrows. The
        // result is read only after success.
        args.apply(
            #[inline(always)]
            |args, writable| unsafe {
                let mut result = call::safe_caller_mark(args, writable);
                self.run(args, &mut result)?;
                if Some(result.type_index) == R::SCALAR && result.type_index < kTVMFFIDataType {
                    return Value::plain(result.type_index, result.v_uint64).get();
                } else if R::SCALAR.is_some() {
                    unlikely();
                }
                owned_result(&result).get()
            },
        )
    }

    /// Calls as C would: the function may write to any tensor that is not read-only, and may be one
    /// that refuses safe callers, such as the one that loads a library. Fails if an argument cannot
    /// be converted, or with the function's own error.
    ///
    /// # Safety
    /// Nothing else uses a tensor that the function writes, and its own contract is met.
    #[inline]
    pub unsafe fn call_unchecked(&self, args: impl Args) -> Result<Value> {
        // SAFETY: `Args` gives valid arguments, and nothing else uses a tensor that is written.
        args.apply(|args, _| unsafe { self.invoke(args, TVMFFIAny::NONE) })
    }

    /// # Safety
    /// The arguments are valid, and `result` truthfully says which of them may be written.
    #[inline(always)]
    unsafe fn invoke(&self, args: &[TVMFFIAny], mut result: TVMFFIAny) -> Result<Value> {
        // SAFETY: the arguments are valid, their mark is true, and a successful result is ours.
        unsafe {
            self.run(args, &mut result)?;
            Ok(if result.type_index == kTVMFFIInt {
                Value::plain(kTVMFFIInt, result.v_uint64)
            } else if [kTVMFFINone, call::SAFE_CALLER].contains(&result.type_index) {
                Value::NONE
            } else {
                owned_result(&result)
            })
        }
    }

    /// # Safety
    /// The arguments are valid, and `result` truthfully says which of them may be written.
    #[inline(always)]
    unsafe fn run(&self, args: &[TVMFFIAny], result: &mut TVMFFIAny) -> Result<()> {
        let Ok(count) = i32::try_from(args.len()) else { fail!(ValueError, "too many arguments") };
        // SAFETY: `self` is a live function, the arguments are valid, and their mark is true.
        unsafe {
            if loans::might_lend(args, result) && self.identity().is_none() {
                return loans::call_foreign(self.0.as_raw(), args, result);
            }
            status(call_handle(self.0.as_raw(), args.as_ptr(), count, result))
        }
    }
}

/// # Safety
/// This is the result slot of a call that has succeeded.
#[inline(never)]
unsafe fn owned_result(slot: &TVMFFIAny) -> Value {
    match slot.type_index {
        call::SAFE_CALLER => Value::NONE,
        // SAFETY: a call that succeeds leaves a valid value, whose object its caller owns.
        _ => unsafe { Value::from_raw(*slot) },
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
