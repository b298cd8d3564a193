//! An op that is ready to be called.

use crate::manifest::check_version;
use crate::metric_keys::Keys;
use crate::rules::Rules;
use crate::schema::Condition;
use crate::{Declaration, Isa, Manifest, Schema, Target};
use opdock_core::{Context, Error, Function, Result};
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

/// An op's number in this process. It is never used for another op, and must not be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OpId(pub u64);

/// A kernel with a signature: each call is checked, and its outputs are inferred and allocated.
///
/// It stays usable after it is removed or its plugin is uninstalled.
///
/// It is no `Callable`, as code that passed on its own `Call` could be reading what the op writes:
///
/// ```compile_fail,E0277
/// # use opdock_core::{Call, Callable};
/// fn pass_on(op: &opdock_ops::Op, call: Call<'_>) {
///     _ = Callable::call(op, call);
/// }
/// ```
#[derive(Clone)]
pub struct Op {
    inner: Arc<Inner>,
    may_copy: bool,
}

struct Inner {
    id: OpId,
    name: String,
    version: String,
    /// Its kernels are in order of preference.
    declared: Declaration<Function>,
    rules: Rules,
    metric_keys: OnceLock<Box<Keys>>,
}

impl OpId {
    fn next() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(1);
        // Each binary has its own counter, so a plugin's ids start from that counter's address.
        let is_host = !opdock_core::internal::HOST.is_empty();
        let start = if is_host { 0 } else { ((&raw const COUNT).addr() as u64 >> 12) << 27 };
        Self(start + COUNT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Op {
    /// Makes an op of a plugin, or of any other name and semantic version. It is not registered.
    /// Fails with a `ValueError` if the name, the version or `OPDOCK_CPU` is not valid, and if the
    /// declaration contradicts itself, as with two kernels for one target.
    pub fn new(plugin: &str, version: &str, declared: Declaration<Function>) -> Result<Self> {
        Self::with_id(OpId::next(), plugin, version, declared)
    }

    pub(crate) fn with_id(
        id: OpId,
        plugin: &str,
        version: &str,
        mut declared: Declaration<Function>,
    ) -> Result<Self> {
        Manifest::check_name(plugin)?;
        check_version(version)?;
        Isa::check_override()?;
        let name = format!("{plugin}.{}", declared.schema.name());
        declared.kernels.sort_by_key(|(target, _)| std::cmp::Reverse(target.rank()));
        declared.kernels.retain(|(target, _)| target.isa.is_supported());
        let rules = Rules::of(&mut declared).context(|| &name)?;
        let (version, metric_keys) = (version.to_owned(), OnceLock::new());
        let inner = Inner { id, name, version, declared, rules, metric_keys };
        Ok(Self { inner: Arc::new(inner), may_copy: true })
    }

    /// The same op, which refuses a call for which it would have to copy a tensor.
    pub fn without_copies(&self) -> Self {
        Self { inner: self.inner.clone(), may_copy: false }
    }

    /// Whether it copies the tensors that its kernels cannot take as they are.
    pub fn may_copy(&self) -> bool {
        self.may_copy
    }

    /// Its number in this process.
    pub fn id(&self) -> OpId {
        self.inner.id
    }

    /// Its full name, `plugin.op`.
    pub fn name(&self) -> &str {
        &self.inner.name
    }

    /// Its plugin's name.
    pub fn plugin(&self) -> &str {
        self.name().split('.').next().unwrap_or_default()
    }

    /// Its plugin's version.
    pub fn version(&self) -> &str {
        &self.inner.version
    }

    /// What it takes and gives.
    #[inline]
    pub fn schema(&self) -> &Schema {
        &self.inner.declared.schema
    }

    /// All that was declared of it, without the kernels that this processor cannot run.
    #[inline]
    pub fn declaration(&self) -> &Declaration<Function> {
        &self.inner.declared
    }

    #[inline(always)]
    pub(crate) fn rules(&self) -> &Rules {
        &self.inner.rules
    }

    pub(crate) fn metric_keys(&self) -> &Keys {
        self.inner.metric_keys.get_or_init(|| Keys::of(self.name(), self.version()).into())
    }

    /// See [`Declaration::is_pure`].
    pub fn is_pure(&self) -> bool {
        self.declaration().is_pure()
    }

    /// Where its kernels apply, the preferred one first.
    pub fn targets(&self) -> impl Iterator<Item = Target> {
        self.inner.declared.kernels.iter().map(|(target, _)| target.clone())
    }

    /// The condition of the kernel for one of its [`targets`](Self::targets), if that has one.
    pub fn condition(&self, target: &Target) -> Option<&Condition> {
        let at = self.declaration().kernels.iter().position(|(own, _)| own == target)?;
        self.rules().conditions[at].as_ref()
    }

    /// Says which op failed, and shows its schema.
    #[cold]
    pub(crate) fn blame(&self, error: Error) -> Error {
        // The report of a worker's death is a sentence that starts with the name.
        let is_named =
            error.message().strip_prefix(self.name()).is_some_and(|it| it.starts_with(' '));
        let is_whole = is_named && self.declaration().isolated;
        if is_whole { error } else { error.prefixed(self.name()).with_note(self.schema()) }
    }

    /// The name of the input, the output or the workspace at a position, for an error.
    #[cold]
    pub(crate) fn quoted_name(&self, at: usize) -> String {
        format!("`{}`", self.schema().params().get(at).map_or("workspace", |param| &param.name))
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.plugin(), self.schema())
    }
}
