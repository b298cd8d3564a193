//! Writes to stdout and to stderr.

use crate::to_json;
use opdock::{Error, Result, Value};
use std::io::{self, BufWriter, ErrorKind, StdoutLock, Write};

/// Remembers whether its reader has stopped.
pub struct Stdout {
    stream: StdoutLock<'static>,
    is_unread: bool,
}

impl Stdout {
    fn noting<T>(&mut self, outcome: io::Result<T>) -> io::Result<T> {
        outcome.map_err(|error| {
            self.is_unread = error.kind() == ErrorKind::BrokenPipe;
            io::Error::new(error.kind(), format!("cannot write to stdout: {error}"))
        })
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let outcome = self.stream.write(bytes);
        self.noting(outcome)
    }

    fn flush(&mut self) -> io::Result<()> {
        let outcome = self.stream.flush();
        self.noting(outcome)
    }
}

/// Prints what `write` writes, as it comes. A reader that has stopped, as `head` does, is no error.
fn print_with(write: impl FnOnce(&mut BufWriter<Stdout>) -> Result<()>) -> Result<()> {
    let stdout = Stdout { stream: io::stdout().lock(), is_unread: false };
    let mut buffered = BufWriter::with_capacity(1 << 16, stdout);
    let outcome = write(&mut buffered).and_then(|()| Ok(buffered.flush()?));
    // After an error, what is still in the buffer is not printed.
    if buffered.into_parts().0.is_unread { Ok(()) } else { outcome }
}

/// Prints a line.
pub fn print(line: impl AsRef<[u8]>) -> Result<()> {
    print_with(|stdout| Ok(stdout.write_all(&[line.as_ref(), b"\n"].concat())?))
}

/// Prints each value as a line of JSON.
pub fn print_json(values: &[Value]) -> Result<()> {
    print_with(|stdout| {
        values.iter().try_for_each(|value| {
            to_json::write(stdout, value)?;
            Ok(writeln!(stdout)?)
        })
    })
}

/// Prints a line for people, on stderr.
pub fn note(line: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "{line}");
}

/// Prints an error with its kind and its causes, and with its backtrace if that was asked for.
pub fn report(error: &Error) {
    if std::env::var_os("OPDOCK_BACKTRACE").is_some_and(|value| value == "1") {
        return note(format_args!("error: {error:?}"));
    }
    note(format_args!("error: {}: {error}", error.kind()));
    for cause in std::iter::successors(error.cause(), |error| error.cause()) {
        note(format_args!("caused by {}: {cause}", cause.kind()));
    }
}
