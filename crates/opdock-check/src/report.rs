//! What a check has found.

use std::fmt;
use std::path::PathBuf;

/// Something that an op does wrong.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fault {
    /// Such as `crash`, `out-of-bounds read` or `wrong result`. The manual lists them.
    pub kind: &'static str,
    /// What happened, in which kernel, and with what inputs.
    pub detail: String,
    /// The file with the smallest call that was found to show it.
    pub case: Option<PathBuf>,
    /// The shell command that makes that call again, unless it needs a reference that has no file.
    pub command: Option<String>,
}

impl Fault {
    pub(crate) fn new(kind: &'static str, detail: impl fmt::Display) -> Self {
        Self { kind, detail: detail.to_string(), case: None, command: None }
    }
}

/// The outcome of checking one op.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// `plugin.op`.
    pub op: String,
    /// How many times a kernel was called.
    pub calls: usize,
    /// The first fault, at which the check stops. An op that could not be exercised has one too.
    pub fault: Option<Fault>,
    /// What was left out of the check.
    pub notes: Vec<String>,
}

impl Report {
    /// Whether the op was exercised, and showed no fault.
    pub fn has_passed(&self) -> bool {
        self.fault.is_none()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.has_passed() { "ok  " } else { "FAIL" };
        let calls = if self.calls == 1 { "call" } else { "calls" };
        write!(f, "{verdict} {}: {} {calls}", self.op, self.calls)?;
        let mut line = |label: &str, text: &str| {
            write!(f, "\n       {label}: {}", text.replace('\n', "\n       "))
        };
        if let Some(fault) = &self.fault {
            line(fault.kind, &fault.detail)?;
            match (&fault.command, &fault.case) {
                (Some(command), _) => line("repeat", command)?,
                (None, Some(case)) => line("case", &case.to_string_lossy())?,
                (None, None) => {}
            }
        }
        self.notes.iter().try_for_each(|note| line("note", note))
    }
}
