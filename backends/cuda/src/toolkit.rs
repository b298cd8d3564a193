//! Where a toolkit, conda or pip has put NVRTC and CUDA's headers.

use opdock_core::internal::lock;
use std::env::{split_paths, var_os};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

static PACKAGE_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Also looks for NVIDIA's Python packages in these folders, such as those of `sys.path`.
pub fn search_packages_in(folders: impl IntoIterator<Item = PathBuf>) {
    lock(&PACKAGE_FOLDERS).extend(folders.into_iter().filter(|it| it.is_absolute()));
}

/// What [`search_packages_in`] has been given.
pub fn package_folders() -> Vec<PathBuf> {
    lock(&PACKAGE_FOLDERS).clone()
}

/// The folders in `folder` whose names start so.
fn children(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let named = entries.filter(|it| it.file_name().to_string_lossy().starts_with(start));
    let mut found: Vec<_> = named.map(|it| it.path()).collect();
    found.sort();
    found
}

/// The folders that may have a `lib` or an `include` of CUDA `major`, the most likely first.
fn roots(major: i32) -> Vec<PathBuf> {
    let pip = |packages: &Path| match major {
        12 => children(&packages.join("nvidia"), "cuda_"),
        _ => vec![packages.join(format!("nvidia/cu{major}"))],
    };
    let within = |prefix: PathBuf| {
        let pythons = children(&prefix.join("lib"), "python3");
        let packages = pythons
            .iter()
            .flat_map(|it| ["site-packages", "dist-packages"].map(|name| it.join(name)));
        let packages: Vec<_> =
            packages.chain([prefix.join("Lib/site-packages")]).flat_map(|it| pip(&it)).collect();
        [children(&prefix.join("targets"), ""), vec![prefix], packages].concat()
    };
    let named = |names: [&str; 2]| {
        names.into_iter().filter_map(var_os).map(PathBuf::from).collect::<Vec<_>>()
    };
    let on_path: Vec<_> = split_paths(&var_os("PATH").unwrap_or_default())
        .filter_map(|it| it.parent().map(Path::to_owned))
        .collect();
    let others =
        [named(["VIRTUAL_ENV", "CONDA_PREFIX"]), vec!["/usr/local/cuda".into()], on_path].concat();

    let mut roots: Vec<_> =
        named(["CUDA_HOME", "CUDA_PATH"]).into_iter().flat_map(within).collect();
    roots.extend(lock(&PACKAGE_FOLDERS).iter().flat_map(|it| pip(it)));
    roots.extend(others.into_iter().flat_map(within));
    roots.retain(|it| it.is_absolute());
    roots
}

/// Each place where NVRTC `major` may be: first by its name alone, for the system's loader.
pub(crate) fn nvrtc_files(major: i32) -> Vec<PathBuf> {
    let name = if cfg!(windows) {
        format!("nvrtc64_{major}0_0.dll")
    } else {
        format!("libnvrtc.so.{major}")
    };
    let folders = roots(major)
        .into_iter()
        .flat_map(|root| ["lib64", "lib", "bin", "bin/x64"].map(|it| root.join(it)));
    let files = folders.map(|it| it.join(&name)).filter(|it| it.is_file());
    [PathBuf::from(&name)].into_iter().chain(files).collect()
}

/// The folders with CUDA's headers, and those of CCCL. Those beside `nvrtc` come first.
pub(crate) fn include_folders(major: i32, nvrtc: &Path) -> Vec<PathBuf> {
    let mut roots = roots(major);
    // pip gives each part of CUDA 12 a folder of its own.
    let home = nvrtc
        .ancestors()
        .nth(2)
        .map(|it| if it.ends_with("cuda_nvrtc") { it.with_file_name("") } else { it.to_owned() });
    roots.sort_by_key(|root| !home.as_ref().is_some_and(|home| root.starts_with(home)));
    let folders = roots.iter().flat_map(|root| ["include", "include/cccl"].map(|it| root.join(it)));
    // Any other folder is not CUDA's, such as `/usr/include`.
    let is_of_cuda = |it: &PathBuf| {
        ["cuda_fp16.h", "cuda/std", "crt/host_defines.h"].iter().any(|sign| it.join(sign).exists())
    };
    folders.filter(is_of_cuda).collect()
}
