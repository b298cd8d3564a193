//! Manifests: a plugin's ops in TOML, in a file of their own or in symbols of its library.

use crate::Declaration;
use crate::rules::Rules;
use opdock_core::internal::{did_you_mean, listing};
use opdock_core::{Context, Result, ensure, error, fail};
use std::path::PathBuf;
use toml::{Table, Value};

/// A function, as a manifest names it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionName {
    /// Its name in its library.
    pub function: String,
    /// Its library, if that is not the plugin's main one.
    pub library: Option<PathBuf>,
}

/// A plugin's name, version and ops.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Manifest {
    /// The name under which it is installed, unless another is chosen.
    pub name: String,
    /// Its semantic version.
    pub version: String,
    /// Its main library, relative to the manifest. A library's own manifest has none.
    pub library: Option<PathBuf>,
    /// Its ops.
    pub ops: Vec<Declaration<FunctionName>>,
}

/// A table whose keys are taken one by one.
struct Fields(Table);

impl Fields {
    fn new(table: Table, keys: &[&str]) -> Result<Self> {
        let Some(unknown) = table.keys().find(|key| !keys.contains(&key.as_str())) else {
            return Ok(Self(table));
        };
        let hint = Some(did_you_mean(unknown, keys)).filter(|hint| !hint.is_empty());
        fail!(
            ValueError,
            "unknown key `{unknown}`{}",
            hint.unwrap_or_else(|| format!("; the keys are {}", keys.join(", ")))
        )
    }

    /// `read` gives `None` for a value that is not `what`.
    fn take<T>(
        &mut self,
        key: &str,
        what: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let read =
            |value: Value| read(&value).ok_or_else(|| error!(ValueError, "`{key}` must be {what}"));
        self.0.remove(key).map(read).transpose()
    }

    fn text(&mut self, key: &str) -> Result<Option<String>> {
        self.take(key, "text in quotes", text)
    }

    fn required_text(&mut self, key: &str) -> Result<String> {
        self.text(key)?.ok_or_else(|| error!(ValueError, "the key `{key}` is missing"))
    }

    fn symbol(&mut self, key: &str) -> Result<Option<FunctionName>> {
        self.0.remove(key).map(symbol).transpose().context(|| format!("`{key}`"))
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn symbol(value: Value) -> Result<FunctionName> {
    match value {
        Value::String(function) => Ok(FunctionName { function, library: None }),
        Value::Table(table) => {
            let mut fields = Fields::new(table, &["function", "library"])?;
            Ok(FunctionName {
                function: fields.required_text("function")?,
                library: fields.text("library")?.map(PathBuf::from),
            })
        }
        _ => fail!(
            ValueError,
            "expected a function's name in quotes, or {{ library = \"...\", function = \"...\" }}"
        ),
    }
}

/// A kernel's function, and its target with any `when`.
fn kernel(place: &str, mut value: Value) -> Result<(String, FunctionName)> {
    let Value::Table(table) = &mut value else { return Ok((place.to_owned(), symbol(value)?)) };
    let mut fields = Fields::new(std::mem::take(table), &["function", "library", "when"])?;
    let when = fields.text("when")?.map(|when| format!(" when {when}")).unwrap_or_default();
    Ok((format!("{place}{when}"), symbol(Value::Table(fields.0))?))
}

fn read_op(table: Table) -> Result<Declaration<FunctionName>> {
    const KEYS: [&str; 15] = [
        "schema",
        "doc",
        "kernels",
        "args",
        "returns",
        "strided",
        "alignment",
        "workspace",
        "pure",
        "infer",
        "setup",
        "teardown",
        "before",
        "after",
        "backward",
    ];
    let mut fields = Fields::new(table, &KEYS)?;
    let mut op = Declaration::new(&fields.required_text("schema")?)?;
    let kernels = fields.take("kernels", "a table such as { cpu = \"add_one\" }", |value| {
        value.as_table().cloned()
    })?;
    for (place, value) in kernels.unwrap_or_default() {
        for value in value.as_array().cloned().unwrap_or_else(|| vec![value]) {
            let (target, symbol) =
                kernel(&place, value).context(|| format!("the kernel `{place}`"))?;
            op = op.kernel(&target, symbol)?;
        }
    }
    ensure!(
        !op.kernels.is_empty(),
        ValueError,
        "it has no kernel: add `kernels = {{ cpu = \"{}\" }}`",
        op.schema.name()
    );
    op.doc = fields.text("doc")?.unwrap_or_default();
    op.args = fields.take("args", "a list of names in quotes", |value| {
        value.as_array()?.iter().map(text).collect()
    })?;
    let is_pytorchs = op.kernels.iter().any(|(_, it)| it.function.contains("::"));
    op.returns = fields.take("returns", "true or false", Value::as_bool)?.unwrap_or(is_pytorchs);
    op.strided = fields.take("strided", "true or false", Value::as_bool)?.unwrap_or(op.strided);
    op.pure = fields.take("pure", "true or false", Value::as_bool)?.unwrap_or(op.pure);
    op.alignment = fields
        .take("alignment", "a number of bytes", |value| value.as_integer()?.try_into().ok())?;
    op.workspace =
        fields.take("workspace", "a number of bytes, or an expression in quotes", |value| {
            text(value).or_else(|| Some(value.as_integer()?.to_string()))
        })?;
    (op.infer, op.setup, op.teardown) =
        (fields.symbol("infer")?, fields.symbol("setup")?, fields.symbol("teardown")?);
    (op.before, op.after, op.backward) =
        (fields.symbol("before")?, fields.symbol("after")?, fields.text("backward")?);
    Rules::of(&mut op)?;
    Ok(op)
}

/// The op's name if that can be made out, and otherwise its place in the file.
fn op_label(table: &Table, at: usize) -> String {
    let name =
        table.get("schema").and_then(|schema| Some(schema.as_str()?.split_once('(')?.0.trim()));
    name.filter(|name| !name.is_empty())
        .map_or_else(|| format!("op number {}", at + 1), |name| format!("op `{name}`"))
}

fn read_toml(bytes: &[u8]) -> Result<Table> {
    ensure!(
        bytes.len() <= Manifest::MAX_BYTES,
        ValueError,
        "it is over the limit of {} bytes",
        Manifest::MAX_BYTES
    );
    let is_utf16 = bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff");
    ensure!(!is_utf16, ValueError, "it is in UTF-16: save it as UTF-8");
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
        error!(ValueError, "line {line} is not UTF-8: save the file as UTF-8")
    })?;
    // A C string's symbol includes its NUL.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
    ensure!(!text.trim().is_empty(), ValueError, "it is empty");
    text.parse()
        .map_err(|error: toml::de::Error| error!(ValueError, "{}", error.to_string().trim_end()))
}

