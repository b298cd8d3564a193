//! One safetensors file of a reader.

use crate::file::{ReadFrom, open_regular};
use crate::header::{Header, Location};
use crate::mapping::Mappings;
use opdock_core::internal::FileStamp;
use opdock_core::{Context, DType, Result, Tensor, ensure};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub(crate) struct Shard {
    /// As it was named.
    pub(crate) path: PathBuf,
    source: Source,
    /// The file's stamp when the reader was opened, or the error if it had none.
    stamp: Result<FileStamp>,
    header: OnceLock<Header>,
    mappings: Mappings,
}

enum Source {
    Held(File),
    /// An index may list more shards than a process can hold open. The path is absolute.
    Reopened(PathBuf),
}

impl Shard {
    /// A file that stands alone, and its tensors' names.
    pub(crate) fn open(path: &Path) -> Result<(Self, Vec<String>)> {
        let file = open_regular(path)?;
        let stamp = FileStamp::from(&file.metadata()?);
        let header = Header::read(&file, stamp.size)?;
        let names = header.entries.keys().cloned().collect();
        let shard = Self::new(path, Source::Held(file), Ok(stamp));
        Ok((Self { header: header.into(), ..shard }, names))
    }

    /// A file that an index lists. If it is missing, only reading one of its tensors fails.
    pub(crate) fn listed(path: &Path) -> Result<Self> {
        let stamp = path.metadata().map(|it| FileStamp::from(&it)).map_err(Into::into);
        Ok(Self::new(path, Source::Reopened(std::path::absolute(path)?), stamp))
    }

    fn new(path: &Path, source: Source, stamp: Result<FileStamp>) -> Self {
        let (header, mappings) = Default::default();
        Self { path: path.to_owned(), source, stamp, header, mappings }
    }

    pub(crate) fn read(&self, name: &str, wants: &[DType]) -> Result<Tensor> {
        self.with_file(|file, header| copy(file, &header.locate(name, wants)?))
    }

    /// The tensor where it lies, or a copy if a kernel could not use it there.
    pub(crate) fn map(&self, name: &str) -> Result<Tensor> {
        self.with_file(|file, header| {
            let place = header.locate(name, &[])?;
            let Location { dtype, bytes, .. } = &place;
            if bytes.is_empty() || !bytes.start.is_multiple_of(dtype.size() as u64) {
                return copy(file, &place);
            }
            let tensor = self.mappings.tensor(file, header.file_size, &place);
            let tensor = tensor.context(|| format!("cannot map `{name}`"))?;
            let has_odd_bools = *dtype == DType::BOOL && tensor.as_slice::<bool>().is_err();
            if has_odd_bools { copy(file, &place) } else { Ok(tensor) }
        })
    }

    /// Fails unless the file is the one that the reader was opened on, before and after `take`.
    fn with_file(&self, take: impl FnOnce(&File, &Header) -> Result<Tensor>) -> Result<Tensor> {
        let stamp = self.stamp.clone()?;
        let file = match &self.source {
            Source::Held(file) => file,
            Source::Reopened(path) => &open_regular(path)?,
        };
        let check_unchanged = || {
            let is_same = FileStamp::from(&file.metadata()?) == stamp;
            ensure!(is_same, OSError, "it has changed since it was opened: open it again");
            Ok(())
        };
        check_unchanged()?;
        let header = match self.header.get() {
            Some(header) => header,
            None => {
                let header = Header::read(file, stamp.size)?;
                self.header.get_or_init(|| header)
            }
        };
        let tensor = take(file, header);
        check_unchanged().and(tensor)
    }
}

fn copy(file: &File, place: &Location) -> Result<Tensor> {
    let mut tensor = Tensor::zeros_of(place.dtype, &place.shape)?;
    let bytes = tensor.as_mut_bytes()?;
    ReadFrom(file, place.bytes.start).read_exact(bytes)?;
    if place.dtype == DType::BOOL {
        // NumPy takes any other byte for true, and a kernel may assume that there is none.
        bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
    }
    Ok(tensor)
}
