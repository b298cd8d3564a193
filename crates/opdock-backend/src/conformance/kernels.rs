//! One kernel in each text format: `add(values, amount, count)`.

use crate::Code;

/// The name that the broken kernels use, which a compiler's log repeats.
pub(super) const UNDEFINED: &str = "never_defined";

fn source(format: &str) -> Option<&'static str> {
    match format {
        "cl" => Some(include_str!("add.cl")),
        "cuda" => Some(include_str!("add.cu")),
        "ptx" => Some(include_str!("add.ptx")),
        _ => None,
    }
}

pub(super) fn add(format: &str) -> Option<Code> {
    source(format).map(|source| Code::owned(format, source))
}

/// The kernel, with the last use of `amount` misspelt.
pub(super) fn broken(format: &str) -> Option<Code> {
    let (before, after) = source(format)?.rsplit_once("amount")?;
    Some(Code::owned(format, [before, UNDEFINED, after].concat()))
}
