//! Writes a safetensors file, with what is to be kept of the one that it replaces.

use crate::file::open_regular;
use crate::header::{Header, MAX_HEADER_BYTES, METADATA, StoredTensor};
use opdock_core::{DType, Result, TensorRef, ensure};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

/// A file that is about to be replaced.
pub struct Original {
    file: File,
    header: Header,
}

impl Original {
    /// Reads and checks its header.
    pub fn open(path: &Path) -> Result<Self> {
        let file = open_regular(path)?;
        Ok(Self { header: Header::read(&file, file.metadata()?.len())?, file })
    }

    /// The tensors' names, sorted.
    pub fn names(&self) -> Vec<&str> {
        self.header.names()
    }

    /// A text in its metadata.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata.as_ref()?.get(key)?.as_str()
    }

    fn copy(&self, entry: &StoredTensor, output: &mut impl Write) -> Result<()> {
        (&self.file).seek(SeekFrom::Start(self.header.data_start + entry.data_offsets.0))?;
        let copied = std::io::copy(&mut (&self.file).take(entry.size()), output)?;
        ensure!(copied == entry.size(), OSError, "it was cut short while it was being read");
        Ok(())
    }
}

/// Fails if the format cannot hold such a tensor.
pub fn check_holds(name: &str, dtype: DType, shape: &[usize]) -> Result<()> {
    ensure!(name != METADATA, ValueError, "safetensors keeps the name {METADATA} for itself");
    StoredTensor::new(dtype, shape).map(drop)
}

enum Source<'a> {
    Memory(&'a [u8]),
    Kept(&'a Original),
}

/// Writes contiguous tensors that are on the CPU, with the metadata and the other tensors of `old`.
pub fn encode(
    output: &mut impl Write,
    tensors: &[(&str, &TensorRef)],
    old: Option<&Original>,
) -> Result<()> {
    write(output, tensors, old, old.and_then(|old| old.header.metadata.clone()))
}

/// Like [`encode`], for a new file with this metadata.
pub fn encode_with_metadata(
    output: &mut impl Write,
    tensors: &[(&str, &TensorRef)],
    metadata: &[(&str, &str)],
) -> Result<()> {
    write(output, tensors, None, Some(metadata.iter().copied().collect()))
}

fn write(
    output: &mut impl Write,
    tensors: &[(&str, &TensorRef)],
    old: Option<&Original>,
    metadata: Option<Value>,
) -> Result<()> {
    let mut parts = BTreeMap::new();
    if let Some(old) = old {
        let kept =
            old.header.entries.iter().map(|(name, it)| (&**name, (it.clone(), Source::Kept(old))));
        parts.extend(kept);
    }
    for (name, tensor) in tensors {
        let entry = StoredTensor::new(tensor.dtype(), tensor.shape())?;
        parts.insert(*name, (entry, Source::Memory(tensor.as_bytes()?)));
    }
    // No gaps are allowed. This order aligns each tensor to its elements, whatever its dtype.
    let mut parts: Vec<_> = parts.into_iter().collect();
    parts.sort_by_key(|(_, (entry, _))| std::cmp::Reverse(entry.size().trailing_zeros().min(3)));

    let mut header = Map::new();
    header.extend(metadata.map(|it| (METADATA.to_owned(), it)));
    let mut end = 0;
    for (name, (entry, _)) in &parts {
        let mut placed = entry.clone();
        placed.data_offsets = (end, end + entry.size());
        end += entry.size();
        header.insert((*name).to_owned(), json!(placed));
    }
    let mut header = Value::Object(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    let length = header.len() as u64;
    ensure!(length <= MAX_HEADER_BYTES, ValueError, "its header would be {length} bytes");
    output.write_all(&length.to_le_bytes())?;
    output.write_all(&header)?;
    parts.iter().try_for_each(|(_, (entry, source))| match source {
        Source::Memory(bytes) => Ok(output.write_all(bytes)?),
        Source::Kept(old) => old.copy(entry, output),
    })
}
