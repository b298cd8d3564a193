//! Tensors to and from NumPy's `.npy` files.

use super::npy_header::{Header, MAGIC};
use super::read_elements;
use opdock::{DType, Result, Tensor, TensorRef, error, fail};
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

/// The dtypes that NumPy and DLPack share, by NumPy's names.
const DTYPES: [(&str, DType); 14] = [
    ("b1", DType::BOOL),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
    ("c8", DType::COMPLEX64),
    ("c16", DType::COMPLEX128),
];

fn dtype_of(descriptor: &str, wants: &[DType]) -> Result<DType> {
    let name = descriptor.strip_prefix(['<', '>', '=', '|']).unwrap_or(descriptor);
    if let Some((_, dtype)) = DTYPES.iter().find(|(known, _)| *known == name) {
        return Ok(*dtype);
    }
    let reason = match name {
        // Of the types of `ml_dtypes`, only bfloat16 has two bytes. Many have one.
        "V2" if wants.contains(&DType::BF16) => return Ok(DType::BF16),
        "V1" | "V2" | "f1" => {
            "does not say which numbers it holds, as NumPy has no bfloat16, float8 or float4: \
             save them as safetensors"
        }
        "f12" | "f16" | "c24" | "c32" => {
            "is NumPy's longdouble, whose format depends on the machine that wrote it: \
             convert it to float64 or complex128"
        }
        _ => {
            "is not one that a tensor can have: bool, an integer, a float, complex64 or complex128"
        }
    };
    fail!(TypeError, "its dtype '{descriptor}' {reason}")
}

/// Whether the file starts as a `.npy` file does.
pub fn is_npy(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == MAGIC
}

/// Reads an array of numbers, in either order and either byte order, as a row-major tensor.
pub fn read(path: &Path, wants: &[DType]) -> Result<Tensor> {
    let file = File::open(path)?;
    let size = Some(file.metadata()?).filter(|file| file.is_file()).map(|file| file.len());
    decode(file, size, wants)
}

/// Like [`read`], from `input`, which has `size` bytes if that is known.
pub(super) fn decode(input: impl Read, size: Option<u64>, wants: &[DType]) -> Result<Tensor> {
    let mut input = input.take(size.unwrap_or(u64::MAX));
    let Header { descriptor, is_fortran, shape } = Header::read(&mut input)?;
    let dtype = dtype_of(&descriptor, wants)?;
    let available = size.map(|_| input.limit());
    let mut tensor = read_elements(input, available, dtype, &shape)?;
    if descriptor.starts_with('>') {
        let parts = if dtype.code() == DType::COMPLEX64.code() { 2 } else { 1 };
        tensor.as_mut_bytes()?.chunks_exact_mut(dtype.size() / parts).for_each(<[u8]>::reverse);
    }
    if !is_fortran || tensor.is_empty() {
        return Ok(tensor);
    }
    let strides = shape.iter().scan(1, |next, size| Some(std::mem::replace(next, *next * size)));
    let strides: Vec<isize> = strides.map(usize::cast_signed).collect();
    tensor.as_strided(&shape, &strides, 0)?.to_contiguous()
}

fn header(dtype: DType, shape: &[usize]) -> Result<Vec<u8>> {
    let name = DTYPES.iter().find(|(_, known)| *known == dtype);
    let (name, _) = name.ok_or_else(|| error!(TypeError, "a .npy file cannot hold {dtype}"))?;
    Header { descriptor: format!("<{name}"), is_fortran: false, shape: shape.to_vec() }.to_bytes()
}

/// Fails if the format cannot hold such a tensor.
pub fn check_holds(dtype: DType, shape: &[usize]) -> Result<()> {
    header(dtype, shape).map(drop)
}

/// Writes a contiguous tensor that is on the CPU.
pub fn encode(output: &mut impl Write, tensor: &TensorRef) -> Result<()> {
    output.write_all(&header(tensor.dtype(), tensor.shape())?)?;
    Ok(output.write_all(tensor.as_bytes()?)?)
}
