//! Tensors to and from safetensors files: a length, a JSON header, and the tensors' bytes.
//!
//! The `safetensors` crate needs a whole file in the address space, and refuses all of it for one
//! dtype that it does not know. Here only the header and the tensor that is asked for are read.

use super::{element_count, no_such_tensor, open_regular, read_elements};
use opdock::{DType, Result, Tensor, TensorRef, ensure, error, fail};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

/// The format's own limit.
pub const MAX_HEADER_BYTES: u64 = 100_000_000;
const METADATA: &str = "__metadata__";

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
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
}

impl Entry {
    /// Describes a tensor whose bytes come first.
    fn new(mut dtype: DType, shape: &[usize]) -> Result<Self> {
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

    fn size(&self) -> u64 {
        self.data_offsets.1 - self.data_offsets.0
    }
}

fn whole_bytes(dtype: DType, shape: &[usize]) -> Option<u64> {
    let bits = (element_count(shape)? as u64).checked_mul(dtype.bits().into())?;
    bits.is_multiple_of(8).then_some(bits / 8)
}

/// Where a tensor lies in its file.
pub struct Location {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: Range<u64>,
}

/// A file whose header has been read and checked.
pub struct Safetensors {
    file: File,
    data_start: u64,
    metadata: Option<Value>,
    entries: BTreeMap<String, Entry>,
}

impl Safetensors {
    pub fn open(path: &Path) -> Result<Self> {
        let file = open_regular(path)?;
        let size = file.metadata()?.len();
        Self::parse(file, size)
            .map_err(|why| error!(ValueError, "it is not a whole safetensors file: {why}"))
    }

    fn parse(mut file: File, size: u64) -> Result<Self, Box<dyn std::error::Error>> {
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
            serde_json::from_reader(BufReader::new((&file).take(length)))?;
        let metadata = header.remove(METADATA);
        let entries =
            header.into_iter().map(|(name, entry)| Ok((name, Entry::deserialize(entry)?)));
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
            data if data == reached => Ok(Self { file, data_start, metadata, entries }),
            data => Err(format!("its tensors are {reached} bytes, but it has {data}").into()),
        }
    }

    pub fn names(&self) -> Vec<&str> {
        self.entries.keys().map(String::as_str).collect()
    }

    pub fn locate(&self, name: &str, wants: &[DType]) -> Result<Location> {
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

    pub fn read(&mut self, name: &str, wants: &[DType]) -> Result<Tensor> {
        let Location { dtype, shape, bytes } = self.locate(name, wants)?;
        self.file.seek(SeekFrom::Start(bytes.start))?;
        read_elements(&self.file, None, dtype, &shape)
    }

    fn copy(&self, entry: &Entry, output: &mut impl Write) -> Result<()> {
        (&self.file).seek(SeekFrom::Start(self.data_start + entry.data_offsets.0))?;
        let copied = std::io::copy(&mut (&self.file).take(entry.size()), output)?;
        ensure!(copied == entry.size(), OSError, "it was cut short while it was being read");
        Ok(())
    }
}

/// Fails if the format cannot hold such a tensor.
pub fn check_holds(name: &str, dtype: DType, shape: &[usize]) -> Result<()> {
    ensure!(name != METADATA, ValueError, "safetensors keeps the name {METADATA} for itself");
    Entry::new(dtype, shape).map(drop)
}

enum Source<'a> {
    Memory(&'a [u8]),
    Kept(&'a Safetensors),
}

/// Writes contiguous tensors that are on the CPU, with the metadata and the other tensors of `old`.
pub fn encode(
    output: &mut impl Write,
    tensors: &[(&str, &TensorRef)],
    old: Option<&Safetensors>,
) -> Result<()> {
    let mut parts = BTreeMap::new();
    if let Some(old) = old {
        let kept = old.entries.iter().map(|(name, it)| (&**name, (it.clone(), Source::Kept(old))));
        parts.extend(kept);
    }
    for (name, tensor) in tensors {
        let entry = Entry::new(tensor.dtype(), tensor.shape())?;
        parts.insert(*name, (entry, Source::Memory(tensor.as_bytes()?)));
    }
    // No gaps are allowed. This order aligns each tensor to its elements, whatever its dtype.
    let mut parts: Vec<_> = parts.into_iter().collect();
    parts.sort_by_key(|(_, (entry, _))| std::cmp::Reverse(entry.size().trailing_zeros().min(3)));

    let mut header = Map::new();
    header.extend(old.and_then(|old| Some((METADATA.to_owned(), old.metadata.clone()?))));
    let mut end = 0;
    for (name, (entry, _)) in &parts {
        let data_offsets = (end, end + entry.size());
        header.insert((*name).to_owned(), json!(Entry { data_offsets, ..entry.clone() }));
        end = data_offsets.1;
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
