//! Where an extension's PyTorch and CUDA come from.

use super::is_extension;
use crate::locks::{LoaderLock, lock};
use crate::os::{self, Dependency, LibraryFile, Place};
use opdock_core::{Context, Result};
use opdock_extensions::{Provider, stand_in_functions};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

const CORE: &str = "libtorch_cpu.so";
/// An empty library that depends on all of PyTorch's others.
const WHOLE: &str = "libtorch.so";
/// How many folders above an extension are searched for NVIDIA's packages.
const MAX_DEPTH: usize = 4;

/// The folder with the libraries of Python's PyTorch, and the folders of Python's packages.
static PYTHON: Mutex<(Option<PathBuf>, Vec<PathBuf>)> = Mutex::new((None, Vec::new()));

/// Sets the folder with the libraries of Python's PyTorch, which need not be loaded yet, and the
/// folders of packages in which extensions find NVIDIA's libraries.
#[doc(hidden)]
pub fn set_python(pytorch: Option<PathBuf>, packages: Vec<PathBuf>) {
    let _no_fork = LoaderLock::acquire();
    *lock(&PYTHON) = (pytorch, packages);
}

/// Whether the stand-in has taken the names of PyTorch's libraries.
pub fn is_standing_in() -> bool {
    Provider::chosen().is_some_and(|it| !it.is_real())
}

fn python() -> (Option<PathBuf>, Vec<PathBuf>) {
    let _no_fork = LoaderLock::acquire();
    lock(&PYTHON).clone()
}

pub(super) fn is_pytorchs(name: &str) -> bool {
    let part = name
        .strip_suffix(".so")
        .and_then(|it| it.strip_prefix("libtorch").or(it.strip_prefix("libc10")));
    part.is_some_and(|it| {
        ["", "_cpu", "_cuda", "_python", "_global_deps", "_nvshmem"].contains(&it)
    })
}

/// An extension runs from a copy if the real PyTorch is in use, which must be able to load the file
/// itself, or if the file is mapped already, since its initialisers would not register again.
pub(in crate::loader) fn must_copy(file: &LibraryFile) -> bool {
    let is_real = || {
        Provider::chosen()
            .map_or_else(|| os::is_loaded(CORE) || python().0.is_some(), Provider::is_real)
    };
    is_extension(file) && (is_real() || os::loaded_as(file.path()).is_some())
}

/// Chooses the real PyTorch or the stand-in, and loads a library or a stub under each of PyTorch's
/// names among `dependencies`. The caller holds the loader's lock.
pub(super) fn provide(dependencies: &[Dependency]) -> Result<&'static Provider> {
    let folder = python().0;
    let open_real = |name: &str, is_global| {
        let Some(path) = folder.as_ref().map(|it| it.join(name)).filter(|it| it.is_file()) else {
            return Ok(false);
        };
        // SAFETY: this is a library of the PyTorch that the program itself trusts and imports.
        let opened = unsafe { os::open_for_good(&path, is_global) };
        opened
            .map(|()| true)
            .context(|| format!("cannot load PyTorch's {}: import torch first", path.display()))
    };
    if Provider::chosen().is_none() && !os::is_loaded(CORE) {
        open_real("libtorch_global_deps.so", true)?;
        open_real(WHOLE, false)?;
    }
    let provider =
        match (Provider::chosen(), os::symbols_of(WHOLE).or_else(|| os::symbols_of(CORE))) {
            (Some(chosen), _) => chosen,
            // SAFETY: those libraries have PyTorch's functions, and stay open.
            (None, Some(find)) => unsafe { Provider::choose_real(find) }?,
            (None, None) => Provider::choose_stand_in()?,
        };
    for name in
        dependencies.iter().map(|it| &*it.name).filter(|it| is_pytorchs(it) && !os::is_loaded(it))
    {
        if !(provider.is_real() && open_real(name, false)?) {
            // An extension looks functions up by name, and a CPU-only PyTorch has no CUDA library.
            let functions = stand_in_functions().filter(|_| !provider.is_real());
            // SAFETY: each of the stand-in's functions has the signature of PyTorch's of that name.
            unsafe { os::offer(Some(name), functions.collect()) }?;
        }
    }
    Ok(provider)
}

pub(super) fn is_where_pip_puts_it(library: &Path) -> bool {
    library.ancestors().nth(3).is_some_and(|it| it.ends_with("nvidia"))
}

/// pip puts NVIDIA's libraries in `nvidia/*/lib`, beside the extension's package.
fn find_in_packages(name: &str, extension: &LibraryFile) -> Option<PathBuf> {
    let real = extension.path().canonicalize().ok()?;
    let owner = |path: &Path| Some(path.metadata().ok()?.uid());
    // A folder above may be one in which any user can write.
    let is_trusted = |it: &PathBuf| owner(it) == Some(0) || owner(it) == owner(&real);
    let beside =
        real.ancestors().skip(1).take(MAX_DEPTH).map(|it| it.join("nvidia")).filter(is_trusted);
    let folders = beside.chain(python().1.into_iter().map(|it| it.join("nvidia")));
    let parts = folders.filter_map(|it| it.read_dir().ok()).flatten().flatten();
    parts.map(|part| part.path().join("lib").join(name)).find(|it| it.is_file())
}

/// Where an extension gets a library, if not where the system's loader has `found` it.
pub(in crate::loader) fn place_of(
    name: &str,
    extension: &LibraryFile,
    found: &Place,
) -> Option<Place> {
    match found {
        _ if is_pytorchs(name) => Some(Place::Provided(None)),
        Place::Missing if !name.contains('/') => find_in_packages(name, extension).map(Place::File),
        _ => None,
    }
}
