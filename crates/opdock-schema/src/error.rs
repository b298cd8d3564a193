//! Errors from parsing a schema, or from inferring shapes with one.

use std::fmt;

/// A result whose error is an [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// An error, which converts to opdock's own with `?`.
#[derive(Clone, Debug)]
pub struct Error {
    kind: &'static str,
    message: String,
}

impl Error {
    pub(crate) fn new(message: String) -> Self {
        Self { kind: "ValueError", message }
    }

    pub(crate) fn of_type(message: String) -> Self {
        Self { kind: "TypeError", message }
    }

    /// The Python exception class that it stands for.
    pub fn kind(&self) -> &'static str {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

macro_rules! fail {
    ($($message:tt)+) => { return Err($crate::Error::new(format!($($message)+))) };
}
pub(crate) use fail;

/// "; did you mean `a`?" with the nearest candidate, or nothing if none is near.
pub(crate) fn hint<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let (name, tolerance) = (name.to_lowercase(), (name.len() / 3).clamp(1, 4));
    let near = candidates.into_iter().filter(|other| other.len().abs_diff(name.len()) <= tolerance);
    // The edit distance takes quadratic time, and nobody types a name this long.
    let near = near.filter(|_| name.len() <= 200);
    match near.map(|other| (strsim::osa_distance(&name, &other.to_lowercase()), other)).min() {
        Some((distance, other)) if distance <= tolerance => format!("; did you mean `{other}`?"),
        _ => String::new(),
    }
}
