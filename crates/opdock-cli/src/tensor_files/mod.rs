//! The files that people keep tensors in: `.npy`, `.npz`, and safetensors, whole or sharded.
//!
//! Nothing here knows of the command line. A reader takes the dtypes that its caller `wants`, which
//! may be none, and uses them only where a file's own description fits more than one.

pub mod npy;
mod npy_header;
mod npz;

use npz::Npz;
use opdock::safetensors::Reader;
use opdock::{Context, DType, Result, Tensor, ensure, error};
use std::io::Read;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Npy,
    Npz,
    Safetensors,
    /// The JSON file that says which shard has each tensor.
    Index,
}

impl Format {
    /// The format that a path's extension stands for.
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "npy" => Some(Self::Npy),
            "npz" => Some(Self::Npz),
            "safetensors" => Some(Self::Safetensors),
            "json" => Some(Self::Index),
            _ => None,
        }
    }
}

/// The start of each error.
pub fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// A file of named tensors. Opening it reads none of their data.
pub enum Archive {
    Npz(Npz, PathBuf),
    Safetensors(Reader),
}

impl Archive {
    /// `None` if the path's extension is not that of such a file.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        Ok(Some(match Format::of(path) {
            Some(Format::Npz) => {
                Self::Npz(Npz::open(path).context(|| cannot_read(path))?, path.to_owned())
            }
            Some(Format::Safetensors | Format::Index) => Self::Safetensors(Reader::open(path)?),
            Some(Format::Npy) | None => return Ok(None),
        }))
    }

    /// The tensors' names, sorted.
    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Npz(file, _) => file.names(),
            Self::Safetensors(reader) => reader.names(),
        }
    }

    /// The safetensors files that hold its tensors.
    pub fn shards(&self) -> Vec<&Path> {
        match self {
            Self::Npz(..) => Vec::new(),
            Self::Safetensors(reader) => reader.shards(),
        }
    }

    /// Copies one tensor into memory, as a function may write to it or save over its file.
    pub fn read(&mut self, name: &str, wants: &[DType]) -> Result<Tensor> {
        match self {
            Self::Npz(file, path) => file.read(name, wants).context(|| cannot_read(path)),
            Self::Safetensors(reader) => reader.read_preferring(name, wants),
        }
    }
}

/// Reads row-major elements from `input`, which has `available` bytes if that is known.
fn read_elements(
    input: impl Read,
    available: Option<u64>,
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor> {
    let check = |got: u64| {
        let wanted = byte_len(dtype, shape)
            .ok_or_else(|| error!(ValueError, "its shape {shape:?} is too large to address"))?;
        ensure!(
            got >= wanted,
            ValueError,
            "it is truncated: {dtype} of shape {shape:?} is {wanted} bytes, but it has {got}"
        );
        Ok(())
    };
    check(available.unwrap_or(u64::MAX))?;
    // Its pages are not touched until they are read into, so a false shape costs no memory.
    let mut tensor = Tensor::zeros_of(dtype, shape)?;
    let bytes = tensor.as_mut_bytes()?;
    check(std::io::copy(&mut input.take(bytes.len() as u64), &mut &mut *bytes)?)?;
    if dtype == DType::BOOL {
        // NumPy takes any other byte for true, and a kernel may assume that there is none.
        bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
    }
    Ok(tensor)
}

fn byte_len(dtype: DType, shape: &[usize]) -> Option<u64> {
    let count = shape.iter().try_fold(1_usize, |count, size| count.checked_mul(*size))?;
    dtype.bytes_for(count).map(|bytes| bytes as u64)
}
