//! Ops whose functions are in workers. Planning and every check stay in the host.

use super::call::Callee;
use super::remote::{Origin, Remote};
use super::request::Role;
use crate::child::services::HOOKED;
use opdock_core::abi::kTVMFFIInt;
use opdock_core::{Call, Callable, Context, Function, Result, Value, ensure};
use opdock_ops::Declaration;
use opdock_ops::schema::{Dim, KernelArg, Layout, Param, TensorType};
use std::sync::Arc;

/// What is known of one of a kernel's arguments.
#[derive(Clone, Debug)]
pub struct Argument {
    /// Its name in the schema, or else `state` or `workspace`.
    pub name: String,
    /// What the kernel does with its tensors.
    pub role: Role,
    /// The strides that the kernel takes for them.
    pub layout: Layout,
    /// Whether they stay in main memory when the kernel runs on a device.
    pub on_cpu: bool,
    type_key: Option<String>,
}

impl Argument {
    fn new(name: &str, role: Role, param: Option<&Param>, usual: Layout) -> Self {
        let tensor = param.and_then(Param::tensor);
        Self {
            name: name.to_owned(),
            role,
            layout: tensor.map_or(Layout::Packed, |it| it.layout.unwrap_or(usual)),
            on_cpu: tensor.is_some_and(|it| it.on_cpu),
            type_key: param.and_then(|it| it.scalar()?.type_key.clone()),
        }
    }

    /// Checks an object's type key. Planning cannot, as the type is registered only in the workers.
    fn check_type(&self, value: &Value) -> Result<()> {
        let Some(wanted) = &self.type_key else { return Ok(()) };
        let items = value.items();
        for item in items.as_deref().unwrap_or(std::slice::from_ref(value)) {
            let keys = match item.downcast_ref().and_then(Remote::behind).map(|it| &it.origin) {
                Some(Origin::Returned { type_keys, .. }) => &type_keys[..],
                _ => &[],
            };
            let found = keys.first().cloned().unwrap_or_else(|| item.type_name());
            let fits = item.is_none() || keys.contains(wanted);
            ensure!(fits, TypeError, "`{}`: expected {wanted}, got {found}", self.name);
        }
        Ok(())
    }
}

/// An op's kernel arguments, in order. Fails with a `ValueError` if `args` misnames or omits one.
pub fn kernel_arguments<F>(declared: &Declaration<F>) -> Result<Vec<Argument>> {
    let schema = &declared.schema;
    let describe = |arg: KernelArg| {
        let (role, param) = match arg {
            KernelArg::State | KernelArg::Size(_) => (Role::Input, None),
            KernelArg::Workspace => (Role::Scratch, None),
            KernelArg::Param(at) => match &schema.params()[at] {
                param if at >= schema.inputs().len() => (Role::Output, Some(param)),
                param if param.is_written() => (Role::Mut, Some(param)),
                param => (Role::Input, Some(param)),
            },
        };
        Argument::new(schema.name_of(arg), role, param, declared.usual_layout())
    };
    Ok(declared.kernel_args()?.into_iter().map(describe).collect())
}

struct Kernel {
    remote: Arc<Remote>,
    op_name: Arc<str>,
    arguments: Arc<[Argument]>,
    /// For each size that the data decides: its slot, and its output's position and type.
    bounds: Vec<(usize, usize, TensorType)>,
}

impl Kernel {
    /// Whether the returned sizes are within their limits. The op checks only after the copy back.
    fn are_within_bounds(&self, answer: &Value, args: &[Value]) -> bool {
        let is_within = |(size, (slot, at, output)): (&Value, &(usize, usize, TensorType))| {
            let mut axes = args[*at]
                .as_tensor()
                .and_then(|it| output.split(it.shape()))
                .into_iter()
                .flat_map(|it| it.0);
            let bound = axes.find(|(dim, _)| matches!(dim, Dim::Bounded(_, own, _) if own == slot));
            size.type_index() == kTVMFFIInt
                && size.get().is_ok_and(|size: usize| bound.is_none_or(|(_, most)| size <= *most))
        };
        let sizes = || answer.items().unwrap_or(std::slice::from_ref(answer).into());
        self.bounds.is_empty()
            || sizes().len() == self.bounds.len() && sizes().iter().zip(&self.bounds).all(is_within)
    }
}

