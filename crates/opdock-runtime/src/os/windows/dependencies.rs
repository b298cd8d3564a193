//! Finds the libraries that a library needs: beside it, beside the program, or in the system.

use super::image::{Image, PrivateCopy};
use crate::modules::context::exported_symbols;
use crate::os::file::pe_stub;
use crate::os::{LibraryFile, Opening, Place, RUNTIME_PROBE, Symbol, is_runtime_in_use};
use opdock_core::{Context, Result, ensure};
use std::ffi::OsString;
use std::os::windows::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use windows_sys::Win32::Foundation::MAX_PATH;
use windows_sys::Win32::System::SystemInformation::GetSystemDirectoryW;

pub(crate) const SEARCH_ADVICE: &str =
    "put each missing library beside this one or beside the program, or load it first";

const RUNTIME_NAME: &str = "tvm_ffi.dll";

/// The system maps each of these names to one of its libraries.
fn is_api_set(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with("api-ms-") || name.starts_with("ext-ms-")
}

fn system_folder() -> Option<PathBuf> {
    let mut path = [0; MAX_PATH as usize];
    // SAFETY: the buffer has that many units.
    let length = unsafe { GetSystemDirectoryW(path.as_mut_ptr(), MAX_PATH) };
    Some(OsString::from_wide(path.get(..length as usize).filter(|it| !it.is_empty())?).into())
}

/// The folders that `library` adds for all that it needs, directly or not.
pub(crate) fn inherited_folders(library: &LibraryFile, is_first: bool) -> Vec<PathBuf> {
    is_first.then(|| library.folder().to_owned()).into_iter().collect()
}

/// `inherited` holds the folder of the library that was asked for.
pub(crate) fn find_dependency(
    name: &[u8],
    _: &LibraryFile,
    inherited: &[PathBuf],
) -> Result<Place> {
    let name = String::from_utf8_lossy(name);
    if let Some(path) = Image::if_loaded(&name, Image::loader_name) {
        return Ok(Place::Provided(Some(path)));
    }
    if is_api_set(&name) || name.eq_ignore_ascii_case(RUNTIME_NAME) {
        return Ok(Place::Provided(None));
    }
    let program = std::env::current_exe().unwrap_or_default();
    let file_in = |folder: &Path| Some(folder.join(&*name)).filter(|path| path.is_file());
    let own = inherited.iter().map(PathBuf::as_path).chain(program.parent()).find_map(file_in);
    let of_system = || file_in(&system_folder()?).map(|path| Place::Provided(Some(path)));
    Ok(own.map(Place::File).or_else(of_system).unwrap_or(Place::Missing))
}

/// Whether `symbol` comes from an API set or from a library that is loaded.
pub(crate) fn host_provides(symbol: Symbol<'_>) -> bool {
    let library = String::from_utf8_lossy(symbol.library.unwrap_or_default());
    is_api_set(&library)
        || Image::if_loaded(&library, |image| image.symbol(symbol.name).is_some()) == Some(true)
}

/// Makes the runtime visible to libraries, as if the program had linked `tvm_ffi.dll`.
/// The caller holds the loader's lock.
pub(crate) fn provide_abi(_: &Opening<'_>) -> Result<()> {
    if Image::if_loaded(RUNTIME_NAME, |_| ()).is_none() {
        let functions = exported_symbols().collect();
        let stub = pe_stub::write(RUNTIME_NAME, std::env::consts::ARCH, functions);
        let (copy, _held) = PrivateCopy::named(RUNTIME_NAME.as_ref(), &*stub)
            .context(|| "cannot provide the ABI to libraries")?;
        // SAFETY: a stub has no initialiser.
        unsafe { copy.load() }.context(|| "cannot provide the ABI to libraries")?;
    }
    // SAFETY: the symbol `TVMFFIGetTypeInfo` is that function, and its library is held open.
    let is_ours = |probe| unsafe { is_runtime_in_use(probe) };
    ensure!(
        Image::if_loaded(RUNTIME_NAME, |image| image.symbol(RUNTIME_PROBE).is_some_and(is_ours))
            == Some(true),
        RuntimeError,
        "libraries cannot reach opdock's runtime: another {RUNTIME_NAME} was loaded after it started"
    );
    Ok(())
}
