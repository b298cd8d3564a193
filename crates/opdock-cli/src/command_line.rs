//! How the command was started, so that it can start itself again.

use std::ffi::{OsStr, OsString};
use std::process::Command;
use std::sync::OnceLock;

static CURRENT: OnceLock<CommandLine> = OnceLock::new();

/// How the command was started.
#[derive(Default)]
pub struct CommandLine {
    /// The words that start it, such as `python -m opdock`. Empty if it is this program.
    pub interpreter: Vec<OsString>,
    /// What the user typed after its name.
    pub arguments: Vec<OsString>,
}

impl CommandLine {
    pub(crate) fn remember(self) {
        CURRENT.get_or_init(|| self);
    }

    pub(crate) fn current() -> &'static Self {
        CURRENT.get_or_init(Self::default)
    }

    /// The Python that runs an author's files: the command's own, if it has one.
    pub(crate) fn python(&self) -> &OsStr {
        self.interpreter.first().map_or("python3".as_ref(), OsString::as_os_str)
    }

    /// The same command, without its arguments.
    pub(crate) fn command(&self) -> std::io::Result<Command> {
        let Some((program, words)) = self.interpreter.split_first() else {
            return std::env::current_exe().map(Command::new);
        };
        let mut command = Command::new(program);
        command.args(words);
        Ok(command)
    }
}