fn bounds_of(declared: &Declaration<Function>) -> Result<Vec<(usize, usize, TensorType)>> {
    let (schema, args) = (&declared.schema, declared.kernel_args()?);
    let find = |slot: usize| {
        args.iter().enumerate().find_map(|(at, arg)| {
            let KernelArg::Param(position) = arg else { return None };
            let tensor = schema.params()[*position].tensor()?;
            let is_bound = |dim: &Dim| matches!(dim, Dim::Bounded(_, own, _) if *own == slot);
            tensor.dims.iter().flatten().any(is_bound).then(|| (slot, at, tensor.clone()))
        })
    };
    schema
        .bounds()
        .iter()
        .map(|bound| find(bound.slot).ok_or_else(|| "a bound is in no output".into()))
        .collect()
}

impl Callable for Kernel {
    fn call(&self, call: Call<'_>) -> Result<Value> {
        let (wanted, given) = (self.arguments.len(), call.len());
        ensure!(given == wanted, TypeError, "expected {wanted} arguments, got {given}");
        for (at, (argument, value)) in self.arguments.iter().zip(call.iter()).enumerate() {
            argument.check_type(value)?;
            // An op's description hands out its kernels, so the op's checks may not have run.
            let is_allowed = argument.role == Role::Input
                || call.may_write(at)
                || value.tensors().next().is_none();
            ensure!(
                is_allowed,
                ValueError,
                "`{}` is written, but was not passed as `&mut`",
                argument.name
            );
        }
        let role_of = |at: usize| self.arguments[at].role;
        let name_of =
            |at: usize| format!("`{}`", self.arguments.get(at).map_or("?", |it| &it.name));
        let accepts = |answer: &Value| self.are_within_bounds(answer, &call);
        let (remote, subject) = (&self.remote, &*self.op_name);
        let callee = Callee {
            remote,
            subject,
            role_of: &role_of,
            name_of: &name_of,
            is_plain: false,
            accepts: &accepts,
        };
        // SAFETY: the loop above checked `may_write` for each argument with tensors to be written.
        unsafe { callee.call(&call) }
    }
}

fn remote_of(function: &Function) -> Result<Arc<Remote>> {
    Remote::behind(function).cloned().ok_or_else(|| "it is not a worker's function".into())
}

/// A function that sets up a state in a worker, and gives a reference to that.
fn set_up(declared: &Declaration<Function>, setup: Function) -> Result<Function> {
    let params = declared.schema.inputs().iter().filter(|it| it.scalar().is_some());
    let params = params.map(|it| Argument::new(&it.name, Role::Input, Some(it), Layout::Packed));
    let (params, pool): (Vec<_>, _) = (params.collect(), remote_of(&setup)?.pool.clone());
    let teardown = Value::from(declared.teardown.clone());
    Ok(Function::variadic(move |call| {
        params.iter().zip(call.iter()).try_for_each(|(it, value)| it.check_type(value))?;
        let params = call.iter().map(Value::try_clone).collect::<Result<_>>()?;
        let origin = Origin::SetUp { setup: setup.clone(), teardown: teardown.clone(), params };
        let state = Remote::new(&pool, origin);
        pool.set_up(&state).map(|()| state.into_function().into())
    }))
}

/// Turns a declaration of workers' functions into one for an op. A kernel and its hooks become one
/// request, which succeeds or fails whole. `wrap` may put another worker's function around that.
/// Fails with a `RuntimeError` if a function is not a worker's, or as [`kernel_arguments`] does.
pub fn isolate(
    plugin: &str,
    mut declared: Declaration<Function>,
    wrap: impl Fn(Function) -> Function,
) -> Result<Declaration<Function>> {
    let op_name: Arc<str> = format!("{plugin}.{}", declared.schema.name()).into();
    let arguments: Arc<[Argument]> = kernel_arguments(&declared).context(|| &op_name)?.into();
    let bounds = if declared.returns { Vec::new() } else { bounds_of(&declared)? };
    let (before, after) = (declared.before.take(), declared.after.take());
    declared.kernels.retain(|(target, _)| target.device.is_cpu());
    for (_, kernel) in &mut declared.kernels {
        if before.is_some() || after.is_some() {
            let args = vec![before.clone().into(), kernel.clone().into(), after.clone().into()];
            *kernel = remote_of(kernel)?.pool.function(&HOOKED, args);
        }
        let remote = remote_of(&wrap(kernel.clone()))?;
        *kernel = Function::from_callable(Kernel {
            remote,
            op_name: op_name.clone(),
            arguments: arguments.clone(),
            bounds: bounds.clone(),
        });
    }
    declared.setup = declared.setup.take().map(|setup| set_up(&declared, setup)).transpose()?;
    (declared.teardown, declared.isolated) = (None, true);
    Ok(declared)
}
