//! An op that is ready to be called.

use crate::declaration::Plan;
use crate::executor::InPlace;
use crate::invocation::Arguments;
use crate::manifest::check_version;
use crate::schema::join;
use crate::{Declaration, Instance, Invocation, Isa, Manifest, Schema, Target, direct};
use opdock_core::{
    Args, Call, Callable, Context, DType, Device, Error, Function, Result, Value, error, registry,
};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// An op's number in this process. It is never used for another op, and must not be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OpId(pub u64);

/// A kernel with a signature: each call is checked, and its outputs are inferred and allocated.
///
/// It stays usable after it is removed or its plugin is uninstalled.
///
/// It cannot be given the arguments of another call, which their receiver may be reading:
///
/// ```compile_fail,E0277
/// # use opdock_core::{Call, Callable};
/// fn pass_on(op: &opdock_ops::Op, call: Call<'_>) {
///     _ = Callable::call(op, call);
/// }
/// ```
#[derive(Clone)]
pub struct Op(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    id: OpId,
    name: String,
    version: String,
    /// Its kernels are in order of preference.
    pub(crate) declared: Declaration<Function>,
    pub(crate) plan: Plan,
    pub(crate) is_direct: bool,
}

impl Op {
    /// Makes an op of a plugin, or of any other name and semantic version. It is not registered.
    pub fn new(plugin: &str, version: &str, mut declared: Declaration<Function>) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Manifest::check_name(plugin)?;
        check_version(version)?;
        Isa::check_override()?;
        let name = format!("{plugin}.{}", declared.schema.name());
        let plan = declared.check().context(|| &name)?;
        declared
            .kernels
            .sort_by_key(|(target, _)| std::cmp::Reverse((target.isa, target.dtype.is_some())));
        declared.kernels.retain(|(target, _)| target.isa.is_supported());
        let id = OpId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let is_direct = direct::is_possible(&declared, &plan);
        Ok(Self(Arc::new(Inner {
            id,
            name,
            version: version.to_owned(),
            declared,
            plan,
            is_direct,
        })))
    }

    /// Its number in this process.
    pub fn id(&self) -> OpId {
        self.0.id
    }

    /// Its full name, `plugin.op`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its plugin's name.
    pub fn plugin(&self) -> &str {
        self.name().split('.').next().unwrap_or_default()
    }

    /// Its plugin's version.
    pub fn version(&self) -> &str {
        &self.0.version
    }

    /// What it takes and gives.
    #[inline]
    pub fn schema(&self) -> &Schema {
        &self.0.declared.schema
    }

    /// All that was declared of it, without the kernels that this processor cannot run.
    pub fn declaration(&self) -> &Declaration<Function> {
        &self.0.declared
    }

    /// Where its kernels apply, the preferred one first.
    pub fn targets(&self) -> impl Iterator<Item = Target> {
        self.0.declared.kernels.iter().map(|(target, _)| *target)
    }

    /// The registered op that computes its gradients, if it declares one.
    pub fn backward(&self) -> Result<Option<Op>> {
        self.0
            .declared
            .backward
            .as_ref()
            .map(|name| crate::get(&format!("{}.{name}", self.plugin())))
            .transpose()
    }

    /// Calls it with its inputs in order. The result is its one output, an array of its outputs,
    /// or none. Pass as `&mut` each input that the schema marks `mut`.
    pub fn call(&self, inputs: impl Args) -> Result<Value> {
        Call::with(inputs, |call| self.serve(call, call.len()))
    }

    /// Calls it with outputs of the caller's own, each as `&mut`. This allocates nothing, unless
    /// a tensor must be copied, or the op has a list parameter, a workspace, a state, an `infer`
    /// function, or over eight arguments.
    #[inline]
    pub fn call_into(&self, inputs: impl Args, outputs: impl Args) -> Result<()> {
        Call::with(inputs, |inputs| {
            Call::with(outputs, |outputs| self.serve_into(&inputs, &outputs))
        })
    }

    fn serve_into(&self, inputs: &Call<'_>, outputs: &Call<'_>) -> Result<()> {
        let outcome = self.run_directly(inputs, outputs).unwrap_or_else(|| {
            let mut arguments = Arguments::new(self.schema());
            arguments.fill_inputs_and_outputs(*inputs, *outputs)?;
            self.run(&arguments, None, &InPlace, None)
        });
        outcome.map_err(|error| self.blame(error))
    }

    /// Starts a call that may have arguments by name, or run on a backend.
    pub fn invoke(&self) -> Invocation<'_> {
        Invocation::new(self, None)
    }

    /// Fixes the parameters, and runs the op's set-up. Those left out take their defaults.
    pub fn instance<'a>(
        &self,
        params: impl IntoIterator<Item = (&'a str, Value)>,
    ) -> Result<Instance> {
        Instance::new(self, params).map_err(|error| self.blame(error))
    }

    /// Runs a call whose first `positional` arguments are followed by a marker, names and values.
    fn serve(&self, call: Call<'_>, positional: usize) -> Result<Value> {
        let (mut arguments, mut outputs) = (Arguments::new(self.schema()), Vec::new());
        let outcome = arguments
            .fill(call, positional, None)
            .and_then(|()| self.run(&arguments, None, &InPlace, Some(&mut outputs)));
        outcome.map(|()| pack(outputs)).map_err(|error| self.blame(error))
    }

    /// The op that this binary made `function` from.
    pub(crate) fn behind(function: &Function) -> Option<&Self> {
        function.callable().map(|Served(op)| op)
    }

    /// Says which op failed, and shows its schema.
    #[cold]
    pub(crate) fn blame(&self, error: Error) -> Error {
        error.prefixed(self.name()).with_note(self.schema())
    }

    #[inline(always)]
    pub(crate) fn kernel(
        &self,
        device: Device,
        dtype: Option<DType>,
        isa: Isa,
    ) -> Option<&Function> {
        let applies = |target: &Target| {
            target.device.kind() == device.kind()
                && (target.dtype.is_none() || target.dtype == dtype)
                && isa.includes(target.isa)
        };
        self.0.declared.kernels.iter().find(|(target, _)| applies(target)).map(|(_, kernel)| kernel)
    }

    #[cold]
    pub(crate) fn no_kernel(&self, device: Device, dtype: Option<DType>) -> Error {
        let dtype = dtype.map(|dtype| format!(" with {dtype}")).unwrap_or_default();
        match join(self.targets(), ", ") {
            targets if targets.is_empty() => {
                error!(NotImplementedError, "none of its kernels can run on this processor")
            }
            targets => error!(
                NotImplementedError,
                "it has no kernel for {device}{dtype}; it has kernels for {targets}"
            ),
        }
    }
}

pub(crate) fn pack(mut outputs: Vec<Value>) -> Value {
    if outputs.len() > 1 { outputs.into() } else { outputs.pop().unwrap_or_default() }
}

/// As a function of the ABI, an op takes its inputs and then, optionally, its outputs. After the
/// object that `ffi.GetKwargsObject` returns come names and values in turn.
impl From<Op> for Function {
    fn from(op: Op) -> Self {
        Self::from_callable(Served(op))
    }
}

/// Private, since safe code that passed on its own `Call` could be reading what the op writes.
struct Served(Op);

impl Callable for Served {
    fn call(&self, call: Call<'_>) -> Result<Value> {
        let is_plain = |value: &Value| value.type_index() == opdock_core::abi::kTVMFFIObject;
        let Some(at) = call.iter().position(is_plain) else {
            return self.0.serve(call, call.len());
        };
        let is_marker =
            registry::get("ffi.GetKwargsObject")?.call(())?.as_object() == call[at].as_object();
        self.0.serve(call, if is_marker { at } else { call.len() })
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.plugin(), self.schema())
    }
}
