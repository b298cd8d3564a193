//! The oldest `manylinux` tag that is true of some libraries.

use crate::dependencies::is_systems;
use crate::elf::Elf;
use opdock::{Result, error};

/// The minor version of a tag's glibc, and the newest `GLIBCXX_3.4.x`, `CXXABI_1.3.x` and `GCC_x.y`
/// that every system with that glibc has.
type Policy = (u32, u32, u32, [u32; 2]);

const X86_64: [Policy; 13] = [
    (5, 8, 1, [4, 2]),
    (12, 13, 3, [4, 3]),
    (17, 19, 7, [4, 8]),
    (24, 22, 10, [4, 8]),
    (26, 22, 10, [4, 8]),
    (27, 24, 11, [7, 0]),
    (28, 24, 11, [7, 0]),
    (31, 28, 12, [7, 0]),
    (34, 29, 13, [7, 0]),
    (35, 30, 13, [12, 0]),
    (36, 30, 13, [12, 0]),
    (38, 30, 13, [12, 0]),
    (39, 33, 15, [14, 0]),
];
const AARCH64: [Policy; 11] = [
    (17, 19, 7, [4, 7]),
    (24, 22, 10, [4, 7]),
    (26, 24, 11, [7, 0]),
    (27, 24, 11, [7, 0]),
    (28, 24, 11, [7, 0]),
    (31, 28, 12, [7, 0]),
    (34, 29, 13, [11, 0]),
    (35, 30, 13, [11, 0]),
    (36, 30, 13, [11, 0]),
    (38, 30, 13, [11, 0]),
    (39, 33, 15, [14, 0]),
];

/// The least minor version of glibc whose systems all have a version such as `GLIBCXX_3.4.29`.
fn least_for(version: &str, policies: &[Policy]) -> Option<u32> {
    let (family, number) = version.split_once('_')?;
    let numbers: Vec<u32> = number.split('.').map_while(|it| it.parse().ok()).collect();
    let first = |has: &dyn Fn(&Policy) -> bool| policies.iter().find(|it| has(it)).map(|it| it.0);
    match (family, &numbers[..]) {
        ("GLIBC", &[2, minor, ..]) => first(&|it| it.0 >= minor).or(Some(minor)),
        ("GLIBCXX", [3, 4, rest @ ..]) => first(&|it| [it.1][..] >= *rest),
        ("CXXABI", [1, 3, rest @ ..]) => first(&|it| [it.2][..] >= *rest),
        ("GCC", &[major, minor, ..]) => first(&|it| it.3 >= [major, minor]),
        ("LIBATOMIC", [1, ..=2]) => Some(24),
        _ => match version {
            "CXXABI_TM_1" => Some(17),
            "CXXABI_FLOAT128" => Some(24),
            "GLIBC_ABI_DT_RELR" => Some(36),
            _ => None,
        },
    }
}

pub(crate) fn tag(processor: &str, libraries: &[Elf<'_>]) -> Result<String> {
    let policies: &[Policy] = if processor == "x86_64" { &X86_64 } else { &AARCH64 };
    let mut least = policies[0].0;
    for library in libraries {
        for (name, version) in library.needed_versions()?.iter().filter(|it| is_systems(&it.0)) {
            least = least.max(least_for(version, policies).ok_or_else(|| {
                error!(OSError, "it needs {version} of {name}, which no manylinux tag promises: build it on an older system")
            })?);
        }
    }
    Ok(format!("manylinux_2_{least}_{processor}"))
}
