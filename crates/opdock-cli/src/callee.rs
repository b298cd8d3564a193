//! The function that `call` names. An op's kernel may check nothing, so its op checks for it.

use crate::argument::Argument;
use opdock::backends::OpenBackend;
use opdock::ops::schema::KernelArg;
use opdock::ops::{FunctionName, Invocation, Manifest, Op};
use opdock::{Function, Result, Value, ensure, fail};
use std::sync::mpsc::{self, Receiver};

/// Finds a function of the main library by its name.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Result<Function>;

pub struct Callee {
    function: Function,
    /// The ops whose kernel it is, each without its other kernels.
    ops: Vec<Op>,
    /// What it returns as a kernel, which an op mostly drops.
    answers: Receiver<Value>,
}

impl Callee {
    pub fn new(name: &str, manifest: Option<Manifest>, find: Lookup<'_>) -> Result<Self> {
        let (function, (sender, answers)) = (find(name)?, mpsc::channel());
        let mut callee = Self { function: function.clone(), ops: Vec::new(), answers };
        let Some(manifest) = manifest else { return Ok(callee) };
        let kernel = Function::variadic(move |call| {
            // SAFETY: nothing is taken from the arguments.
            unsafe { call.forward(&function) }.inspect(|answer| _ = sender.send(answer.clone()))
        });
        let resolve = |it: FunctionName| match it.library {
            Some(_) => {
                fail!(ValueError, "the op of `{name}` needs other libraries: use `opdock run`")
            }
            None if it.function == name => Ok(kernel.clone()),
            None => find(&it.function),
        };
        for mut op in manifest.ops {
            op.kernels.retain(|(_, it)| it.function == name && it.library.is_none());
            if !op.kernels.is_empty() {
                callee.ops.push(Op::new(&manifest.name, &manifest.version, op.resolve(resolve)?)?);
            }
        }
        Ok(callee)
    }

    pub fn call(&self, arguments: &mut [Argument], backend: &OpenBackend) -> Result<Value> {
        let fits = |op: &&Op| invoke(op, arguments, backend).and_then(Invocation::plan).is_ok();
        let Some(op) = self.ops.iter().find(fits).or(self.ops.first()) else {
            let args = arguments.iter_mut().map(Argument::as_arg).collect::<Result<Vec<_>>>()?;
            // SAFETY: the user trusts it with these arguments, and nothing else uses the tensors.
            return backend.scope(|| unsafe { self.function.call_unchecked(args) });
        };
        let call = invoke(op, arguments, backend)?;
        // `sizes` refuses none for an output, which `call` would allocate and nobody would see.
        if op.declaration().returns { call.call().map(drop) } else { call.sizes().map(drop) }?;
        Ok(self.answers.try_recv().unwrap_or_default())
    }
}

/// The arguments are in the kernel's order, without the state and the sizes, which the op supplies.
fn invoke<'a>(
    op: &'a Op,
    given: &'a mut [Argument],
    on: &'a OpenBackend,
) -> Result<Invocation<'a>> {
    let mut args = op.declaration().kernel_args()?;
    args.retain(|it| matches!(it, KernelArg::Param(_) | KernelArg::Workspace));
    let names: Vec<&str> = args.iter().map(|it| op.schema().name_of(*it)).collect();
    let (name, schema, wanted) = (op.name(), op.schema(), names.join(", "));
    ensure!(
        names.len() == given.len(),
        TypeError,
        "the kernel of {name} takes ({wanted}): give each of those, or use `opdock run`\n  {schema}"
    );
    let mut named = names.into_iter().zip(given);
    named.try_fold(op.invoke().on(on), |call, (name, it)| Ok(call.named(name, it.as_arg()?)))
}
