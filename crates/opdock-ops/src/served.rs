//! An op as a function of the ABI, through which C and other binaries call and describe it.

use crate::entries::Callee;
use crate::{Declaration, Op, OpId, Plan};
use opdock_core::abi::kTVMFFIObject;
use opdock_core::{
    Call, Callable, Context, Error, FromValue, Function, Map, Result, Value, ensure, error,
    registry,
};

/// The name that, with no value after it, asks an op's function for its description.
const DESCRIBE: &str = "__describe__";
/// The version of a description. Its readers ignore keys that they do not know.
const FORMAT: i64 = 1;

/// As a function of the ABI, an op takes its inputs and then, optionally, its outputs and its
/// workspace. After the object that `ffi.GetKwargsObject` returns come names and values in turn.
impl From<Op> for Function {
    fn from(op: Op) -> Self {
        Self::from_callable(Served(op))
    }
}

/// As a function of the ABI, a plan is like its op, but takes only the tensors.
impl From<Plan> for Function {
    fn from(plan: Plan) -> Self {
        Self::from_callable(Served(plan))
    }
}

/// The op that any binary made the function from. It is planned and run by this binary's code.
/// Fails if the function is not an op's.
impl TryFrom<&Function> for Op {
    type Error = Error;

    fn try_from(function: &Function) -> Result<Self> {
        if let Some(Served(op)) = function.callable::<Served<Self>>() {
            return Ok(op.clone());
        }
        let description = function.call_as((marker()?, DESCRIBE));
        description.and_then(|it| Self::described_by(&it)).context(|| "the function is not an op")
    }
}

fn marker() -> Result<Value> {
    registry::get("ffi.GetKwargsObject")?.call(())
}

/// Private, since safe code that passed on its own `Call` could be reading what the op writes.
struct Served<T>(T);

/// How many arguments come before the marker of keyword arguments.
#[cold]
fn positional_count(call: &Call<'_>) -> Result<usize> {
    let marker = marker()?;
    Ok(call.iter().position(|it| it.as_object() == marker.as_object()).unwrap_or(call.len()))
}

impl<T: Callee + Send + Sync + 'static> Callable for Served<T> {
    #[inline]
    fn call(&self, call: Call<'_>) -> Result<Value> {
        let mut positional = call.len();
        if call.iter().any(|value| value.type_index() == kTVMFFIObject) {
            positional = positional_count(&call)?;
            if positional == 0 && call.len() == 2 && call[1].to_str().is_ok_and(|it| it == DESCRIBE)
            {
                return Ok(self.0.op().description().into());
            }
        }
        self.0.with_invocation(|invocation| {
            invocation.pass_call(&call, positional);
            invocation.call_in_place()
        })
    }
}

pub(crate) fn field<T: FromValue>(document: &Map, key: &str) -> Result<T> {
    let value = document.get(key)?.ok_or_else(|| error!(ValueError, "it has no `{key}`"))?;
    value.get().context(|| format!("`{key}`"))
}

impl Op {
    /// Its whole declaration and its id, as a map with the keys of a manifest.
    pub fn description(&self) -> Map {
        let declared = self.declaration();
        let kernels = declared.kernels.iter().map(|(target, it)| (target.to_string(), it.clone()));
        Map::from_iter([
            ("format", Value::from(FORMAT)),
            ("plugin", self.plugin().into()),
            ("version", self.version().into()),
            ("id", self.id().0.into()),
            ("may_copy", self.may_copy().into()),
            ("schema", format!("{:#}", declared.schema).into()),
            ("doc", declared.doc.as_str().into()),
            ("kernels", kernels.collect::<Vec<_>>().into()),
            ("args", declared.args.clone().into()),
            ("returns", declared.returns.into()),
            ("strided", declared.strided.into()),
            ("alignment", declared.alignment.into()),
            ("workspace", declared.workspace.clone().into()),
            ("pure", self.is_pure().into()),
            ("infer", declared.infer.clone().into()),
            ("setup", declared.setup.clone().into()),
            ("teardown", declared.teardown.clone().into()),
            ("before", declared.before.clone().into()),
            ("after", declared.after.clone().into()),
            ("backward", declared.backward.clone().into()),
            ("isolated", declared.isolated.into()),
        ])
    }

    fn described_by(map: &Map) -> Result<Self> {
        let format: i64 = field(map, "format")?;
        ensure!(
            format == FORMAT,
            ValueError,
            "it has format {format}, and this opdock reads format {FORMAT}"
        );
        let kernels = field::<Vec<(String, Function)>>(map, "kernels")?.into_iter();
        let declared = Declaration {
            schema: field::<String>(map, "schema")?.parse()?,
            doc: field(map, "doc")?,
            kernels: kernels
                .map(|(target, it)| Ok((target.parse()?, it)))
                .collect::<Result<_>>()?,
            args: field(map, "args")?,
            returns: field(map, "returns").unwrap_or(false),
            strided: field(map, "strided")?,
            alignment: field(map, "alignment")?,
            workspace: field(map, "workspace")?,
            pure: field(map, "pure")?,
            infer: field(map, "infer")?,
            setup: field(map, "setup")?,
            teardown: field(map, "teardown")?,
            before: field(map, "before")?,
            after: field(map, "after")?,
            backward: field(map, "backward")?,
            isolated: field(map, "isolated").unwrap_or(false),
        };
        let (plugin, version): (String, String) = (field(map, "plugin")?, field(map, "version")?);
        let op = Self::with_id(OpId(field(map, "id")?), &plugin, &version, declared)?;
        Ok(if field(map, "may_copy")? { op } else { op.without_copies() })
    }
}
