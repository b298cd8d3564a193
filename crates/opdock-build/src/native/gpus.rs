//! Makes `nvcc` build for the GPUs that are here, and not for the oldest that it knows.

use super::unit::starts_with_any;
use crate::tool;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::process::Command;

const CHOICES: [&str; 6] =
    ["-arch", "--gpu-architecture", "-code", "--gpu-code", "-gencode", "--generate-code"];

/// The flags to add. There are none if the user has chosen, or there is no GPU.
pub(super) fn flags(given: &[OsString]) -> Vec<OsString> {
    let variables = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"]
        .map(|name| tool::words(name).unwrap_or_default());
    if given.iter().chain(variables.iter().flatten()).any(|flag| starts_with_any(flag, &CHOICES)) {
        return Vec::new();
    }
    // `-arch=native` would leave out architecture-specific instructions, such as `wgmma`.
    let listed = tool::output(
        Command::new("nvidia-smi").args(["--query-gpu=compute_cap", "--format=csv,noheader"]),
    );
    let listed =
        listed.map(|it| String::from_utf8_lossy(&it.stdout).into_owned()).unwrap_or_default();
    let capabilities: BTreeSet<u32> =
        listed.lines().filter_map(|it| it.trim().replace('.', "").parse().ok()).collect();
    let flag = |number| {
        let name = format!("{number}{}", if number >= 90 { "a" } else { "" });
        format!("-gencode=arch=compute_{name},code=sm_{name}").into()
    };
    capabilities.into_iter().map(flag).collect()
}
