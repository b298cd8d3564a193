//! Functions of the ABI: calling them, and making them from Rust closures.

mod args;
mod call;
mod params;

pub(crate) use args::WithReceiver;
pub use args::{Arg, Args, IntoArg};
pub use call::Call;
pub(crate) use call::serve;
pub(crate) use params::optional_param;
pub use params::{IntoFunction, Param, Return, Signature};

use crate::error::raised::{fetch, raise};
use crate::object::alloc::{body, new_object};
use crate::object::object_wrapper;
use crate::{FromValue, Object, Result, Value};
use opdock_abi::*;
use std::any::TypeId;
use std::fmt;
use std::sync::atomic::Ordering;

/// Marks in the object's header, which say what follows the function cell.
const HOLDS_CALLABLE: u32 = 0x0d0c_0002;
const HOLDS_EXTERN: u32 = 0x0d0c_0003;

/// A function in any language. A call takes no lock, and allocates nothing unless an argument
/// must be converted to a long string or a container.
#[derive(Clone)]
#[repr(transparent)]
pub struct Function(Object);

object_wrapper!(Function, kTVMFFIFunction, "ffi.Function");

/// The body of a function that takes its arguments as they come.
pub trait Callable: Send + Sync + 'static {
    /// Runs one call.
    fn call(&self, call: Call<'_>) -> Result<Value>;
}

impl<F: Fn(Call<'_>) -> Result<Value> + Send + Sync + 'static> Callable for F {
    #[inline]
    fn call(&self, call: Call<'_>) -> Result<Value> {
        self(call)
    }
}

/// A `TypeId` means something only within one binary, so the address of a static goes with it.
#[derive(PartialEq)]
#[repr(C)]
struct Identity(usize, TypeId);

impl Identity {
    fn of<T: 'static>() -> Self {
        static THIS_BINARY: u8 = 0;
        Self((&raw const THIS_BINARY).addr(), TypeId::of::<T>())
    }
}

#[repr(C)]
struct Closure<T> {
    cell: TVMFFIFunctionCell,
    identity: Identity,
    /// Boxed, so that its alignment cannot move the cell.
    callable: Box<T>,
}

unsafe extern "C" fn call_closure<T: Callable>(
    handle: *mut c_void,
    args: *const TVMFFIAny,
    count: i32,
    result: *mut TVMFFIAny,
) -> c_int {
    // SAFETY: the ABI passes the function's own handle, its arguments and a result slot.
    unsafe {
        serve(args, count, result, |call| (*body::<Closure<T>>(handle.cast())).callable.call(call))
    }
}

/// A C function and the context that it is called with.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Extern {
    /// The code.
    pub call: TVMFFISafeCallType,
    /// Its first argument.
    pub context: *mut c_void,
}

#[repr(C)]
struct ExternBody<O> {
    cell: TVMFFIFunctionCell,
    target: Extern,
    _owner: O,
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

/// Makes sure that a C function's failure comes with an error.
#[cold]
#[inline(never)]
extern "C" fn explain_failure(status: c_int) -> c_int {
    if status != -2 {
        raise(fetch(status));
    }
    status
}

/// The code to run for a function, without the hop through `call_extern`.
///
/// # Safety
/// `handle` is a live function.
#[inline(always)]
unsafe fn target(handle: TVMFFIObjectHandle) -> Extern {
    // SAFETY: the mark, which never changes in a function, says which body this is.
    unsafe {
        if (*handle).__padding == HOLDS_EXTERN {
            return (*body::<ExternBody<()>>(handle)).target;
        }
        Extern { call: (*body::<TVMFFIFunctionCell>(handle)).safe_call, context: handle.cast() }
    }
}

/// Calls a function as C does.
///
/// # Safety
/// As for `TVMFFIFunctionCall`.
#[inline(always)]
pub unsafe fn call_handle(
    handle: TVMFFIObjectHandle,
    args: *const TVMFFIAny,
    count: i32,
    result: *mut TVMFFIAny,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let Extern { call, context } = target(handle);
        match call(context, args, count, result) {
            0 => 0,
            status => explain_failure(status),
        }
    }
}

