//! The header of a safetensors file, which is a length and then JSON. The tensors' bytes follow it.
//!
//! The `safetensors` crate needs a whole file in the address space, and refuses all of it for one
//! dtype that it does not know.

use crate::file::ReadFrom;
use opdock_core::internal::did_you_mean;
use opdock_core::{DType, Error, Result, ensure, error, fail};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::ops::Range;

/// The format's own limit.
pub(crate) const MAX_HEADER_BYTES: u64 = 100_000_000;
pub(crate) const METADATA: &str = "__metadata__";

/// The dtypes that safetensors and DLPack share, by the name in each.
const DTYPES: [(&str, &str); 22] = [
    ("BOOL", "bool"),
    ("I8", "int8"),
    ("I16", "int16"),
    ("I32", "int32"),
    ("I64", "int64"),
    ("U8", "uint8"),
    ("U16", "uint16"),
    ("U32", "uint32"),
    ("U64", "uint64"),
    ("F4", "float4_e2m1fn"),
    ("F6_E2M3", "float6_e2m3fn"),
    ("F6_E3M2", "float6_e3m2fn"),
    ("F8_E4M3", "float8_e4m3fn"),
    ("F8_E4M3FNUZ", "float8_e4m3fnuz"),
    ("F8_E5M2", "float8_e5m2"),
    ("F8_E5M2FNUZ", "float8_e5m2fnuz"),
    ("F8_E8M0", "float8_e8m0fnu"),
    ("F16", "float16"),
    ("BF16", "bfloat16"),
    ("F32", "float32"),
    ("F64", "float64"),
    ("C64", "complex64"),
];

/// PyTorch's `float4_e2m1fn_x2`. It is stored as `F4`, with its last axis twice as long.
const F4_PAIR: DType = DType::new(17, 4, 2);
const F4: DType = DType::new(17, 4, 1);

/// A tensor, as the header describes it.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct StoredTensor {
    dtype: String,
    shape: Vec<usize>,
    pub(crate) data_offsets: (u64, u64),
}

impl StoredTensor {
    /// Describes a tensor whose bytes come first.
    pub(crate) fn new(mut dtype: DType, shape: &[usize]) -> Result<Self> {
        let mut shape = shape.to_vec();
        if let (F4_PAIR, Some(last)) = (dtype, shape.last_mut()) {
            (dtype, *last) = (F4, last.saturating_mul(2));
        }
        let Some((name, _)) = DTYPES.iter().find(|(_, ours)| *ours == dtype.to_string()) else {
            fail!(TypeError, "a safetensors file cannot hold {dtype}");
        };
        let Some(size) = whole_bytes(dtype, &shape) else {
            fail!(
                ValueError,
                "safetensors needs whole bytes, and {dtype} of shape {shape:?} is not"
            );
        };
        Ok(Self { dtype: (*name).to_owned(), shape, data_offsets: (0, size) })
    }

    pub(crate) fn size(&self) -> u64 {
        self.data_offsets.1 - self.data_offsets.0
    }
}

fn whole_bytes(dtype: DType, shape: &[usize]) -> Option<u64> {
    let count = shape.iter().try_fold(1_u64, |count, size| count.checked_mul(*size as u64))?;
    let bits = count.checked_mul(dtype.bits().into())?;
    bits.is_multiple_of(8).then_some(bits / 8)
}

/// Where a tensor lies in its file. It has exactly the bytes of its dtype and shape.
pub(crate) struct Location {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    pub(crate) bytes: Range<u64>,
}

/// A header whose tensors fill the rest of its file, with no gap or overlap.
pub(crate) struct Header {
    pub(crate) data_start: u64,
    pub(crate) file_size: u64,
    pub(crate) metadata: Option<Value>,
    pub(crate) entries: BTreeMap<String, StoredTensor>,
}

impl Header {
    pub(crate) fn read(file: &File, size: u64) -> Result<Self> {
        Self::parse(ReadFrom(file, 0), size)
            .map_err(|why| error!(ValueError, "it is not a whole safetensors file: {why}"))
    }

    fn parse(mut file: impl Read, size: u64) -> Result<Self, Box<dyn std::error::Error>> {
        let mut start = [0; 8];
        file.read_exact(&mut start).map_err(|_| format!("it has only {size} bytes"))?;
        let length = u64::from_le_bytes(start);
        if &start == b"version " {
            return Err("it is a Git LFS pointer, so run `git lfs pull`".into());
        } else if length > MAX_HEADER_BYTES.min(size.saturating_sub(8)) {
            let limit = MAX_HEADER_BYTES;
            return Err(
                format!("its header claims {length} of {size} bytes (limit {limit})").into()
            );
        }
        let mut header: Map<String, Value> =
            serde_json::from_reader(BufReader::new(file.take(length)))?;
        let metadata = header.remove(METADATA);
        let entries =
            header.into_iter().map(|(name, entry)| Ok((name, StoredTensor::deserialize(entry)?)));
        let entries: BTreeMap<_, _> = entries.collect::<serde_json::Result<_>>()?;

        let mut spans: Vec<_> = entries.iter().map(|(name, it)| (it.data_offsets, name)).collect();
        spans.sort_unstable();
        let mut reached = 0;
        for ((start, end), name) in spans {
            if start != reached || end < start {
                return Err(format!("`{name}` does not start where another tensor ends").into());
            }
            reached = end;
        }
        let data_start = 8 + length;
        match size - data_start {
            data if data == reached => Ok(Self { data_start, file_size: size, metadata, entries }),
            data => Err(format!("its tensors are {reached} bytes, but it has {data}").into()),
        }
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        self.entries.keys().map(String::as_str).collect()
    }

    pub(crate) fn locate(&self, name: &str, wants: &[DType]) -> Result<Location> {
        let entry = self.entries.get(name).ok_or_else(|| no_such_tensor(name, &self.names()))?;
        let Some((_, ours)) = DTYPES.iter().find(|(theirs, _)| *theirs == entry.dtype) else {
            fail!(TypeError, "the dtype {} is not supported", entry.dtype);
        };
        let (mut dtype, mut shape): (DType, _) = (ours.parse()?, entry.shape.clone());
        ensure!(
            whole_bytes(dtype, &shape) == Some(entry.size()),
            ValueError,
            "it is damaged: `{name}` has {} bytes, which is not {dtype} of shape {shape:?}",
            entry.size()
        );
        let wants_pairs = dtype == F4 && wants.contains(&F4_PAIR) && !wants.contains(&F4);
        if let Some(last) = shape.last_mut().filter(|last| wants_pairs && last.is_multiple_of(2)) {
            (dtype, *last) = (F4_PAIR, *last / 2);
        }
        let start = self.data_start + entry.data_offsets.0;
        Ok(Location { dtype, shape, bytes: start..start + entry.size() })
    }
}

/// The error for a name that is not among `names`.
pub fn no_such_tensor(name: &str, names: &[&str]) -> Error {
    let hint = did_you_mean(name, names);
    error!(KeyError, "it has no tensor `{name}`{hint}")
}
