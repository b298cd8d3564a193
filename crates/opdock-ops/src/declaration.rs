//! An op's declaration, whether it comes from an attribute, a manifest or code.

use crate::schema::{KernelArg, Layout, Param};
use crate::{Schema, Target};
use opdock_core::{Context, Result, ensure, fail};

/// An op's schema and functions. `F` is a [`FunctionName`](crate::FunctionName) in a manifest, and a
/// `Function` once its library is loaded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Declaration<F> {
    /// What the op takes and gives.
    pub schema: Schema,
    /// What it does.
    pub doc: String,
    /// Its kernels. Among equal targets, the first whose `when` holds is taken.
    pub kernels: Vec<(Target, F)>,
    /// The names of a kernel's arguments, if they are not `state`, the inputs, the outputs and
    /// `workspace`, in that order. The name of a size passes its value.
    pub args: Option<Vec<String>>,
    /// Whether the kernels make the outputs themselves, and return them.
    pub returns: bool,
    /// Whether the kernels take any strides, for the tensors that have no layout in the schema.
    pub strided: bool,
    /// The bytes to which the kernels need their tensors aligned. They always are to an element.
    pub alignment: Option<usize>,
    /// The size in bytes of the scratch tensor `workspace`, as an expression over dimensions.
    pub workspace: Option<String>,
    /// False if it is random or has an effect, so that a compiler may neither drop nor merge calls.
    pub pure: bool,
    /// Maps the inputs to the outputs, with each tensor as `(shape, dtype, device)`.
    pub infer: Option<F>,
    /// Makes an instance's `state` from its parameters.
    pub setup: Option<F>,
    /// Gets the `state` when its instance ends.
    pub teardown: Option<F>,
    /// Runs before the kernel, with the same arguments.
    pub before: Option<F>,
    /// Runs after the kernel has succeeded, with the same arguments.
    pub after: Option<F>,
    /// The op of the same plugin that computes the gradients.
    pub backward: Option<String>,
    /// Whether its functions run in other processes. The plugin manager sets this.
    pub isolated: bool,
}

/// Newly allocated tensors have this alignment.
pub(crate) const MAX_ALIGNMENT: usize = 64;

impl<F> Declaration<F> {
    /// An op with no kernels yet. Fails if the schema does not parse.
    pub fn new(schema: &str) -> Result<Self> {
        Ok(Self {
            schema: schema.parse::<Schema>().context(|| "in the schema")?,
            doc: String::new(),
            kernels: Vec::new(),
            args: None,
            returns: false,
            strided: false,
            alignment: None,
            workspace: None,
            pure: true,
            infer: None,
            setup: None,
            teardown: None,
            before: None,
            after: None,
            backward: None,
            isolated: false,
        })
    }

    /// Adds a kernel for a [`Target`]. Fails with a `ValueError` if `target` does not parse.
    pub fn kernel(mut self, target: &str, function: F) -> Result<Self> {
        self.kernels.push((target.parse().context(|| format!("the kernel `{target}`"))?, function));
        Ok(self)
    }

    /// Replaces each function with what `resolve` makes of it. A kernel that this processor
    /// cannot run is left out, and is not resolved. Fails if `resolve` does.
    pub fn resolve<G>(self, mut resolve: impl FnMut(F) -> Result<G>) -> Result<Declaration<G>> {
        let kernels = self.kernels.into_iter().filter(|(target, _)| target.isa.is_supported());
        let kernels = kernels
            .map(|(target, function)| Ok((target, resolve(function)?)))
            .collect::<Result<_>>()?;
        let [infer, setup, teardown, before, after] =
            [self.infer, self.setup, self.teardown, self.before, self.after]
                .map(|hook| hook.map(&mut resolve).transpose());
        Ok(Declaration {
            schema: self.schema,
            doc: self.doc,
            kernels,
            args: self.args,
            returns: self.returns,
            strided: self.strided,
            alignment: self.alignment,
            workspace: self.workspace,
            pure: self.pure,
            infer: infer?,
            setup: setup?,
            teardown: teardown?,
            before: before?,
            after: after?,
            backward: self.backward,
            isolated: self.isolated,
        })
    }

