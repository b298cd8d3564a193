//! What ops should compute.

use super::script::Script;
use opdock::{Result, Value};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The inner error means that the reference refuses these inputs. The outer one ends the check.
pub(crate) type Compute = dyn Fn(&mut [Value]) -> Result<Result<Vec<Value>>> + Send + Sync;

/// For some of a plugin's ops, a function that gives the right results.
#[derive(Clone, Default)]
pub struct Reference {
    pub(crate) functions: BTreeMap<String, Arc<Compute>>,
    pub(crate) path: Option<PathBuf>,
}

impl Reference {
    /// A reference with no functions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the function for an op, which is named without its plugin. The function gets the inputs
    /// in order, replaces those that are `mut` with their new values, and returns the outputs.
    /// It may refuse a call with a `NotImplementedError`.
    pub fn function(
        mut self,
        op: &str,
        compute: impl Fn(&mut [Value]) -> Result<Vec<Value>> + Send + Sync + 'static,
    ) -> Self {
        self.functions.insert(op.to_owned(), Arc::new(move |inputs| Ok(compute(inputs))));
        self
    }

    /// The functions of a Python file, which take and give NumPy arrays. Fails with a
    /// `RuntimeError` if the file raises an exception, and with an `OSError` if it cannot be read
    /// or `python3` lacks NumPy. `OPDOCK_PYTHON` can name another Python.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Script::open(path.as_ref(), "python3".as_ref()).map(Self::from)
    }
}

impl From<Script> for Reference {
    fn from(script: Script) -> Self {
        let script = Arc::new(script);
        let function = |name: &String| {
            let (script, op) = (script.clone(), name.clone());
            let compute: Arc<Compute> = Arc::new(move |inputs| {
                Ok(script.ask("reference", &op, inputs)?.and_then(|answer| {
                    let (after, outputs): (Vec<Value>, _) = answer.get()?;
                    inputs.iter_mut().zip(after).for_each(|(input, after)| *input = after);
                    Ok(outputs)
                }))
            });
            (name.clone(), compute)
        };
        Self { functions: script.names.iter().map(function).collect(), path: script.path.clone() }
    }
}
