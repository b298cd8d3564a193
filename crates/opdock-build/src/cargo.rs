//! Builds Rust plugins. Cargo does the caching and the locking.

use crate::error::Cannot;
use crate::progress::Observer;
use crate::tool::{self, Tool};
use crate::{Build, Result, cache, files, sources};
use serde_json::Value;
use std::path::{Path, PathBuf};

/// A path as a TOML string, whose escapes include JSON's.
fn quoted(path: &Path) -> Result<String> {
    match path.to_str() {
        Some(text) => Ok(Value::from(text).to_string()),
        None => fail!("Cargo needs a path in UTF-8, which {} is not", path.display()),
    }
}

/// The line of a `Cargo.toml` that depends on one of opdock's crates, such as `opdock-core`.
///
/// The crate comes from the checkout that this code was built from, or from the registry if this
/// code did. `OPDOCK_SOURCE` names another checkout, or a git URL.
pub fn crate_dependency(name: &str) -> Result<String> {
    let (here, version) = (Path::new(env!("CARGO_MANIFEST_DIR")), env!("CARGO_PKG_VERSION"));
    let checkout = match tool::variable("OPDOCK_SOURCE").map(PathBuf::from) {
        Some(url) if url.to_string_lossy().contains("://") => {
            return Ok(format!("{name} = {{ git = {} }}", quoted(&url)?));
        }
        Some(checkout) => checkout,
        // Cargo unpacks a published crate into a folder that has its version in its name.
        None if here.ends_with(format!("opdock-build-{version}")) => {
            return Ok(format!("{name} = \"{version}\""));
        }
        None => here.ancestors().nth(2).unwrap_or(here).to_owned(),
    };
    let Ok(folder) = checkout.join("crates").join(name).canonicalize() else {
        fail!(
            "{} has no crates/{name}: set OPDOCK_SOURCE to a checkout of opdock, or its git URL",
            checkout.display()
        );
    };
    Ok(format!("{name} = {{ path = {} }}", quoted(&folder)?))
}

/// Builds a lone file, as the library of a package in the cache.
pub(crate) fn build_file(build: &Build, file: &Path, observer: Observer<'_>) -> Result<PathBuf> {
    let cache = build.cache()?;
    let _held = cache.hold()?;
    let id = files::digest(file.as_os_str().as_encoded_bytes());
    let [package, target] = [&id, "target"].map(|name| cache.path().join(name));
    let manifest = package.join("Cargo.toml");
    // The packages share a target folder, so each needs a name of its own.
    let name = format!("plugin_{}_{}", sources::name_of(file), &id[..12]);
    let (path, core) = (quoted(file)?, crate_dependency("opdock-core")?);
    let text = format!(
        "[package]\nname = \"{name}\"\nedition = \"2024\"\n\
         [lib]\npath = {path}\ncrate-type = [\"cdylib\"]\n\
         [dependencies]\n{core}\n[profile.release]\nlto = true\n[workspace]\n"
    );
    files::put(&manifest, text.as_bytes())?;
    let library = build_package(build, &manifest, Some(&target), observer)?;
    cache::mark_used(&package);
    cache::mark_used(&target);
    Ok(library)
}

pub(crate) fn build_package(
    build: &Build,
    manifest: &Path,
    target: Option<&Path>,
    observer: Observer<'_>,
) -> Result<PathBuf> {
    if build.system_lib.is_some() {
        fail!(
            "a Rust plugin joins the system lib as a dependency of the program, with no build step"
        );
    }
    if !build.includes.is_empty() || !build.link_flags.is_empty() {
        fail!("include folders and link flags are for C, C++ and CUDA, and this is Rust");
    }
    let folder = manifest.parent().unwrap_or(manifest).canonicalize().cannot("read", manifest)?;
    let mut cargo = Tool::new("CARGO", "cargo")?.command();
    // With the other crate types left out, Cargo can do LTO.
    cargo.current_dir(&folder).args(["rustc", "--lib", "--crate-type=cdylib"]);
    cargo.args(["--quiet", "--message-format=json-render-diagnostics"]);
    let is_profile = |flag: &str| flag == "--release" || flag.starts_with("--profile");
    if !build.flags.iter().any(|flag| is_profile(&flag.to_string_lossy())) {
        cargo.arg("--release");
    }
    if let Some(target) =
        tool::variable("CARGO_TARGET_DIR").map(PathBuf::from).as_deref().or(target)
    {
        cargo.arg("--target-dir").arg(std::path::absolute(target).cannot("use", target)?);
    }
    let messages =
        tool::run(cargo.args(&build.flags), &format!("build {}", folder.display()), observer)?;

    let messages = serde_json::Deserializer::from_slice(&messages).into_iter::<Value>().flatten();
    let own = messages.filter(|message| {
        let kinds = message["target"]["crate_types"].as_array();
        message["manifest_path"]
            .as_str()
            .is_some_and(|path| Path::new(path) == folder.join("Cargo.toml"))
            && kinds.is_some_and(|kinds| kinds.contains(&"cdylib".into()))
    });
    let files = own.filter_map(|message| message["filenames"].as_array().cloned()).flatten();
    let mut files = files.filter_map(|file| file.as_str().map(str::to_owned));
    match files.find(|file| file.ends_with(std::env::consts::DLL_SUFFIX)) {
        Some(library) => Ok(library.into()),
        None => fail!("Cargo made no shared library of {}", manifest.display()),
    }
}
