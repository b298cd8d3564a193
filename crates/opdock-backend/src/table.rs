//! How a [`Backend`] crosses the ABI: as a map from each method's name to a function.

use crate::launch::decode_launch;
use crate::{Backend, INTERFACE_VERSION, Program};
use opdock_core::{Bytes, Call, Device, Function, Map, Result, TensorRef, Value, ensure, error};
use std::num::NonZero;
use std::sync::Arc;

/// The ABI form of a constructor: a function from the options to the table of methods.
pub fn constructor<B: Backend>(
    create: impl Fn(&str) -> Result<B> + Send + Sync + 'static,
) -> Function {
    Function::new(move |options: &str| create(options).map(table))
}

/// A function with a contract, which safe Rust is not allowed to call.
pub(crate) fn unsafe_function(
    body: impl Fn(Call<'_>) -> Result<Value> + Send + Sync + 'static,
) -> Function {
    Function::variadic(move |call| {
        let is_safe = call.is_from_safe_code();
        ensure!(!is_safe, RuntimeError, "this function is unsafe: call it with `call_unchecked`");
        body(call)
    })
}

fn tensor<'a>(call: &Call<'a>, index: usize) -> Result<&'a TensorRef> {
    let tensor = call.args().get(index).and_then(Value::as_tensor);
    tensor.ok_or_else(|| error!(TypeError, "argument {index} must be a tensor"))
}

fn launcher(program: Box<dyn Program>, device: Device) -> Function {
    unsafe_function(move |call| {
        let (kernel, launch, args) = decode_launch(call.args(), device)?;
        // SAFETY: the tensors' device was checked. Safe callers are refused, and others guarantee
        // the arguments' types, and which memory the kernel uses.
        unsafe { program.launch(kernel, launch, &args) }.map(Value::from)
    })
}

fn size(call: &Call<'_>) -> Result<usize> {
    Ok(NonZero::new(call.arg(0)?).ok_or("cannot allocate 0 bytes")?.get())
}

fn table<B: Backend>(backend: B) -> Map {
    let backend = Arc::new(backend);
    let method = |body: fn(&B, Call<'_>) -> Result<Value>| {
        let backend = backend.clone();
        Value::from(unsafe_function(move |call| body(&backend, call)))
    };
    macro_rules! entries {
        (|$it:ident, $call:ident| $($name:literal: $value:expr,)*) => {
            [$(($name, method(|$it, $call| {
                let _ = &$call;
                Ok(Value::from($value))
            }))),*]
        };
    }
    // SAFETY: each function refuses safe callers, and others meet its method's `# Safety` section.
    let methods = unsafe {
        entries! { |it, call|
            "devices": it.devices()?,
            "allocate": it.allocate(size(&call)?)?,
            "allocate_queued": it.allocate_queued(size(&call)?, call.arg(1)?)?,
            "free": it.free(call.arg(0)?, call.arg(1)?),
            "copy": it.copy(tensor(&call, 0)?, tensor(&call, 1)?)?,
            "start_copy": it.start_copy(tensor(&call, 0)?, tensor(&call, 1)?)?,
            "allocate_pinned": it.allocate_pinned(size(&call)?)?,
            "free_pinned": it.free_pinned(call.arg(0)?, call.arg(1)?),
            "memory": it.memory()?,
            "empty_cache": it.empty_cache()?,
            "share": it.share(call.arg(0)?),
            "synchronize": it.synchronize()?,
            "synchronize_device": it.synchronize_device()?,
            "create_stream": it.create_stream()?,
            "destroy_stream": it.destroy_stream(call.arg(0)?),
            "open_scope": it.open_scope(call.arg(0)?),
            "close_scope": it.close_scope(call.arg(0)?),
            "record_event": it.record_event()?,
            "wait_event": it.wait_event(call.arg(0)?)?,
            "synchronize_event": it.synchronize_event(call.arg(0)?)?,
            "is_event_done": it.is_event_done(call.arg(0)?)?,
            "destroy_event": it.destroy_event(call.arg(0)?),
            "is_capturing": it.is_capturing()?,
            "begin_capture": it.begin_capture()?,
            "end_capture": it.end_capture().map(|replay| unsafe_function(move |_| replay().map(Value::from)))?,
            "accepts": it.accepts(&call.arg::<String>(0)?)?,
            "enter": it.enter()?,
            "leave": it.leave(),
            "load_code": launcher(it.load_code(&call.arg::<String>(0)?, &call.arg::<Bytes>(1)?)?, it.device()),
        }
    };
    let facts = [
        ("version", INTERFACE_VERSION.into()),
        ("device", backend.device().into()),
        ("code_formats", backend.code_formats().into()),
    ];
    facts.into_iter().chain(methods).collect()
}
