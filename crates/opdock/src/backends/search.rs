//! Where backend files are, and what they are called.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};

pub(super) fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

pub(super) fn file_name(name: &str) -> String {
    format!("{DLL_PREFIX}opdock_{name}_backend{DLL_SUFFIX}")
}

/// The caller's folders, then those of `OPDOCK_BACKEND_PATH`, then the program's.
pub(super) fn folders(given: &[PathBuf]) -> Vec<PathBuf> {
    let variable = std::env::var_os("OPDOCK_BACKEND_PATH").unwrap_or_default();
    let program = std::env::current_exe().unwrap_or_default();
    let above = |levels| program.ancestors().nth(levels);
    let own = [above(1).map(Path::to_owned), above(2).map(|prefix| prefix.join("lib"))];
    let all = given.iter().cloned().chain(std::env::split_paths(&variable));
    let mut folders = Vec::new();
    // An empty entry, as in `:/opt/lib`, has no absolute form, so it is never the working folder.
    for folder in all.chain(own.into_iter().flatten()).flat_map(std::path::absolute) {
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders
}

pub(super) fn backends_in(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
        let file = entry.file_name().into_string().ok()?;
        let stem = file.strip_prefix(DLL_PREFIX)?.strip_suffix(DLL_SUFFIX)?;
        let name = stem.strip_prefix("opdock_")?.strip_suffix("_backend")?;
        let is_usable = is_name(name) && name != "auto" && entry.path().is_file();
        is_usable.then(|| (name.to_owned(), entry.path()))
    })
}
