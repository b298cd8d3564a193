//! Says what a file is, when it is not a library that this machine can load.

use opdock_core::{Array, Error, Object, Result, error, fail};
use std::fmt::Display;
use std::sync::LazyLock;

/// The extra context of each error from [`unfinished`].
pub(super) static UNFINISHED: LazyLock<Object> = LazyLock::new(|| Array::new(&[]).into());

/// The error about a file that may be whole a moment later.
pub(crate) fn unfinished(problem: impl Display) -> Error {
    let message = format!("{problem}; it may still be being written or downloaded");
    Error::from_parts(b"OSError", message.as_bytes(), b"", None, Some(UNFINISHED.clone()))
}

/// How a library starts, its system, and the name of its format.
const LIBRARIES: [(&[u8], &str, &str); 5] = [
    (b"\x7fELF", "Linux", "ELF"),
    (b"\xcf\xfa\xed\xfe", "macOS", "Mach-O"),
    (b"\xca\xfe\xba\xbe", "macOS", "a universal binary"),
    (b"\xca\xfe\xba\xbf", "macOS", "a universal binary"),
    (b"MZ", "Windows", "PE"),
];

const OTHER_FILES: [(&[u8], &str); 6] = [
    (b"version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to fetch the library"),
    (b"\0asm", "a WebAssembly module, not a shared library"),
    (b"!<arch>", "a static archive, not a shared library; link it into the program"),
    (b"PK\x03\x04", "a zip archive or a wheel, not a shared library; unpack it first"),
    (b"\x1f\x8b", "compressed with gzip, not a shared library; unpack it first"),
    (b"<", "an HTML or XML page, not a shared library; its download may have failed"),
];

/// Checks that a file starts as a library for `system` does, or as a part of one.
pub(super) fn check_start(start: &[u8], system: &str) -> Result<()> {
    if start.is_empty() {
        return Err(unfinished("the file is empty"));
    }
    // Some linkers write the header last, and some downloaders give the file its full size first.
    let header = &start[..start.len().min(64)];
    let Some(last) = header.iter().rposition(|byte| *byte != 0) else {
        return Err(unfinished("the file is incomplete: it starts with zeros"));
    };
    let mut ours = LIBRARIES.iter().filter(|(_, theirs, _)| *theirs == system);
    if ours.clone().any(|(magic, ..)| start.starts_with(magic) && last >= magic.len()) {
        return Ok(());
    }
    if ours.clone().any(|(magic, ..)| magic.starts_with(&header[..=last])) {
        return Err(unfinished(format!("the file is truncated: it has only {} bytes", last + 1)));
    }
    if let Some((_, theirs, format)) = LIBRARIES.iter().find(|kind| start.starts_with(kind.0)) {
        fail!(OSError, "it is built for {theirs} ({format}), and this is {system}");
    }
    if let Some((_, what)) = OTHER_FILES.iter().find(|(magic, _)| start.starts_with(magic)) {
        fail!(OSError, "it is {what}");
    }
    let format = ours.next().map_or(system, |(.., format)| format);
    fail!(OSError, "it is not a shared library: it has no {format} header")
}

/// The name of the processor that a format calls `code`.
pub(super) fn processor_name<T>(names: &[(T, &str)], code: T) -> String
where
    T: PartialEq + Display,
{
    let name = names.iter().find(|(known, _)| *known == code);
    name.map_or_else(|| format!("machine {code}"), |(_, name)| (*name).to_owned())
}

pub(super) fn other_architecture(theirs: &str, ours: &str) -> Error {
    error!(OSError, "it is built for another architecture: {theirs}, and this machine is {ours}")
}

pub(super) fn program() -> Error {
    error!(OSError, "it is a program, not a shared library")
}

pub(super) fn ends_in_zeros() -> Error {
    unfinished("the file is incomplete: it ends in zeros")
}