    /// Whether a compiler may drop a call whose results are unused, and merge calls that are alike.
    /// An op that writes nothing is called only for its effect, so it is never pure.
    pub fn is_pure(&self) -> bool {
        self.pure && self.schema.params().iter().any(Param::is_written)
    }

    /// The layout of the tensors that have none in the schema.
    pub fn usual_layout(&self) -> Layout {
        if self.strided { Layout::Strided } else { Layout::Packed }
    }

    /// What its kernels take, in order. Fails if `args` has a name that is unknown or repeated, or
    /// leaves out a tensor that the kernel must write.
    pub fn kernel_args(&self) -> Result<Vec<KernelArg>> {
        let (has_state, has_workspace) = (self.setup.is_some(), self.workspace.is_some());
        Ok(self.schema.kernel_args(self.args.as_deref(), has_state, has_workspace, self.returns)?)
    }

    fn why_outputs_are_open(&self) -> Option<String> {
        self.schema.needs_inference().filter(|_| self.infer.is_none())
    }

    /// Fails if only a run of its kernel tells the outputs' shapes or dtypes. A framework needs
    /// them sooner, and so does a caller that brings its own outputs.
    pub fn check_outputs_are_known(&self) -> Result<()> {
        let Some(reason) = self.returns.then(|| self.why_outputs_are_open()).flatten() else {
            return Ok(());
        };
        fail!(NotImplementedError, "{reason}: declare that in a manifest")
    }

    pub(crate) fn check(&self) -> Result<()> {
        if let Some(reason) = self.why_outputs_are_open().filter(|_| !self.returns) {
            fail!(ValueError, "{reason}: correct the schema, or give an `infer` function");
        }
        ensure!(
            self.teardown.is_none() || self.setup.is_some(),
            ValueError,
            "there is a `teardown` but no `setup`"
        );
        ensure!(
            self.alignment.is_none_or(|bytes| bytes.is_power_of_two() && bytes <= MAX_ALIGNMENT),
            ValueError,
            "`alignment` must be a power of two up to {MAX_ALIGNMENT}"
        );
        self.check_kernels()
    }

    fn check_kernels(&self) -> Result<()> {
        let allowed = self.schema.dispatch_dtypes();
        for (at, (target, _)) in self.kernels.iter().enumerate() {
            let earlier = || self.kernels[..at].iter().map(|(other, _)| other);
            ensure!(
                earlier().all(|it| it != target),
                ValueError,
                "there are two kernels for `{target}`"
            );
            ensure!(
                earlier().all(|it| *it != target.place()),
                ValueError,
                "the kernel for `{target}` never runs: put it before the one that has no `when`"
            );
            let is_reachable = allowed.is_empty()
                || target.dtype.is_none_or(|dtype| allowed.contains(&dtype.into()));
            ensure!(
                is_reachable,
                ValueError,
                "the kernel for `{target}` has a dtype that the schema does not allow for its first \
                 variable or tensor; for another, write a condition such as `when T == float32`"
            );
        }
        Ok(())
    }

    /// Checks that `backward` takes only this op's inputs, outputs and outputs' gradients, and
    /// gives only gradients of its inputs.
    pub(crate) fn check_backward(&self, backward: &Schema) -> Result<()> {
        let is_gradient_of = |params: &[Param], name: &str| {
            params.iter().any(|param| {
                param.tensor().is_some() && name.strip_prefix("grad_") == Some(&param.name)
            })
        };
        for Param { name, .. } in backward.inputs() {
            ensure!(
                self.schema.position(name).is_some() || is_gradient_of(self.schema.outputs(), name),
                ValueError,
                "its backward op takes `{name}`, which is neither one of its inputs or outputs nor `grad_<output>`"
            );
        }
        for Param { name, .. } in backward.outputs() {
            ensure!(
                is_gradient_of(self.schema.inputs(), name),
                ValueError,
                "its backward op gives `{name}`, which is not `grad_<input>`"
            );
        }
        Ok(())
    }
}
