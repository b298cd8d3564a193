//! Writes to stdout, to stderr, and to files.

use opdock::{Context, Error, Result, ensure};
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// Prints a line. A reader that has stopped, as `head` does, is no error.
pub fn print(line: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(line.as_ref()).and_then(|()| writeln!(stdout)) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context(|| "cannot write to stdout"),
    }
}

/// Prints a line for people, on stderr.
pub fn note(line: impl std::fmt::Display) {
    _ = writeln!(std::io::stderr(), "{line}");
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

enum Destination {
    /// A new file, and the path that it will take.
    Beside(NamedTempFile, PathBuf),
    /// A pipe or a device, which must not be replaced.
    Stream,
}

fn destination(path: &Path) -> Result<Destination> {
    let old = path.metadata().ok();
    let is_folder = old.as_ref().is_some_and(|old| old.is_dir());
    ensure!(!is_folder && !path.to_string_lossy().ends_with('/'), OSError, "it is a folder");
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Ok(Destination::Stream);
    }
    // A symbolic link stays one.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    ensure!(folder.is_dir(), FileNotFoundError, "there is no folder {}", folder.display());
    let mut builder = tempfile::Builder::new();
    // A temporary file would be for its owner alone.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let file = builder.prefix(".opdock-").tempfile_in(folder)?;
    if let Some(old) = old {
        ensure!(!old.permissions().readonly(), PermissionError, "it is read-only");
        file.as_file().set_permissions(old.permissions())?;
    }
    Ok(Destination::Beside(file, path))
}

/// Fails now if [`save`] is bound to, so that no work is lost.
pub fn check_savable(path: &Path) -> Result<()> {
    destination(path).map(drop).context(|| format!("cannot save {}", path.display()))
}

/// Saves the parts as one file, whole or not at all.
pub fn save(path: &Path, parts: &[&[u8]]) -> Result<()> {
    let fill = |mut file: &File| parts.iter().try_for_each(|part| file.write_all(part));
    let save = || -> Result<()> {
        match destination(path)? {
            Destination::Stream => fill(&File::create(path)?)?,
            Destination::Beside(file, path) => {
                fill(file.as_file())?;
                file.as_file().sync_all()?;
                file.persist(path).map_err(|refused| refused.error)?;
            }
        }
        Ok(())
    };
    save().context(|| format!("cannot save {}", path.display()))
}
