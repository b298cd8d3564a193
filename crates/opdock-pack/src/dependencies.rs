//! Decides what becomes of each library that a plugin needs.

use crate::Files;
use crate::elf::Elf;
use opdock::{Context, LibraryFile, Requirements, Result, ensure, error};
use std::path::{Component, Path, PathBuf};

/// What every system that takes `manylinux` wheels has.
const SYSTEM: [&str; 14] = [
    "ld-linux-aarch64.so.1",
    "ld-linux-x86-64.so.2",
    "libanl.so.1",
    "libatomic.so.1",
    "libc.so.6",
    "libdl.so.2",
    "libgcc_s.so.1",
    "libm.so.6",
    "libmvec.so.1",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
    "libstdc++.so.6",
    "libutil.so.1",
];
/// PyTorch's and TVM FFI's libraries, which opdock stands in for.
const HOSTS: [&str; 6] = [
    "libc10.so",
    "libc10_cuda.so",
    "libtorch.so",
    "libtorch_cpu.so",
    "libtorch_cuda.so",
    "libtvm_ffi.so",
];
/// What comes with CUDA, without the version.
const CUDA: [&str; 9] = [
    "libcublas.so",
    "libcublasLt.so",
    "libcuda.so",
    "libcudart.so",
    "libcufft.so",
    "libcurand.so",
    "libcusolver.so",
    "libcusparse.so",
    "libnvrtc.so",
];

pub(crate) fn is_systems(name: &str) -> bool {
    SYSTEM.contains(&name)
}

pub(crate) fn is_cudas(name: &str) -> bool {
    CUDA.iter().any(|start| name.starts_with(start))
}

/// A folder of a run path: where it is now, and where it will be in the variant.
type Folder = (PathBuf, PathBuf);

/// Where an entry of a run path leads, if it starts at the library and stays in the variant.
fn follow(entry: &str, (real, packed): &Folder) -> Option<Folder> {
    let rest = entry.strip_prefix("$ORIGIN").or_else(|| entry.strip_prefix("${ORIGIN}"))?;
    let rest = Path::new(if rest.is_empty() { rest } else { rest.strip_prefix('/')? });
    let mut place = packed.clone();
    for part in rest.components() {
        match part {
            Component::Normal(name) => place.push(name),
            Component::ParentDir => place.pop().then_some(())?,
            _ => {}
        }
    }
    Some((real.join(rest), place))
}

/// Adds a library to `files` as `place`, with the support libraries that it finds by `$ORIGIN`.
pub(crate) fn add(
    files: &mut Files,
    path: &Path,
    place: &Path,
    inherited: &[Folder],
) -> Result<()> {
    let name = place.to_str().ok_or_else(|| error!(ValueError, "its name is not UTF-8"))?;
    ensure!(path.metadata()?.is_file(), OSError, "it is not a regular file");
    let bytes = std::fs::read(path)?;
    if let Some(other) = files.get(name) {
        ensure!(
            *other == bytes,
            ValueError,
            "the plugin has another file called {name}: rename one"
        );
        return Ok(());
    }
    let library = Elf::parse(&bytes)?;
    let (needed, (entries, is_inherited)) = (library.needed()?, library.run_path()?);
    files.insert(name.to_owned(), bytes);

    let own = (path.with_file_name(""), place.with_file_name(""));
    let mut folders: Vec<_> = entries.iter().filter_map(|it| follow(it, &own)).collect();
    folders.extend(inherited.iter().filter(|_| is_inherited).cloned());
    for name in needed.iter().filter(|it| !is_systems(it) && !HOSTS.contains(&it.as_str())) {
        let found =
            folders.iter().find(|(real, _)| !name.contains('/') && real.join(name).exists());
        let Some((real, packed)) = found else {
            // The system's loader takes a library that it has loaded already by its name alone.
            let is_packed = files.keys().any(|it| Path::new(it).file_name() == Some(name.as_ref()));
            ensure!(
                is_cudas(name) || is_packed && !own.1.as_os_str().is_empty(),
                OSError,
                "it needs {name}, which other machines may lack: link that statically, or put it \
                 beside the library and link with -Wl,-rpath,'$ORIGIN'"
            );
            continue;
        };
        let passed_on = if is_inherited { &folders } else { inherited };
        add(files, &real.join(name), &packed.join(name), passed_on).context(|| name)?;
    }
    Ok(())
}

/// Fails if a library for this processor needs symbols that no library of its own has.
pub(crate) fn check_symbols(path: &Path, library: &Elf<'_>) -> Result<()> {
    let is_checkable = cfg!(target_os = "linux") && library.processor()? == std::env::consts::ARCH;
    if !is_checkable {
        return Ok(());
    }
    let needs = Requirements::of(&LibraryFile::open(path)?)?;
    let has_libraries = needs.libraries.iter().all(|it| it.is_available);
    let problems = if has_libraries { needs.problems() } else { needs.refusals };
    ensure!(
        problems.is_empty(),
        OSError,
        "it cannot be loaded by itself:\n  {}",
        problems.join("\n  ")
    );
    Ok(())
}
