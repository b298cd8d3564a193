//! What a file says of its use of PyTorch. None of it is run.

use super::choice::is_pytorchs;
use crate::loader::demangle::demangle;
use crate::loader::{Need, PyTorchNeeds};
use crate::os::LibraryFile;
use opdock_core::{Error, Result, error};
use opdock_extensions::{has_operator, stand_in_functions};
use std::collections::BTreeSet;

fn imports(file: &LibraryFile) -> impl Iterator<Item = &[u8]> {
    file.symbols().filter(|it| !it.is_defined()).map(|it| it.name)
}

/// Whether it registers operators through the stable ABI.
pub(in crate::loader) fn is_extension(file: &LibraryFile) -> bool {
    imports(file).any(|name| name.starts_with(b"aoti_torch_library_init_"))
        && cxx_import(file).is_none()
}

fn cxx_import(file: &LibraryFile) -> Option<&[u8]> {
    const STARTS: [&[u8]; 6] =
        [b"_ZN5torch", b"_ZNK5torch", b"_ZN3c10", b"_ZNK3c10", b"_ZN2at", b"_ZNK2at"];
    imports(file).find(|name| STARTS.iter().any(|start| name.starts_with(start)))
}

/// Refuses an extension on PyTorch's C++ ABI, unless it also uses TVM FFI or is a part of PyTorch.
pub(in crate::loader) fn refusal(file: &LibraryFile) -> Option<Error> {
    let example = demangle(cxx_import(file)?);
    let has = |starts: &[&[u8]]| {
        file.symbols().any(|it| starts.iter().any(|start| it.name.starts_with(start)))
    };
    let is_extension = has(&[b"_ZN5torch7Library", b"aoti_torch_library_init_", b"PyInit_"]);
    let is_own = file.path().file_name().is_some_and(|it| is_pytorchs(&it.to_string_lossy()));
    (is_extension && !is_own && !has(&[b"__tvm_ffi_", b"TVMFFI"])).then(|| {
        error!(OSError, "it is an extension on PyTorch's C++ ABI, which only the PyTorch that it was built for can run")
            .with_note(format!("it imports {example}, for one"))
            .with_note(
                "port it to the stable ABI: take `torch::stable::Tensor` from <torch/csrc/stable/tensor.h>, register with \
                 STABLE_TORCH_LIBRARY and TORCH_BOX, and compile with -DTORCH_TARGET_VERSION=0x020a000000000000",
            )
    })
}

/// The names of the ATen operators in its text, which it may call.
fn named_operators(file: &LibraryFile) -> Result<BTreeSet<String>> {
    const LONGEST: usize = 128;
    let (mut names, mut window) = (BTreeSet::new(), Vec::new());
    file.source.for_each_chunk(|chunk| {
        window.drain(..window.len().saturating_sub(LONGEST));
        window.extend_from_slice(chunk);
        let texts = memchr::memmem::find_iter(&window, b"aten::").filter_map(|at| {
            std::ffi::CStr::from_bytes_until_nul(&window[at..]).ok()?.to_str().ok()
        });
        let is_name = |it: &&str| {
            it.len() > 6 && it[6..].bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
        };
        names.extend(texts.filter(is_name).map(str::to_owned));
    })?;
    Ok(names)
}

pub(in crate::loader) fn needs(file: &LibraryFile) -> Result<Option<PyTorchNeeds>> {
    if !is_extension(file) {
        return Ok(None);
    }
    let is_pytorchs =
        |name: &&str| ["aoti_", "torch_", "cublas"].iter().any(|it| name.starts_with(it));
    let functions: BTreeSet<_> =
        imports(file).filter_map(|it| str::from_utf8(it).ok()).filter(is_pytorchs).collect();
    let function = |name: &str| Need {
        name: name.to_owned(),
        is_available: stand_in_functions().any(|it| it.0 == name),
    };
    let operator = |name: String| Need { is_available: has_operator(&name), name };
    Ok(Some(PyTorchNeeds {
        functions: functions.into_iter().map(function).collect(),
        operators: named_operators(file)?.into_iter().map(operator).collect(),
    }))
}
