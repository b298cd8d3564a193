//! Tensors to and from NumPy's `.npy` files.

use crate::output;
use ndarray_npy::npy::header::{Header, Layout};
use opdock::{Context, DType, Result, Tensor, TensorRef, ensure, error, fail};
use py_literal::Value as Literal;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

/// NumPy's letter for each kind of number, with DLPack's code and the sizes that both have.
const KINDS: [(char, u8, &[usize]); 5] = [
    ('b', DType::BOOL.code(), &[1]),
    ('i', DType::I8.code(), &[1, 2, 4, 8]),
    ('u', DType::U8.code(), &[1, 2, 4, 8]),
    ('f', DType::F32.code(), &[2, 4, 8, 16]),
    ('c', DType::COMPLEX64.code(), &[8, 16]),
];

/// The dtype of a descriptor such as `<f4`, and whether it is big-endian.
fn parse_descriptor(descriptor: &str) -> Option<(DType, bool)> {
    let mut rest = descriptor.trim_start_matches(['<', '>', '=', '|']).chars();
    let (letter, size) = (rest.next()?, rest.as_str().parse().ok()?);
    let (_, code, _) = KINDS.iter().find(|kind| kind.0 == letter && kind.2.contains(&size))?;
    Some((DType::new(*code, 8 * size as u8, 1), descriptor.starts_with('>')))
}

fn descriptor(dtype: DType) -> Result<String> {
    let mut candidates = KINDS.iter().map(|(letter, ..)| format!("<{letter}{}", dtype.size()));
    candidates
        .find(|text| parse_descriptor(text) == Some((dtype, false)))
        .ok_or_else(|| error!(TypeError, "a .npy file cannot hold {dtype}"))
}

/// Reads an array of numbers, in either order and either byte order, as a row-major tensor.
pub fn read(path: impl AsRef<Path>) -> Result<Tensor> {
    let path = path.as_ref();
    let open = || decode(BufReader::new(std::fs::File::open(path)?));
    open().context(|| format!("cannot read {}", path.display()))
}

fn read_header(input: &mut impl BufRead) -> Result<Header> {
    match input.fill_buf()? {
        [] => fail!(ValueError, "it is empty"),
        [b'P', b'K', ..] => {
            fail!(ValueError, "it is a zip archive such as .npz: save one array with numpy.save")
        }
        [0x1f, 0x8b, ..] => fail!(ValueError, "it is compressed: gunzip it first"),
        [0x93, ..] => {}
        _ => fail!(ValueError, "it is not a .npy file, such as numpy.save writes"),
    }
    Header::from_reader(input)
        .map_err(|error| error!(ValueError, "its .npy header is damaged or truncated: {error}"))
}

fn decode(mut input: impl BufRead) -> Result<Tensor> {
    let Header { type_descriptor, layout, shape } = read_header(&mut input)?;
    let Some((dtype, is_big_endian)) =
        type_descriptor.as_string().and_then(|text| parse_descriptor(text))
    else {
        fail!(
            TypeError,
            "its dtype {type_descriptor} is not one that a tensor can have: bool, an integer, \
             a float, complex64 or complex128"
        );
    };
    // Its pages are not touched until they are read into, so a false shape costs no memory.
    let mut tensor = Tensor::zeros_of(dtype, &shape)?;
    let bytes = tensor.as_mut_bytes()?;
    let wanted = bytes.len() as u64;
    let got = std::io::copy(&mut input.by_ref().take(wanted), &mut &mut *bytes)?;
    ensure!(
        got == wanted,
        ValueError,
        "it is truncated: {dtype} of shape {shape:?} is {wanted} bytes, but it has {got}"
    );
    if is_big_endian {
        let parts = if dtype.code() == DType::COMPLEX64.code() { 2 } else { 1 };
        bytes.chunks_exact_mut(dtype.size() / parts).for_each(<[u8]>::reverse);
    }
    if !layout.is_fortran() || tensor.is_empty() {
        return Ok(tensor);
    }
    let strides =
        (0..shape.len()).map(|axis| shape[..axis].iter().product::<usize>().cast_signed());
    tensor.as_strided(&shape, &strides.collect::<Vec<_>>(), 0)?.to_contiguous()
}

/// Fails now if [`write`] is bound to, so that no work is lost.
pub fn check_writable(path: impl AsRef<Path>, dtype: DType) -> Result<()> {
    let path = path.as_ref();
    let is_named = |format| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(format));
    ensure!(
        !["npz", "safetensors"].into_iter().any(is_named),
        ValueError,
        "cannot save {}: the format for outputs is .npy",
        path.display()
    );
    descriptor(dtype).context(|| format!("cannot save {}", path.display()))?;
    output::check_savable(path)
}

/// Saves a tensor that is on the CPU, whole or not at all.
pub fn write(path: impl AsRef<Path>, tensor: &TensorRef) -> Result<()> {
    let path = path.as_ref();
    if !tensor.is_contiguous() {
        return write(path, &*tensor.to_contiguous()?);
    }
    let header = Header {
        type_descriptor: Literal::String(descriptor(tensor.dtype())?),
        layout: Layout::Standard,
        shape: tensor.shape().to_vec(),
    };
    let header = header.to_bytes().map_err(|error| error!(ValueError, "{error}"))?;
    output::save(path, &[&header, tensor.as_bytes()?])
}
