//! All that is said of an op, however it was declared.

use crate::schema::{Dim, Param};
use crate::{Isa, Schema};
use opdock_core::internal::did_you_mean;
use opdock_core::{Context, DType, Device, Error, Result, ensure, fail};
use std::fmt;

/// Where a kernel applies. It is written `device[:dtype][:isa]`, as in `cpu:float32:avx2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// A device of the kind that it runs on.
    pub device: Device,
    /// The one dtype that it takes, if it does not take all.
    pub dtype: Option<DType>,
    /// The processor features that it needs.
    pub isa: Isa,
}

impl std::str::FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split(':').map(str::trim);
        let device = parts.next().unwrap_or_default().parse()?;
        let (mut dtype, mut isa) = (None, None);
        for part in parts {
            let is_new = match (part.parse(), part.parse::<DType>()) {
                (Ok(level), _) => isa.replace(level).is_none(),
                (_, Ok(named)) if !part.is_empty() => dtype.replace(named).is_none(),
                _ => {
                    let hint = did_you_mean(
                        part,
                        Isa::names().chain(["float16", "float32", "float64", "int32", "int64"]),
                    );
                    fail!(ValueError, "`{part}` is neither a dtype nor an instruction set{hint}");
                }
            };
            ensure!(is_new, ValueError, "`{text}` names two dtypes or two instruction sets");
        }
        let target = Self { device, dtype, isa: isa.unwrap_or(Isa::Baseline) };
        ensure!(
            isa.is_none() || target.device.is_cpu(),
            ValueError,
            "only a cpu kernel has an instruction set"
        );
        Ok(target)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.device.kind_name().unwrap_or_default())?;
        self.dtype.iter().try_for_each(|dtype| write!(f, ":{dtype}"))?;
        if self.isa == Isa::Baseline { Ok(()) } else { write!(f, ":{}", self.isa) }
    }
}

/// An op's schema and functions. `F` is a [`Symbol`](crate::Symbol) in a manifest, and a
/// `Function` once its library is loaded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Declaration<F> {
    /// What the op takes and gives.
    pub schema: Schema,
    /// What it does.
    pub doc: String,
    /// Its kernels.
    pub kernels: Vec<(Target, F)>,
    /// The names of a kernel's arguments, if they are not `state`, the inputs, the outputs and
    /// `workspace`, in that order.
    pub args: Option<Vec<String>>,
    /// Whether the kernels take any strides. If not, strided tensors are copied.
    pub strided: bool,
    /// The bytes to which the kernels need their tensors aligned. They always are to an element.
    pub alignment: Option<usize>,
    /// The size in bytes of the scratch tensor `workspace`, as an expression over dimensions.
    pub workspace: Option<String>,
    /// Gives each output as `(shape, dtype, device)`. It gets the inputs, with tensors in that form.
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
}

/// What checking a declaration works out.
pub(crate) struct Plan {
    pub(crate) workspace: Option<Dim>,
    /// For each argument of a kernel, its position among the inputs, the outputs, the workspace
    /// and the state. `None` if that is their order already.
    pub(crate) order: Option<Vec<usize>>,
}

/// Newly allocated tensors have this alignment.
const MAX_ALIGNMENT: usize = 64;

impl<F> Declaration<F> {
    /// An op with no kernels yet.
    pub fn new(schema: &str) -> Result<Self> {
        Ok(Self {
            schema: schema.parse().context(|| "in the schema")?,
            doc: String::new(),
            kernels: Vec::new(),
            args: None,
            strided: false,
            alignment: None,
            workspace: None,
            infer: None,
            setup: None,
            teardown: None,
            before: None,
            after: None,
            backward: None,
        })
    }

    /// Adds a kernel for a [`Target`].
    pub fn kernel(mut self, target: &str, function: F) -> Result<Self> {
        self.kernels.push((target.parse().context(|| format!("the kernel `{target}`"))?, function));
        Ok(self)
    }

    /// Replaces each function with what `resolve` makes of it. A kernel that this processor
    /// cannot run is left out, and is not resolved.
    pub fn resolve<G>(self, mut resolve: impl FnMut(F) -> Result<G>) -> Result<Declaration<G>> {
        let Self { schema, doc, kernels, args, strided, alignment, workspace, backward, .. } = self;
        let kernels = kernels.into_iter().filter(|(target, _)| target.isa.is_supported());
        let kernels = kernels
            .map(|(target, function)| Ok((target, resolve(function)?)))
            .collect::<Result<_>>()?;
        let [infer, setup, teardown, before, after] =
            [self.infer, self.setup, self.teardown, self.before, self.after]
                .map(|hook| hook.map(&mut resolve).transpose());
        let (infer, setup, teardown, before, after) = (infer?, setup?, teardown?, before?, after?);
        Ok(Declaration {
            schema,
            doc,
            kernels,
            args,
            strided,
            alignment,
            workspace,
            infer,
            setup,
            teardown,
            before,
            after,
            backward,
        })
    }

    pub(crate) fn check(&mut self) -> Result<Plan> {
        if let Some(reason) = self.schema.needs_inference().filter(|_| self.infer.is_none()) {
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
        self.check_kernels()?;
        let workspace = self
            .workspace
            .as_ref()
            .map(|size| self.schema.expression(size))
            .transpose()
            .context(|| "in `workspace`")?;
        Ok(Plan { workspace, order: self.order()? })
    }

    fn check_kernels(&self) -> Result<()> {
        let allowed = self.schema.dispatch_dtypes();
        for (at, (target, _)) in self.kernels.iter().enumerate() {
            ensure!(
                self.kernels[..at].iter().all(|(other, _)| other != target),
                ValueError,
                "there are two kernels for `{target}`"
            );
            let is_reachable =
                allowed.is_empty() || target.dtype.is_none_or(|dtype| allowed.contains(&dtype));
            ensure!(
                is_reachable,
                ValueError,
                "the kernel for `{target}` has a dtype that the schema does not allow"
            );
        }
        Ok(())
    }

    fn order(&self) -> Result<Option<Vec<usize>>> {
        let mut names: Vec<&str> =
            self.schema.params().iter().map(|param| param.name.as_str()).collect();
        names.extend(self.workspace.as_ref().map(|_| "workspace"));
        names.extend(self.setup.as_ref().map(|_| "state"));
        let Some(args) = &self.args else {
            let last = names.len().saturating_sub(1);
            return Ok(self.setup.as_ref().map(|_| [last].into_iter().chain(0..last).collect()));
        };
        let mut order = Vec::new();
        for arg in args {
            let Some(at) = names.iter().position(|name| name == arg) else {
                fail!(
                    ValueError,
                    "`args` names `{arg}`, which the op does not have{}",
                    did_you_mean(arg, &names)
                );
            };
            ensure!(!order.contains(&at), ValueError, "`args` names `{arg}` twice");
            order.push(at);
        }
        match self
            .schema
            .params()
            .iter()
            .find(|param| param.is_written() && !args.contains(&param.name))
        {
            Some(param) => {
                fail!(ValueError, "`args` leaves out `{}`, which the kernel must write", param.name)
            }
            None => Ok(Some(order)),
        }
    }

    /// Checks that `backward` takes only what is at hand, and gives gradients of this op's inputs.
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
