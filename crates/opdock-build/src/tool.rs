//! Finds and runs the programs that a build needs.

use crate::error::Cannot;
use crate::progress::{Observer, Progress};
use crate::{Result, os};
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

/// An environment variable, unless it is empty.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// An environment variable, split as a shell would.
pub(crate) fn words(name: &str) -> Result<Vec<OsString>> {
    match variable(name).unwrap_or_default().to_str().and_then(shlex::split) {
        Some(words) => Ok(words.into_iter().map(Into::into).collect()),
        None => fail!("{name} has an open quote, or is not UTF-8"),
    }
}

/// Where a shell would find `program`.
pub(crate) fn locate(program: &OsStr) -> Option<PathBuf> {
    let found = if program.to_string_lossy().contains(std::path::is_separator) {
        os::program(program.into())
    } else {
        std::env::split_paths(&variable("PATH")?)
            .find_map(|folder| os::program(folder.join(program)))
    };
    std::path::absolute(found?).ok()
}

/// A program, with the arguments that always follow it, as in `CC="ccache gcc"`.
#[derive(Debug)]
pub(crate) struct Tool {
    program: PathBuf,
    arguments: Vec<OsString>,
}

impl Tool {
    /// The program that the variable `name` gives, or else `default`.
    pub(crate) fn new(name: &str, default: impl Into<OsString>) -> Result<Self> {
        let mut arguments = match variable(name).filter(|whole| locate(whole).is_some()) {
            Some(whole) => vec![whole],
            None => words(name)?,
        };
        let wanted = if arguments.is_empty() { default.into() } else { arguments.remove(0) };
        let Some(program) = locate(&wanted) else {
            fail!("cannot find the program `{}`: install it, or set {name}", wanted.display());
        };
        Ok(Self { program, arguments })
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments);
        command
    }

    /// Its file, and that of any program which it is told to run.
    pub(crate) fn files(&self) -> impl Iterator<Item = PathBuf> {
        let others = self.arguments.iter().filter_map(|argument| locate(argument));
        others.chain([self.program.clone()])
    }
}

/// Runs a command, and gives its output whatever its exit status.
pub(crate) fn output(command: &mut Command) -> Result<Output> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = os::spawn(command).and_then(|child| child.wait_with_output());
    output.cannot("run", command.get_program().as_ref())
}

/// Runs a command, and returns its stdout and its stderr. `task` completes "cannot ...".
pub(crate) fn capture(command: &mut Command, task: &str) -> Result<(Vec<u8>, Vec<u8>)> {
    let output = output(command)?;
    if !output.status.success() {
        let (program, said) =
            (command.get_program().display(), String::from_utf8_lossy(&output.stderr));
        fail!("cannot {task}: {program} ended with {}\n{}", output.status, said.trim_end());
    }
    Ok((output.stdout, output.stderr))
}

/// Runs a command, passes on its warnings, and returns its stdout.
pub(crate) fn run(command: &mut Command, task: &str, observer: Observer<'_>) -> Result<Vec<u8>> {
    observer(Progress::Step(task));
    let (output, warnings) = capture(command, task)?;
    if !warnings.is_empty() {
        observer(Progress::Warnings(&String::from_utf8_lossy(&warnings)));
    }
    Ok(output)
}
