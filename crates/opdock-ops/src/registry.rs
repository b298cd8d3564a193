//! Ops by name and by id.
//!
//! An op is registered as two global functions, `opdock.op.<plugin>.<op>` and `opdock.op_id.<id>`.
//! So ops share the registry's transactions and its lock-free lookups, and C can call them.

use crate::{Op, OpId};
use opdock_core::internal::{did_you_mean, listing};
use opdock_core::registry::{self, Global};
use opdock_core::{Function, Result, error, fail};

const BY_NAME: &str = "opdock.op.";
const BY_ID: &str = "opdock.op_id.";

/// What names an op: `plugin.op`, or an id.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum OpKey<'a> {
    /// Its full name.
    Name(&'a str),
    /// Its id.
    Id(OpId),
}

impl<'a, S: AsRef<str> + ?Sized> From<&'a S> for OpKey<'a> {
    fn from(name: &'a S) -> Self {
        Self::Name(name.as_ref())
    }
}

impl From<OpId> for OpKey<'_> {
    fn from(id: OpId) -> Self {
        Self::Id(id)
    }
}

impl OpKey<'_> {
    fn global(self) -> String {
        match self {
            Self::Name(name) => format!("{BY_NAME}{name}"),
            Self::Id(OpId(id)) => format!("{BY_ID}{id}"),
        }
    }
}

/// The op with this name or id, if there is one.
pub fn find<'a>(key: impl Into<OpKey<'a>>) -> Option<Op> {
    let name = key.into().global();
    // Under another runtime, the opdock that has the op keeps it in a table of its own.
    let elsewhere = || {
        registry::find("opdock.FindGlobal")?.call_as::<Option<Function>>((name.as_str(),)).ok()?
    };
    Op::try_from(&registry::find(&name).or_else(elsewhere)?).ok()
}

/// The op with this name or id. Fails with a `LookupError` that suggests the nearest names.
pub fn get<'a>(key: impl Into<OpKey<'a>>) -> Result<Op> {
    let key = key.into();
    find(key).ok_or_else(|| match key {
        OpKey::Id(OpId(id)) => {
            error!(LookupError, "there is no op with id {id}; an id ends with its op")
        }
        OpKey::Name(name) => {
            let ops = list().unwrap_or_default();
            let hint =
                Some(did_you_mean(name, ops.iter().map(Op::name))).filter(|hint| !hint.is_empty());
            let hint = hint
                .unwrap_or_else(|| format!("; the ops are: {}", listing(ops.iter().map(Op::name))));
            error!(LookupError, "there is no op `{name}`{hint}")
        }
    })
}

/// Every registered op, sorted by name. Fails with a `LookupError` if the runtime is not opdock's.
pub fn list() -> Result<Vec<Op>> {
    Ok(registry::find_all(BY_NAME)?.iter().filter_map(|it| Op::try_from(it).ok()).collect())
}

/// Registers an op. Fails with a `ValueError` if its name is taken.
pub fn register(op: &Op) -> Result<()> {
    let taken = || error!(ValueError, "the op `{}` is already registered", op.name());
    if find(op.name()).is_some() {
        return Err(taken());
    }
    let explain = |name: &str, error| if registry::find(name).is_some() { taken() } else { error };
    let function = Function::from(op.clone());
    let (by_name, by_id) = (OpKey::Name(op.name()).global(), OpKey::Id(op.id()).global());
    let doc = format!("{:#}\n\n{}", op.schema(), op.declaration().doc);
    // The id comes first, so that an op that can be found by name can be found by id.
    Global::from_function(&by_id, function.clone()).register().map_err(|it| explain(&by_id, it))?;
    Global::from_function(&by_name, function)
        .doc(doc.trim_end())
        .register()
        .or_else(|error| registry::remove(&by_id).and(Err(explain(&by_name, error))))
}

/// The op of this name, which `make` makes if there is none. Racing threads all get the same op.
/// Fails if `make` does, and with a `ValueError` if its op has another name.
pub fn find_or_register(name: &str, make: impl FnOnce() -> Result<Op>) -> Result<Op> {
    if let Some(op) = find(name) {
        return Ok(op);
    }
    let op = make()?;
    if op.name() != name {
        fail!(ValueError, "asked for the op `{name}`, but made `{}`", op.name());
    }
    register(&op).map(|()| op).or_else(|error| find(name).ok_or(error))
}

/// Removes and returns the op with this name or id. Fails with a `LookupError` if there is none.
pub fn remove<'a>(key: impl Into<OpKey<'a>>) -> Result<Op> {
    let op = get(key)?;
    // Of racing threads, only the one that removes the id goes on to remove the name.
    if !registry::remove(&OpKey::Id(op.id()).global())? {
        fail!(LookupError, "the op `{}` has just been removed", op.name());
    }
    registry::remove(&OpKey::Name(op.name()).global())?;
    Ok(op)
}

impl Op {
    /// The registered op that computes its gradients, if it declares one. Fails with a
    /// `LookupError` if that op is not registered.
    pub fn backward(&self) -> Result<Option<Op>> {
        let Some(name) = &self.declaration().backward else { return Ok(None) };
        get(&format!("{}.{name}", self.plugin())).map(Some)
    }
}
