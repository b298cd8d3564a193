//! Finds the libraries that a library needs, in the order in which `dyld` looks.

use crate::os::unix::{Handle, global_symbol};
use crate::os::{LibraryFile, Opening, Place, RUNTIME_PROBE, Symbol, is_runtime_in_use};
use opdock_core::{Result, ensure};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(crate) const SEARCH_ADVICE: &str = "put each missing library in a folder of the run path or of DYLD_LIBRARY_PATH, or load it first";

const RUNTIME_NAME: &str = "libtvm_ffi.dylib";
const RUNTIME_INSTALL_NAME: &[u8] = b"@rpath/libtvm_ffi.dylib";

/// The system's libraries are in a shared cache, and have no files.
fn is_part_of_system(name: &[u8]) -> bool {
    name.starts_with(b"/usr/lib/") || name.starts_with(b"/System/Library/")
}

fn is_loaded(name: &[u8], scope: i32) -> bool {
    Handle::if_loaded(name, scope, |_| ()).is_some()
}

/// `text` with the folders in place of `@loader_path` and `@executable_path`.
fn expand(text: &[u8], library: &LibraryFile) -> PathBuf {
    let path = Path::new(OsStr::from_bytes(text));
    let beside_program = |rest| Some(std::env::current_exe().ok()?.parent()?.join(rest));
    match path.strip_prefix("@loader_path") {
        Ok(rest) => library.folder().join(rest),
        Err(_) => path
            .strip_prefix("@executable_path")
            .ok()
            .and_then(beside_program)
            .unwrap_or(path.into()),
    }
}

/// The folders that `library` adds for all that it needs, directly or not.
pub(crate) fn inherited_folders(library: &LibraryFile, _is_first: bool) -> Vec<PathBuf> {
    library.tables.run_paths.iter().map(|folder| expand(folder, library)).collect()
}

/// `inherited` holds the run paths of `library` and of those that led to it.
pub(crate) fn find_dependency(
    name: &[u8],
    library: &LibraryFile,
    inherited: &[PathBuf],
) -> Result<Place> {
    if is_part_of_system(name) {
        return Ok(Place::Provided(None));
    }
    let path = expand(name, library);
    let file_name = path.file_name().unwrap_or_default();
    let from_user = std::env::var_os("DYLD_LIBRARY_PATH").unwrap_or_default();
    let from_user = std::env::split_paths(&from_user).flat_map(std::path::absolute);
    let named = match path.strip_prefix("@rpath") {
        Ok(rest) => inherited.iter().map(|folder| folder.join(rest)).collect(),
        Err(_) => vec![path.clone()],
    };
    let found = from_user.map(|folder| folder.join(file_name)).chain(named).find(|it| it.is_file());
    if [Some(&path), found.as_ref()]
        .into_iter()
        .flatten()
        .any(|path| is_loaded(path.as_os_str().as_bytes(), libc::RTLD_LOCAL))
    {
        return Ok(Place::Provided(found));
    }
    ensure!(
        file_name != RUNTIME_NAME,
        OSError,
        "it is linked to {RUNTIME_NAME}, for which opdock cannot stand in on macOS: load that library \
         before opdock's first use, or link the plugin with `-undefined dynamic_lookup` instead"
    );
    let Some(found) = found else { return Ok(Place::Missing) };
    ensure!(
        found.is_absolute(),
        OSError,
        "it would load `{}` from the working folder, which was not asked for: link it with a run path that starts with @loader_path",
        found.display()
    );
    Ok(Place::File(found))
}

/// Whether `symbol` comes from a system library, a loaded library or the program.
pub(crate) fn host_provides(symbol: Symbol<'_>) -> bool {
    let is_in = |library| {
        is_part_of_system(library)
            || Handle::if_loaded(library, libc::RTLD_LOCAL, |it| it.symbol(symbol.name).is_some())
                == Some(true)
    };
    symbol.library.is_some_and(is_in) || global_symbol(symbol.name).is_some()
}

/// Checks that libraries can reach the runtime. `dyld` takes no library from memory and none
/// without a signature, so the program or another runtime has to export the symbols.
pub(crate) fn provide_abi(_: &Opening<'_>) -> Result<()> {
    is_loaded(RUNTIME_INSTALL_NAME, libc::RTLD_GLOBAL);
    // SAFETY: any symbol named `TVMFFIGetTypeInfo` is that function of some runtime.
    let is_ours = |probe| unsafe { is_runtime_in_use(probe) };
    ensure!(
        global_symbol(RUNTIME_PROBE).is_some_and(is_ours),
        RuntimeError,
        "libraries cannot reach opdock's runtime: on macOS, put `opdock::link_symbols!();` beside \
         `main`, and link the program with `-Wl,-export_dynamic`"
    );
    Ok(())
}