pub(crate) fn check_version(version: &str) -> Result<()> {
    let is_valid = semver::Version::parse(version).is_ok();
    ensure!(is_valid, ValueError, "the version `{version}` is not of the form 1.0.0");
    Ok(())
}

impl Manifest {
    /// The version of the format that this release reads.
    pub const FORMAT: i64 = 1;
    /// The longest text that is read.
    pub const MAX_BYTES: usize = 16 << 20;
    /// A library declares ops in symbols whose names start with this. Each holds a manifest's text.
    pub const SYMBOL_PREFIX: &str = "__opdock_manifest";

    /// Reads and checks a manifest. Fails if it is not valid TOML, is too long, has a newer format,
    /// has a key that is missing, unknown or wrong, or declares an op that is not valid.
    pub fn parse(text: impl AsRef<[u8]>) -> Result<Self> {
        Self::read(text.as_ref())?.checked()
    }

    /// Reads the parts of a manifest that a library spreads over several symbols. Fails as
    /// [`Manifest::parse`] does, and with a `ValueError` if they differ in name or version.
    pub fn merge(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Option<Self>> {
        let mut parts = parts.into_iter().map(|part| Self::read(part.as_ref()));
        let Some(mut whole) = parts.next().transpose()? else { return Ok(None) };
        for part in parts {
            let Self { name, version, ops, .. } = part?;
            ensure!(
                (&name, &version) == (&whole.name, &whole.version),
                ValueError,
                "its parts disagree: one is for {} {}, and another for {name} {version}",
                whole.name,
                whole.version
            );
            whole.ops.extend(ops);
        }
        whole.checked().map(Some)
    }

    /// Fails with a `ValueError` unless `name` is one or more letters, digits, `_` and `-`.
    pub fn check_name(name: &str) -> Result<()> {
        let is_valid =
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
        ensure!(
            is_valid,
            ValueError,
            "`{name}` cannot be a plugin's name, which has only letters, digits, `_` and `-`"
        );
        Ok(())
    }

    fn read(bytes: &[u8]) -> Result<Self> {
        let table = read_toml(bytes)?;
        // Before anything else, as a newer format may have keys that are unknown here.
        if let Some(newer) =
            table.get("format").and_then(Value::as_integer).filter(|format| *format > Self::FORMAT)
        {
            fail!(
                ValueError,
                "it has format {newer}, and this opdock reads format {}: upgrade opdock",
                Self::FORMAT
            );
        }
        let mut fields = Fields::new(table, &["format", "name", "version", "library", "op"])?;
        let format = fields.take("format", "the number 1, without quotes", |value| {
            value.as_integer().filter(|format| *format == Self::FORMAT)
        })?;
        ensure!(
            format.is_some(),
            ValueError,
            "the key `format` is missing: start with `format = {}`",
            Self::FORMAT
        );
        let (name, version) = (fields.required_text("name")?, fields.required_text("version")?);
        Self::check_name(&name)?;
        check_version(&version)?;
        let tables = fields.take("op", "written [[op]], once for each op", |value| {
            value.as_array()?.iter().map(|op| op.as_table().cloned()).collect::<Option<Vec<_>>>()
        })?;
        let ops = tables.unwrap_or_default().into_iter().enumerate().map(|(at, table)| {
            let label = op_label(&table, at);
            read_op(table).context(|| label)
        });
        let library = fields.text("library")?.map(PathBuf::from);
        Ok(Self { name, version, library, ops: ops.collect::<Result<_>>()? })
    }

    fn checked(self) -> Result<Self> {
        let mut schemas = std::collections::BTreeMap::new();
        for op in &self.ops {
            let name = op.schema.name();
            ensure!(
                schemas.insert(name, &op.schema).is_none(),
                ValueError,
                "it declares the op `{name}` twice"
            );
        }
        for op in &self.ops {
            let Some(name) = &op.backward else { continue };
            let missing = || {
                error!(
                    ValueError,
                    "its backward op `{name}` is not among the plugin's: {}",
                    listing(schemas.keys())
                )
            };
            let backward = schemas.get(name.as_str()).ok_or_else(missing);
            backward
                .and_then(|backward| op.check_backward(backward))
                .context(|| format!("op `{}`", op.schema.name()))?;
        }
        Ok(self)
    }
}
