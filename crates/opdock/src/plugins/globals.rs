//! Plugins and ops as global functions, for hosts in C and C++.

use super::{HeldBuild, InstallOptions, Plugin};
use crate::ops::{self, Op, OpId};
use crate::registry::{Global, register};
use crate::{Call, Context, Function, Map, Result, Value, fail};
use std::collections::BTreeMap;
use std::path::PathBuf;

fn op_names(ops: Vec<Op>) -> Vec<String> {
    ops.iter().map(|op| op.name().to_owned()).collect()
}

/// A build as C sees it: each op's function, by its own name.
fn functions_of(build: &HeldBuild) -> Map {
    build.ops().iter().map(|op| (op.schema().name(), Function::from(op.clone()))).collect()
}

/// Registers a function that loads code, and so refuses safe Rust.
fn register_unsafe(name: &'static str, body: fn(Call<'_>) -> Result<Plugin>) -> Result<()> {
    let function = Function::variadic(move |call| {
        call.refuse_safe_code(name)?;
        Ok(op_names(body(call)?.ops()?).into())
    });
    Global::from_function(name, function).register()
}

fn set(options: InstallOptions, key: &str, value: &Value) -> Result<InstallOptions> {
    Ok(match key {
        "isolated" => options.isolated(value.get()?),
        "timeout" => options.timeout(InstallOptions::seconds(value.get()?)?),
        "workers" => options.workers(value.get()?),
        "memory_limit" => options.memory_limit(value.get()?),
        "replace" => options.replace(value.get()?),
        "allow_breaking" => options.allow_breaking(value.get()?),
        "sha256" => options.sha256(value.to_str()?),
        "check" => {
            let check: Function = value.get()?;
            options.check(move |build| match check.call_as((functions_of(build),))? {
                Some(false) => fail!(AssertionError, "it returned false"),
                _ => Ok(()),
            })
        }
        _ => fail!(
            TypeError,
            "the options are isolated, timeout, workers, memory_limit, replace, allow_breaking, sha256 and check"
        ),
    })
}

fn install(call: Call<'_>) -> Result<Plugin> {
    let optional = |at: usize| call.get(at).cloned().unwrap_or_default();
    let options =
        InstallOptions::new().reloadable(optional(2).get::<Option<bool>>()?.unwrap_or(false));
    let options =
        optional(1).get::<Option<String>>()?.into_iter().fold(options, InstallOptions::name);
    let more = optional(3).get::<Option<BTreeMap<String, Value>>>()?.unwrap_or_default();
    let options = more
        .iter()
        .try_fold(options, |it, (key, value)| set(it, key, value).context(|| format!("`{key}`")))?;
    // SAFETY: safe code is refused, and any other caller trusts the plugin's code and manifest.
    unsafe { options.install(call.arg::<PathBuf>(0)?) }
}

fn reload(call: Call<'_>) -> Result<Plugin> {
    let plugin = super::get(&call.arg::<String>(0)?)?;
    // SAFETY: safe code is refused, and any other caller trusts the new build and its manifest.
    unsafe { plugin.reload() }.map(|()| plugin)
}

fn infer(call: Call<'_>) -> Result<Value> {
    let op = ops::get(&call.arg::<String>(0)?)?;
    Ok(call[1..].iter().fold(op.invoke(), ops::Invocation::arg).infer_each()?.into())
}

fn plan(call: Call<'_>) -> Result<Value> {
    let op = ops::get(&call.arg::<String>(0)?)?;
    let op = if call.arg(1)? { op } else { op.without_copies() };
    let plan = op.plan(&call[2..])?;
    let facts = [
        ("kernel", Value::from(plan.target().to_string())),
        ("outputs", plan.outputs().into()),
        ("workspace", plan.workspace_bytes().into()),
        ("copies", plan.copies().into()),
    ];
    Ok(facts.into_iter().chain([("run", Function::from(plan).into())]).collect::<Map>().into())
}

/// Registers `opdock.InstallPlugin`, `opdock.ListOps` and the other global functions through which
/// C and C++ manage plugins. A host that uses [`link_symbols!`](crate::link_symbols) has them
/// already. Other hosts do not link their code unless they call this. Fails if one of the names is
/// taken, as on a second call.
pub fn register_globals() -> Result<()> {
    register_unsafe("opdock.InstallPlugin", install)?;
    register_unsafe("opdock.ReloadPlugin", reload)?;
    register("opdock.UninstallPlugin", |name: &str| super::uninstall(name))?;
    let hold = |name: &str| super::get(name)?.hold().map(|it| functions_of(&it));
    register("opdock.HoldPlugin", hold)?;
    let names = |all: Vec<Plugin>| Vec::from_iter(all.iter().map(|it| it.name().to_owned()));
    register("opdock.ListPlugins", move || super::list().map(names))?;
    register("opdock.ListOps", || ops::list().map(op_names))?;
    register("opdock.GetOpSchema", |name: &str| ops::get(name).map(|op| op.schema().to_string()))?;
    register("opdock.GetOpId", |name: &str| ops::get(name).map(|op| op.id().0))?;
    register("opdock.GetOpName", |id: u64| ops::get(OpId(id)).map(|op| op.name().to_owned()))?;
    register("opdock.DescribeOp", |name: &str| ops::get(name).map(|op| op.description()))?;
    Global::from_function("opdock.PlanOp", Function::variadic(plan)).register()?;
    Global::from_function("opdock.InferOp", Function::variadic(infer)).register()
}

/// Makes the binary define the ABI's functions, and register the globals above when it starts.
#[doc(hidden)]
#[macro_export]
macro_rules! serve_c {
    () => {
        $crate::runtime::export_abi!();

        const _: () = {
            use $crate::runtime::{EXTENSIONS, internal::linkme};

            #[linkme::distributed_slice(EXTENSIONS)]
            #[linkme(crate = linkme)]
            static PLUGIN_GLOBALS: fn() -> $crate::Result<()> = $crate::plugins::register_globals;
        };
    };
}
