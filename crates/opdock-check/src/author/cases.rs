//! Calls that an author supplies, for inputs that a schema cannot describe.

use super::saved::Saved;
use super::script::Script;
use crate::case::{Case, map_tensors};
use crate::numbers;
use opdock::ops::Op;
use opdock::{Context, DType, Result, Value, ensure};
use std::ffi::OsStr;
use std::path::Path;

#[derive(Clone)]
enum Source {
    Given(String, Value),
    Script(Script),
    Saved(Saved),
}

/// For some of a plugin's ops, calls that take the place of made-up ones.
#[derive(Clone, Default)]
pub struct Cases(Vec<Source>);

impl From<Script> for Cases {
    fn from(script: Script) -> Self {
        Self(vec![Source::Script(script)])
    }
}

impl Cases {
    /// An empty set of cases.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a call of an op, which is named without its plugin. The inputs are a tuple in the
    /// schema's order, or a map by name. Those with defaults may be left out.
    pub fn case(mut self, op: &str, inputs: impl Into<Value>) -> Self {
        self.0.push(Source::Given(op.to_owned(), inputs.into()));
        self
    }

    /// Reads a `.safetensors` file that a check has saved, or runs a Python file whose functions
    /// are named as ops and yield their cases. Fails with a `ValueError` for any other file, an
    /// `OSError` if it cannot be read or Python cannot run, and a `RuntimeError` if it raises.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path.as_ref(), "python3".as_ref())
    }

    #[doc(hidden)]
    pub fn open_with(path: &Path, python: &OsStr) -> Result<Self> {
        let is = |wanted: &str| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(wanted));
        ensure!(
            is("py") || is("safetensors"),
            ValueError,
            "cases come from a .py or a .safetensors file, not from {}",
            path.display()
        );
        match is("py") {
            true => Script::open(path, python).map(Self::from),
            false => Ok(Self(vec![Source::Saved(Saved::read(path)?)])),
        }
    }

    /// The names of the ops that may have cases here.
    pub(crate) fn names(&self) -> Vec<&String> {
        let names = self.0.iter().flat_map(|source| match source {
            Source::Given(op, _) | Source::Saved(Saved { op, .. }) => std::slice::from_ref(op),
            Source::Script(script) => &script.names,
        });
        names.collect()
    }

    /// The inputs of each of an op's cases, in the schema's order. Fails with a `TypeError` or a
    /// `ValueError` if a case does not fit the schema, and a `RuntimeError` if Python raises.
    pub fn inputs(&self, op: &Op) -> Result<Vec<Vec<Value>>> {
        Ok(self.of(op)?.into_iter().map(|case| case.inputs).collect())
    }

    pub(crate) fn of(&self, op: &Op) -> Result<Vec<Case>> {
        let (name, mut given) = (op.schema().name(), Vec::new());
        for source in &self.0 {
            match source {
                Source::Given(own, inputs) if own == name => given.push((inputs.clone(), None)),
                Source::Saved(saved) if saved.op == name => {
                    given.push((saved.inputs.clone(), Some(saved.rigour)))
                }
                Source::Script(script) if script.names.iter().any(|own| own == name) => {
                    let all =
                        script.ask("cases", name, &[])?.and_then(|all| all.get::<Vec<Value>>());
                    let all = all.context(|| format!("the cases of `{name}`"))?;
                    ensure!(!all.is_empty(), ValueError, "the function `{name}` gives no cases");
                    given.extend(all.into_iter().map(|inputs| (inputs, None)));
                }
                _ => {}
            }
        }
        let read = |((inputs, rigour), number): ((Value, Option<_>), usize)| {
            let case = fitted(op, &inputs).context(|| format!("case {number} of `{name}`"))?;
            Ok(Case { rigour: rigour.unwrap_or(case.rigour), ..case })
        };
        given.into_iter().zip(1..).map(read).collect()
    }
}

fn fitted(op: &Op, given: &Value) -> Result<Case> {
    let mut case = Case::new(op, given)?;
    for (param, input) in op.schema().inputs().iter().zip(&mut case.inputs) {
        // NumPy has no bfloat16, so float32 is converted for an input that takes only the former.
        let allowed = param.tensor().map_or(&[][..], |it| op.schema().allowed_dtypes(it));
        let [takes_bf16, takes_f32] =
            [DType::BF16, DType::F32].map(|it| allowed.contains(&it.into()));
        *input = map_tensors(input, |tensor| match tensor.dtype() {
            DType::F32 if takes_bf16 && !takes_f32 => numbers::converted(tensor, DType::BF16),
            _ => tensor.to_contiguous(),
        })?;
    }
    case.inputs.iter().fold(op.invoke(), |call, input| call.arg(input)).infer()?;
    Ok(case)
}