impl Function {
    /// Makes a function of a closure. Arguments are checked and converted before it runs, and a
    /// panic becomes an error. [`Param`] and [`Return`] list the types that it may use.
    pub fn new<Params>(closure: impl IntoFunction<Params>) -> Self {
        closure.into_function(None)
    }

    /// Makes a function that takes any number of arguments.
    pub fn variadic(closure: impl Fn(Call<'_>) -> Result<Value> + Send + Sync + 'static) -> Self {
        Self::from_callable(closure)
    }

    /// Makes a function whose body [`Function::callable`] can find again.
    pub fn from_callable<T: Callable>(callable: T) -> Self {
        let cell =
            TVMFFIFunctionCell { safe_call: call_closure::<T>, cpp_call: std::ptr::null_mut() };
        let closure = Closure { cell, identity: Identity::of::<T>(), callable: Box::new(callable) };
        // SAFETY: the body starts with a function cell, and the callable is `Send` and `Sync`.
        Self::marked(unsafe { new_object(kTVMFFIFunction, closure) }, HOLDS_CALLABLE)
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
        const { assert!(align_of::<O>() <= 8, "box an owner that needs more alignment") };
        let cell = TVMFFIFunctionCell { safe_call: call_extern, cpp_call: std::ptr::null_mut() };
        let body = ExternBody { cell, target: Extern { call, context }, _owner: owner };
        // SAFETY: the body starts with a function cell, and the caller vouches for threads.
        Self::marked(unsafe { new_object(kTVMFFIFunction, body) }, HOLDS_EXTERN)
    }

    #[inline]
    fn marked(object: Object, mark: u32) -> Self {
        object.marks().store(mark, Ordering::Relaxed);
        Self(object)
    }

    /// The body, if this binary made the function from a `T`.
    pub fn callable<T: Callable>(&self) -> Option<&T> {
        let closure = body::<Closure<T>>(self.0.as_raw());
        let wanted = Identity::of::<T>();
        // SAFETY: the mark promises an identity. Its first word vouches for the layout of the
        // second, and both for the type of the callable.
        unsafe {
            let matches = self.0.marks().load(Ordering::Relaxed) == HOLDS_CALLABLE
                && (*closure).identity.0 == wanted.0
                && (*closure).identity.1 == wanted.1;
            matches.then(|| &*(*closure).callable)
        }
    }

    /// Calls the function with a tuple of arguments, a slice of values, or a vector of [`Arg`].
    /// Pass as `&mut` each tensor that it writes.
    #[inline]
    pub fn call(&self, args: impl Args) -> Result<Value> {
        // SAFETY: `Args` gives valid arguments, and marks as writable only exclusive borrows.
        args.apply(|args, writable| unsafe {
            self.invoke(args, call::safe_caller_mark(args, writable))
        })
    }

    /// Like [`Function::call`], and converts the result.
    #[inline]
    pub fn call_as<R: FromValue>(&self, args: impl Args) -> Result<R> {
        self.call(args)?.get()
    }

    /// Calls as C would: the function may write to any tensor that is not read-only, and may be
    /// one that safe code is refused, such as the one that loads a library.
    ///
    /// # Safety
    /// Nothing else uses a tensor that the function writes, and its own contract is met.
    #[inline]
    pub unsafe fn call_unchecked(&self, args: impl Args) -> Result<Value> {
        // SAFETY: the caller's promise.
        args.apply(|args, _| unsafe { self.invoke(args, TVMFFIAny::NONE) })
    }

    /// # Safety
    /// The arguments are valid, and `result` truthfully says which of them may be written.
    #[inline(always)]
    unsafe fn invoke(&self, args: &[TVMFFIAny], mut result: TVMFFIAny) -> Result<Value> {
        let Ok(count) = i32::try_from(args.len()) else { fail!(ValueError, "too many arguments") };
        // SAFETY: `self` is a live function, and after success the result is ours.
        unsafe {
            let Extern { call, context } = target(self.0.as_raw());
            match call(context, args.as_ptr(), count, &mut result) {
                0 if result.type_index == kTVMFFIInt => {
                    Ok(Value::plain(kTVMFFIInt, result.v_uint64))
                }
                0 if result.type_index == call::SAFE_CALLER => Ok(Value::NONE),
                0 => Ok(Value::from_raw(result)),
                status => Err(fetch(status)),
            }
        }
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
