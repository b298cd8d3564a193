//! Finds the weights in a model's folder.

use opdock_core::internal::listing;
use opdock_core::{Result, fail};
use std::path::{Path, PathBuf};

const ENDINGS: [&str; 2] = [".safetensors.index.json", ".safetensors"];

/// The file to open. Links are not resolved, since a cache keeps an index's shards beside its link.
pub(crate) fn model_file(folder: &Path) -> Result<PathBuf> {
    let names = folder.read_dir()?.map(|entry| Ok(entry?.file_name()));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.sort_unstable();
    for usual in ["model.safetensors", "model.safetensors.index.json"] {
        if names.iter().any(|name| name == usual) {
            return Ok(folder.join(usual));
        }
    }
    for ending in ENDINGS {
        let found = names.iter().filter(|name| name.to_string_lossy().ends_with(ending));
        match &found.collect::<Vec<_>>()[..] {
            [] => {}
            [only] => return Ok(folder.join(only)),
            several => {
                let several = listing(several.iter().map(|name| name.to_string_lossy()));
                fail!(ValueError, "it has {several}, and no one index of them: open one of them");
            }
        }
    }
    fail!(FileNotFoundError, "it has no file that ends in {}", ENDINGS.join(" or "))
}
