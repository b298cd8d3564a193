//! The JSON file that says which shard has each tensor.

use crate::file::open_regular;
use crate::header::MAX_HEADER_BYTES;
use opdock_core::{Context, Result, ensure, error};
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

#[derive(serde::Deserialize)]
struct Index {
    weight_map: BTreeMap<String, PathBuf>,
}

/// Each tensor's shard.
pub(crate) fn read(path: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let mut file = open_regular(path)?;
    ensure!(
        file.metadata()?.len() <= MAX_HEADER_BYTES,
        ValueError,
        "it is over the limit of {MAX_HEADER_BYTES} bytes for an index"
    );
    let mut text = String::new();
    file.read_to_string(&mut text).context(|| "an index is JSON in UTF-8")?;
    let Index { mut weight_map } = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| error!(ValueError, "it is not the index of safetensors files: {error}"))?;
    // Links are not resolved: in Hugging Face's cache, the shards are beside the link to the index.
    let folder = path.with_file_name("");
    for (name, shard) in &mut weight_map {
        ensure!(
            shard.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
            ValueError,
            "it puts `{name}` in {}, but a shard's path must stay in the index's folder",
            shard.display()
        );
        *shard = folder.join(&shard);
    }
    Ok(weight_map)
}
