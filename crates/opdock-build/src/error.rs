//! The error of a build.

use std::fmt;
use std::path::Path;

macro_rules! fail {
    ($($message:tt)+) => { return Err($crate::Error(format!($($message)+))) };
}

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a build failed, followed by all that the compiler said.
pub struct Error(pub(crate) String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The same as `Display`, so that `unwrap` shows a compiler's lines as lines.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Adds to an I/O error what was being done, and to which file.
pub(crate) trait Cannot<T>: Sized {
    fn cannot(self, verb: &str, path: &Path) -> Result<T>;

    /// For writing to the cache.
    fn cannot_store(self, path: &Path) -> Result<T> {
        let cure = "set OPDOCK_CACHE_DIR to a folder that you can write to";
        self.cannot("write", path).map_err(|error| Error(format!("{error}; {cure}")))
    }
}

impl<T> Cannot<T> for std::io::Result<T> {
    fn cannot(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|error| Error(format!("cannot {verb} {}: {error}", path.display())))
    }
}
