//! What `_checking.py` needs of the checker.

use crate::errors::{Raise, to_error};
use crate::interpreter::{Held, with_gil};
use opdock::plugins::InstallOptions;
use opdock_check::internal::{SOURCE, Script};
use opdock_check::{Cases, Options};
use pyo3::prelude::*;
use std::path::PathBuf;

/// A Python function that answers messages, with the path of its source file; or a saved case.
#[derive(FromPyObject)]
pub enum Functions<'py> {
    Answering(Bound<'py, PyAny>, Option<PathBuf>),
    File(PathBuf),
}

fn script(answer: &Bound<'_, PyAny>, path: Option<PathBuf>) -> opdock::Result<Script> {
    let answer = Held::new(answer);
    let exchange = move |message: &[u8]| {
        let call = |py: Python<'_>| answer.bind(py).call1((message,))?.extract::<Vec<u8>>();
        with_gil(|py| call(py).map_err(|error| to_error(py, error))).ok_or("Python has ended")?
    };
    Script::new(exchange, path)
}

/// The source of the module whose `answer` calls an author's functions.
#[pyfunction]
pub fn check_script() -> &'static str {
    SOURCE
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Choices<'py> {
    source: PathBuf,
    reference: Option<(Bound<'py, PyAny>, Option<PathBuf>)>,
    cases: Option<Functions<'py>>,
    timeout: Option<f64>,
    backend: Option<String>,
    save_in: Option<PathBuf>,
}

impl Choices<'_> {
    fn options(self) -> opdock::Result<Options> {
        let mut options = opdock_bundled::with_backends(Options::new()).source(self.source);
        if let Some((answer, path)) = self.reference {
            options = options.reference(script(&answer, path)?.into());
        }
        options = match self.cases {
            Some(Functions::Answering(answer, path)) => {
                options.cases(script(&answer, path)?.into())
            }
            Some(Functions::File(path)) => options.cases(Cases::open(path)?),
            None => options,
        };
        let timeout = self.timeout.map(InstallOptions::seconds).transpose()?;
        options = timeout.into_iter().fold(options, Options::timeout);
        options = self.backend.into_iter().fold(options, Options::backend);
        Ok(self.save_in.into_iter().fold(options, Options::save_in))
    }
}

/// A fault's kind, detail, case and command.
type Fault = (&'static str, String, Option<PathBuf>, Option<String>);
/// An op's name, the number of calls, the notes, the text of it all, and the fault.
type Report = (String, usize, Vec<String>, String, Option<Fault>);

#[pyfunction]
pub fn check(
    py: Python<'_>,
    plugin: PathBuf,
    ops: Option<Vec<String>>,
    choices: Choices<'_>,
) -> PyResult<Vec<Report>> {
    let options = choices.options().raise()?;
    // SAFETY: calling this is how a Python program says that it trusts the plugin.
    let checker = py.detach(|| unsafe { options.open(plugin) }).raise()?;
    let check = |op: String| {
        let report = py.detach(|| checker.check(&op)).raise()?;
        py.check_signals()?;
        let (text, fault) =
            (report.to_string(), report.fault.map(|it| (it.kind, it.detail, it.case, it.command)));
        Ok((report.op, report.calls, report.notes, text, fault))
    };
    ops.unwrap_or_else(|| checker.ops()).into_iter().map(check).collect()
}
