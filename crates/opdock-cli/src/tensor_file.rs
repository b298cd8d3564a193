//! Reads a tensor from a `.npy` or a safetensors file.

use crate::npy;
use opdock::internal::{did_you_mean, listing};
use opdock::{Context, DType, Result, Tensor, ensure, error, fail};
use safetensors::{Dtype, SafeTensors};
use std::fs::File;
use std::path::PathBuf;

const SAFETENSORS: &str = ".safetensors";

/// `source` is a path, and for safetensors may go on with `:key`. Without a key, such a file gives
/// its only tensor, or the one called `default_key`.
pub fn read(source: &str, default_key: Option<&str>) -> Result<Tensor> {
    let lower = source.to_ascii_lowercase();
    let end =
        lower.rfind(&format!("{SAFETENSORS}:")).or(lower.strip_suffix(SAFETENSORS).map(str::len));
    let Some((path, key)) = end.map(|end| source.split_at(end + SAFETENSORS.len())) else {
        return npy::read(path_of(source));
    };
    read_safetensors(path, key.strip_prefix(':'), default_key)
        .context(|| format!("cannot read {path}"))
}

/// A path from the middle of an argument, where a shell leaves `~/` as it is.
pub fn path_of(text: &str) -> PathBuf {
    let at_home = text.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    at_home.unwrap_or_else(|| text.into())
}

fn dtype_of(dtype: Dtype) -> Result<DType> {
    let name = dtype.to_string();
    let prefixes =
        [("BF", "bfloat"), ("F", "float"), ("I", "int"), ("U", "uint"), ("C", "complex")];
    let ours = match name.as_str() {
        "BOOL" => "bool".to_owned(),
        "F8_E4M3" => "float8_e4m3fn".to_owned(),
        "F8_E8M0" => "float8_e8m0fnu".to_owned(),
        _ => prefixes
            .iter()
            .find_map(|(theirs, ours)| {
                Some(format!("{ours}{}", name.strip_prefix(theirs)?.to_lowercase()))
            })
            .unwrap_or_default(),
    };
    let is_known = |ours: &DType| usize::from(ours.bits()) == dtype.bitsize();
    ours.parse()
        .ok()
        .filter(is_known)
        .ok_or_else(|| error!(TypeError, "the dtype {name} is not supported"))
}

fn read_safetensors(path: &str, key: Option<&str>, default_key: Option<&str>) -> Result<Tensor> {
    let file = File::open(path_of(path))?;
    ensure!(file.metadata()?.is_file(), OSError, "it is not a regular file");
    // SAFETY: the file is only read, and the user does not change a command's inputs under it.
    // A model's file is large, and mapping it reads only the one tensor.
    let bytes = unsafe { memmap2::Mmap::map(&file) }?;
    let file = SafeTensors::deserialize(&bytes)
        .map_err(|error| error!(ValueError, "it is not a whole safetensors file: {error}"))?;
    let mut names = file.names();
    names.sort_unstable();
    let choices = format!("choose one as {path}:KEY; it has {}", listing(&names));
    let key = match (key, &names[..], default_key) {
        (Some(key), ..) | (None, &[key], _) | (None, _, Some(key)) => key,
        _ => fail!(KeyError, "it has {} tensors\n  {choices}", names.len()),
    };
    let Ok(view) = file.tensor(key) else {
        fail!(KeyError, "it has no tensor `{key}`{}\n  {choices}", did_you_mean(key, &names));
    };
    let mut tensor = Tensor::zeros_of(dtype_of(view.dtype())?, view.shape())?;
    tensor.as_mut_bytes()?.copy_from_slice(view.data());
    Ok(tensor)
}
