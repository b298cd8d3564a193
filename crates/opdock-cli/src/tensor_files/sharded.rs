//! Reads safetensors files that are shards of one model, by their index.

use super::safetensors::{MAX_HEADER_BYTES, Safetensors};
use super::{no_such_tensor, open_regular};
use opdock::{Context, DType, Result, Tensor, ensure, error};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

#[derive(serde::Deserialize)]
pub struct Index {
    /// Each tensor's shard.
    weight_map: BTreeMap<String, PathBuf>,
    /// Where the index was named, which in a cache of links is not where it is stored.
    #[serde(skip)]
    folder: PathBuf,
}

impl Index {
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = open_regular(path)?;
        ensure!(
            file.metadata()?.len() <= MAX_HEADER_BYTES,
            ValueError,
            "it is over the limit of {MAX_HEADER_BYTES} bytes for an index"
        );
        let mut text = String::new();
        file.read_to_string(&mut text).context(|| "an index is JSON in UTF-8")?;
        let index = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            error!(ValueError, "it is not the index of safetensors files: {error}")
        })?;
        Ok(Self { folder: path.with_file_name(""), ..index })
    }

    pub fn names(&self) -> Vec<&str> {
        self.weight_map.keys().map(String::as_str).collect()
    }

    pub fn shards(&self) -> Vec<PathBuf> {
        let shards: BTreeSet<_> = self.weight_map.values().collect();
        shards.into_iter().map(|shard| self.folder.join(shard)).collect()
    }

    /// The file that has a tensor. The other shards need not exist.
    pub fn shard_of(&self, name: &str) -> Result<PathBuf> {
        let shard = self.weight_map.get(name).ok_or_else(|| no_such_tensor(name, &self.names()))?;
        Ok(self.folder.join(shard))
    }

    pub fn read(&self, name: &str, wants: &[DType]) -> Result<Tensor> {
        let shard = self.shard_of(name)?;
        let tensor = Safetensors::open(&shard).and_then(|mut file| file.read(name, wants));
        tensor.context(|| format!("its shard {}", shard.display()))
    }
}
