//! How a [`Backend`] crosses the ABI: as a map from each method's name to a function.

use crate::code::decode_launch;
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
        // SAFETY: the caller vouches for the launch, and the tensors' device was checked.
        unsafe { program.launch(kernel, launch, &args) }.map(Value::from)
    })
}

fn table<B: Backend>(backend: B) -> Map {
    let backend = Arc::new(backend);
    let method = |body: fn(&B, Call<'_>) -> Result<Value>| {
        let backend = backend.clone();
        Value::from(unsafe_function(move |call| body(&backend, call)))
    };
    // SAFETY: each function has the contract of its method, and refuses safe callers.
    let entries = unsafe {
        [
            ("version", INTERFACE_VERSION.into()),
            ("device", backend.device().into()),
            ("code_formats", backend.code_formats().into()),
            ("devices", method(|it, _| it.devices().map(Value::from))),
            (
                "allocate",
                method(|it, call| {
                    let bytes = NonZero::new(call.arg(0)?).ok_or("cannot allocate 0 bytes")?;
                    it.allocate(bytes.get()).map(Value::from)
                }),
            ),
            (
                "free",
                method(|it, call| {
                    it.free(call.arg(0)?, call.arg(1)?);
                    Ok(Value::NONE)
                }),
            ),
            (
                "copy",
                method(|it, call| it.copy(tensor(&call, 0)?, tensor(&call, 1)?).map(Value::from)),
            ),
            ("synchronize", method(|it, _| it.synchronize().map(Value::from))),
            ("create_stream", method(|it, _| it.create_stream().map(Value::from))),
            (
                "destroy_stream",
                method(|it, call| {
                    it.destroy_stream(call.arg(0)?);
                    Ok(Value::NONE)
                }),
            ),
            ("accepts", method(|it, call| it.accepts(&call.arg::<String>(0)?).map(Value::from))),
            ("enter", method(|it, _| it.enter().map(Value::from))),
            (
                "leave",
                method(|it, _| {
                    it.leave();
                    Ok(Value::NONE)
                }),
            ),
            (
                "load_code",
                method(|it, call| {
                    let program = it.load_code(&call.arg::<String>(0)?, &call.arg::<Bytes>(1)?)?;
                    Ok(launcher(program, it.device()).into())
                }),
            ),
        ]
    };
    entries.into_iter().collect()
}
