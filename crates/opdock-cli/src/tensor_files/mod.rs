//! The files that people keep tensors in: `.npy`, `.npz`, and safetensors, whole or sharded.
//!
//! Nothing here knows of the command line. A reader takes the dtypes that its caller `wants`, which
//! may be none, and uses them only where a file's own description fits more than one.

pub mod npy;
mod npy_header;
mod npz;
pub mod safetensors;
mod sharded;

use npz::Npz;
use opdock::internal::did_you_mean;
use opdock::{DType, Error, Result, Tensor, ensure, error};
use safetensors::Safetensors;
use sharded::Index;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// A kind of file.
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

/// A file of named tensors. Opening it reads none of their data.
pub enum Archive {
    Npz(Npz),
    Safetensors(Safetensors),
    Sharded(Index),
}

impl Archive {
    /// `None` if the path's extension is not that of such a file.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        Ok(Some(match Format::of(path) {
            Some(Format::Npz) => Self::Npz(Npz::open(path)?),
            Some(Format::Safetensors) => Self::Safetensors(Safetensors::open(path)?),
            Some(Format::Index) => Self::Sharded(Index::open(path)?),
            Some(Format::Npy) | None => return Ok(None),
        }))
    }

    /// The tensors' names, sorted.
    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Npz(file) => file.names(),
            Self::Safetensors(file) => file.names(),
            Self::Sharded(index) => index.names(),
        }
    }

    /// The other files that hold its tensors.
    pub fn shards(&self) -> Vec<PathBuf> {
        match self {
            Self::Sharded(index) => index.shards(),
            Self::Npz(_) | Self::Safetensors(_) => Vec::new(),
        }
    }

    /// Copies one tensor into memory.
    pub fn read(&mut self, name: &str, wants: &[DType]) -> Result<Tensor> {
        match self {
            Self::Npz(file) => file.read(name, wants),
            Self::Safetensors(file) => file.read(name, wants),
            Self::Sharded(index) => index.read(name, wants),
        }
    }
}

/// Opens a file that must allow seeking. Opening a pipe would wait for its writer.
fn open_regular(path: &Path) -> Result<File> {
    ensure!(path.metadata()?.is_file(), OSError, "it is not a regular file");
    Ok(File::open(path)?)
}

fn no_such_tensor(name: &str, names: &[&str]) -> Error {
    let hint = did_you_mean(name, names);
    error!(KeyError, "it has no tensor `{name}`{hint}")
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

fn element_count(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1_usize, |count, size| count.checked_mul(*size))
}

fn byte_len(dtype: DType, shape: &[usize]) -> Option<u64> {
    dtype.bytes_for(element_count(shape)?).map(|bytes| bytes as u64)
}
