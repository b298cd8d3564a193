//! The ways to start a call. Each fills an [`Invocation`], and runs it.

use crate::{Invocation, Op, Plan};
use opdock_core::{Args, Call, Error, Result, Value, error};

/// What a call starts from: an op, an instance or a plan.
pub(crate) trait Callee {
    fn op(&self) -> &Op;

    /// Passes the parameters, the state and the plan that it holds.
    fn fix<'a>(&'a self, _invocation: &mut Invocation<'a>) {}

    #[inline(always)]
    fn invocation(&self) -> Invocation<'_> {
        let mut invocation = Invocation::new(self.op());
        self.fix(&mut invocation);
        invocation
    }

    /// Lends `body` an invocation in place, as one is large enough that moving it slows a call.
    #[inline(always)]
    fn with_invocation<'a, R>(&'a self, body: impl FnOnce(&mut Invocation<'a>) -> R) -> R {
        let mut invocation = Invocation::new(self.op());
        self.fix(&mut invocation);
        body(&mut invocation)
    }

    /// Calls it with arguments in order, and gives its outputs.
    #[inline(always)]
    fn call_in_order(&self, args: impl Args) -> Result<Value> {
        Call::with(args, |call| {
            self.with_invocation(|invocation| {
                invocation.pass_call(&call, call.len());
                invocation.call_in_place()
            })
        })
    }

    /// Calls it with the caller's outputs. Sizes that the data decides go to `sizes`.
    #[inline(always)]
    fn call_into_given(
        &self,
        inputs: impl Args,
        outputs: impl Args,
        sizes: &mut Vec<usize>,
    ) -> Result<()> {
        Call::with(inputs, |inputs| {
            Call::with(outputs, |outputs| {
                self.with_invocation(|invocation| {
                    if let Err(error) = invocation.pass_inputs_and_outputs(&inputs, &outputs) {
                        invocation.failure = Some(error);
                    }
                    invocation.run(Some(sizes))
                })
            })
        })
    }
}

impl Callee for Op {
    #[inline(always)]
    fn op(&self) -> &Op {
        self
    }
}

impl Op {
    /// Calls it with its inputs in order. The result is its one output, an array of its outputs,
    /// or none. Pass as `&mut` each input that the schema marks `mut`.
    ///
    /// Fails with a `TypeError` or a `ValueError` if the arguments do not fit the schema, with a
    /// `NotImplementedError` if no kernel applies, and with any error of the kernel or its hooks.
    #[inline]
    pub fn call(&self, inputs: impl Args) -> Result<Value> {
        self.call_in_order(inputs)
    }

    /// Calls it with outputs of the caller's own, each as `&mut`. The workspace may follow them.
    /// Fails as [`Op::call`] does, and with a `TypeError` if an output is missing or the data
    /// decides the outputs' sizes.
    ///
    /// This allocates nothing, unless a tensor must be copied, or the op has a list or a long
    /// string as a parameter, a state, an `infer` function, or over twelve arguments.
    #[inline]
    pub fn call_into(&self, inputs: impl Args, outputs: impl Args) -> Result<()> {
        if !self.schema().bounds().is_empty() {
            return Err(self.sizes_would_be_lost());
        }
        self.call_into_given(inputs, outputs, &mut Vec::new())
    }

    #[cold]
    fn sizes_would_be_lost(&self) -> Error {
        let advice = "use `call`, or a plan's `run_into`, which returns them";
        self.blame(error!(TypeError, "the data decides the sizes of its outputs: {advice}"))
    }

    /// Starts a call that may have arguments by name, or run on a backend.
    #[inline]
    pub fn invoke(&self) -> Invocation<'_> {
        self.invocation()
    }

    /// Plans a call with these arguments in order, to run on others like them.
    /// Fails as [`Invocation::plan`] does.
    pub fn plan(&self, args: impl Args) -> Result<Plan> {
        Call::with(args, |call| {
            let mut invocation = self.invocation();
            invocation.pass_call(&call, call.len());
            invocation.plan()
        })
    }
}

impl Callee for Plan {
    #[inline(always)]
    fn op(&self) -> &Op {
        &self.op
    }

    #[inline(always)]
    fn fix<'a>(&'a self, invocation: &mut Invocation<'a>) {
        invocation.fix(&self.params, self.state.as_ref(), Some(self));
    }
}

impl Plan {
    /// Like [`Op::call`], with only the tensors. Fails as that does, and with a `ValueError` if
    /// they differ from the planned ones, or if the plan was made on a backend.
    #[inline]
    pub fn run(&self, tensors: impl Args) -> Result<Value> {
        self.call_in_order(tensors)
    }

    /// Like [`Op::call_into`], with only the tensors. It gives the sizes that the data decided.
    /// Fails as [`Plan::run`] does, and with a `TypeError` if an output is missing.
    #[inline]
    pub fn run_into(&self, inputs: impl Args, outputs: impl Args) -> Result<Vec<usize>> {
        let mut sizes = Vec::new();
        self.call_into_given(inputs, outputs, &mut sizes).map(|()| sizes)
    }

    /// Like [`Op::invoke`], with the parameters already given. A plan that was made on a backend
    /// must run this way, with [`Invocation::on`].
    #[inline]
    pub fn invoke(&self) -> Invocation<'_> {
        self.invocation()
    }
}
