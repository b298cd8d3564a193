//! The function that `call` names. An op's kernel may check nothing, so its op checks for it.

use crate::argument::Argument;
use opdock::backends::OpenBackend;
use opdock::ops::schema::{KernelArg, Param, join};
use opdock::ops::{FunctionName, Invocation, Manifest, Op};
use opdock::{Function, Result, Value, ensure};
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
        let is_here = |it: &FunctionName| it.library.is_none() || it.library == manifest.library;
        let resolve = |it: FunctionName| {
            ensure!(is_here(&it), ValueError, "its op needs another library: use `opdock run`");
            if it.function == name { Ok(kernel.clone()) } else { find(&it.function) }
        };
        for mut op in manifest.ops {
            op.kernels.retain(|(_, it)| it.function == name && is_here(it));
            if !op.kernels.is_empty() {
                callee.ops.push(Op::new(&manifest.name, &manifest.version, op.resolve(resolve)?)?);
            }
        }
        Ok(callee)
    }

    pub fn call(&self, arguments: &mut [Argument], backend: &OpenBackend) -> Result<Value> {
        let is_only = self.ops.len() == 1;
        let fits = |op: &&Op| is_only || invoke(op, arguments).is_ok_and(|it| it.infer().is_ok());
        let Some(op) = self.ops.iter().find(fits).or(self.ops.first()) else {
            let args = arguments.iter_mut().map(Argument::as_arg).collect::<Result<Vec<_>>>()?;
            // SAFETY: the user trusts it with these arguments, and nothing else uses the tensors.
            return backend.scope(|| unsafe { self.function.call_unchecked(args) });
        };
        let call = invoke(op, arguments)?.on(backend);
        // `sizes` refuses none for an output, which `call` would allocate and nobody would see.
        let done =
            if op.declaration().returns { call.call().map(drop) } else { call.sizes().map(drop) };
        done.map_err(|it| it.with_note("`call` uses only this kernel, and `run` any of the op's"))?;
        for (param, argument) in params(op)?.0.into_iter().zip(arguments) {
            if let (true, Argument::Input(tensor)) = (param.is_written(), &argument) {
                *argument = Argument::Output(tensor.clone(), None);
            }
        }
        Ok(self.answers.try_recv().unwrap_or_default())
    }
}

/// What the arguments stand for: what the kernel gets, with their count, and then the other inputs.
fn params(op: &Op) -> Result<(Vec<&Param>, usize)> {
    let (args, schema) = (op.declaration().kernel_args()?, op.schema());
    let passed =
        args.iter().filter_map(|it| if let KernelArg::Param(at) = it { Some(*at) } else { None });
    let others = (0..schema.inputs().len()).filter(|at| !args.contains(&KernelArg::Param(*at)));
    Ok((passed.clone().chain(others).map(|at| &schema.params()[at]).collect(), passed.count()))
}

fn invoke<'a>(op: &'a Op, given: &'a mut [Argument]) -> Result<Invocation<'a>> {
    let ((params, least), name, count) = (params(op)?, op.name(), given.len());
    let wanted = join(params.iter().map(|it| &it.name), ", ");
    ensure!(
        (least..=params.len()).contains(&count),
        TypeError,
        "this kernel of {name} takes ({wanted}), but got {count}: give each, or use `opdock run`"
    );
    let mut named = params.into_iter().map(|it| &it.name).zip(given);
    named.try_fold(op.invoke(), |call, (name, it)| Ok(call.named(name, it.as_arg()?)))
}
