//! The tensors of a model, in one file or in many.

use crate::header::no_such_tensor;
use crate::shard::Shard;
use crate::{folder, index};
use opdock_core::{Context, DType, Result, Tensor};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

/// The tensors of a safetensors file, or of the shards that an index lists.
///
/// It gives them as they were when it was opened, or fails. Threads may share it.
pub struct Reader {
    path: PathBuf,
    shards: Vec<Shard>,
    /// For each tensor, a position in `shards`.
    shard_of: BTreeMap<String, usize>,
}

impl Reader {
    /// Opens a safetensors file, an index that ends in `.json`, or a model's folder. It reads no
    /// tensor, and no shard until one of its tensors is asked for.
    ///
    /// In a folder it takes `model.safetensors`, `model.safetensors.index.json`, the only other
    /// index or the only other safetensors file, in that order.
    ///
    /// Fails if the file is missing or damaged, or an index names a shard outside its folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = if path.is_dir() { folder::model_file(path) } else { Ok(path.to_owned()) };
        let file = file.context(|| cannot_read(path))?;
        let is_index = file.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
        let reader = if is_index { Self::sharded(&file) } else { Self::whole(&file) };
        reader.context(|| cannot_read(&file))
    }

    fn whole(path: &Path) -> Result<Self> {
        let (shard, names) = Shard::open(path)?;
        let shard_of = names.into_iter().map(|name| (name, 0)).collect();
        Ok(Self { path: path.to_owned(), shards: vec![shard], shard_of })
    }

    fn sharded(path: &Path) -> Result<Self> {
        let files = index::read(path)?;
        let distinct = Vec::from_iter(BTreeSet::from_iter(files.values()));
        let position = |file| distinct.partition_point(|other| *other < file);
        Ok(Self {
            path: path.to_owned(),
            shards: distinct.iter().map(|file| Shard::listed(file)).collect::<Result<_>>()?,
            shard_of: files.iter().map(|(name, file)| (name.clone(), position(file))).collect(),
        })
    }

    /// The tensors' names, sorted.
    pub fn names(&self) -> Vec<&str> {
        self.shard_of.keys().map(String::as_str).collect()
    }

    /// A read-only tensor over the file's own pages. It may outlive the reader.
    ///
    /// It is a copy only if the file does not align it to its elements, or it is a `bool` tensor
    /// with a byte above 1, which becomes true.
    ///
    /// **The file must not be changed in place while the tensor lives**, which no system lets
    /// opdock prevent everywhere. The tensor would change under its readers, which is undefined
    /// behaviour, and reading past a new end raises `SIGBUS`. Deleting the file, or renaming
    /// another over it, is safe. Where a file may be rewritten, use [`Reader::read`].
    ///
    /// Fails with a `KeyError` if there is no such tensor, with a `TypeError` if its dtype is
    /// unknown, and if its file is missing, is damaged or has changed since the reader was opened.
    pub fn get(&self, name: &str) -> Result<Tensor> {
        self.with_shard(name, |shard| shard.map(name)).map(Tensor::into_read_only)
    }

    /// A copy of a tensor, which is writable, aligned to 64 bytes, and independent of the file.
    /// Fails as [`Reader::get`] does.
    pub fn read(&self, name: &str) -> Result<Tensor> {
        self.read_preferring(name, &[])
    }

    /// Like [`Reader::read`], with one of `wants` where the file's description fits several dtypes.
    #[doc(hidden)]
    pub fn read_preferring(&self, name: &str, wants: &[DType]) -> Result<Tensor> {
        self.with_shard(name, |shard| shard.read(name, wants))
    }

    /// The files that hold the tensors.
    pub fn shards(&self) -> Vec<&Path> {
        self.shards.iter().map(|shard| &*shard.path).collect()
    }

    fn with_shard(&self, name: &str, take: impl Fn(&Shard) -> Result<Tensor>) -> Result<Tensor> {
        let tensor = match self.shard_of.get(name).map(|at| &self.shards[*at]) {
            None => Err(no_such_tensor(name, &self.names())),
            Some(shard) if shard.path == self.path => take(shard),
            Some(shard) => take(shard).context(|| format!("its shard {}", shard.path.display())),
        };
        tensor.context(|| cannot_read(&self.path))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reader({}, {} tensors)", self.path.display(), self.shard_of.len())
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
