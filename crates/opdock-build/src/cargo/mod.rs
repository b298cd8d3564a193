//! Builds Rust plugins, with Cargo.

mod outcome;
mod seal;

use crate::error::Cannot;
use crate::lock::Lock;
use crate::progress::Observer;
use crate::tool::{self, Tool};
use crate::{Build, Built, Cache, Result, files, sources};
use outcome::Outcome;
use seal::Unsealed;
use serde_json::Value;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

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
/// code did. `OPDOCK_SOURCE` names another checkout, or a git URL. Fails if the checkout lacks the
/// crate, or its path is not UTF-8.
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

/// Waits for other builds of the same thing, as each may clean what another has made.
fn take_turn(build: &Build, cache: &Cache, what: &Path) -> Result<Lock> {
    let id = files::digest(what.as_os_str().as_encoded_bytes());
    Lock::exclusive(&cache.builds().join(format!("turn-{id}")), build.should_stop)
}

/// Differs between processors for which `target-cpu=native` differs, as Cargo does not notice that.
fn processor() -> String {
    let facts = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let is_lasting = |line: &&str| {
        ["model", "flags", "Features", "CPU part"].iter().any(|key| line.starts_with(key))
    };
    files::digest(
        facts.lines().take_while(|line| !line.is_empty()).filter(is_lasting).collect::<String>(),
    )
}

/// Builds a lone file, as the library of a package in the cache.
pub(crate) fn build_file(
    build: &Build,
    file: &Path,
    cache: &Cache,
    observer: Observer<'_>,
) -> Result<Built> {
    let id = files::digest(file.as_os_str().as_encoded_bytes());
    let [package, target] =
        [&id, &format!("target-{}", processor())].map(|name| cache.builds().join(name));
    let _turn = take_turn(build, cache, Path::new("lone files"))?;
    let _unsealed = [Unsealed::open(&package)?, Unsealed::open(&target)?];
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
    Cargo::new(build, &manifest, Some(&target))?.build(observer)
}

pub(crate) fn build_package(
    build: &Build,
    manifest: &Path,
    observer: Observer<'_>,
) -> Result<Built> {
    let cargo = Cargo::new(build, manifest, None)?;
    // A package keeps nothing in the cache, and so builds without one.
    let held = build.hold_cache().ok();
    let _turn =
        held.as_ref().map(|(cache, _)| take_turn(build, cache, &cargo.folder)).transpose()?;
    cargo.build(observer)
}

/// Cargo, set up for one package.
struct Cargo<'a> {
    program: Tool,
    folder: PathBuf,
    is_lone: bool,
    /// Ours, which come before the user's.
    defaults: Vec<OsString>,
    flags: &'a [OsString],
}

impl<'a> Cargo<'a> {
    fn new(build: &'a Build, manifest: &Path, lone_target: Option<&Path>) -> Result<Self> {
        if build.system_lib.is_some() {
            fail!(
                "a Rust plugin joins the system lib as a dependency of the program, with no build step"
            );
        }
        if !build.includes.is_empty() || !build.link_flags.is_empty() {
            fail!("include folders and link flags are for C, C++ and CUDA, and this is Rust");
        }
        let folder =
            manifest.parent().unwrap_or(manifest).canonicalize().cannot("read", manifest)?;
        let mut defaults = vec!["--quiet".into()];
        let is_profile = |flag: &str| flag == "--release" || flag.starts_with("--profile");
        if !build.flags.iter().any(|flag| is_profile(&flag.to_string_lossy())) {
            defaults.push("--release".into());
        }
        let chosen = tool::variable("CARGO_TARGET_DIR").map(PathBuf::from);
        if let Some(target) = chosen.as_deref().or(lone_target) {
            let target = std::path::absolute(target).cannot("use", target)?;
            defaults.extend(["--target-dir".into(), target.into()]);
        }
        let (program, is_lone) = (Tool::new("CARGO", "cargo")?, lone_target.is_some());
        Ok(Self { program, folder, is_lone, defaults, flags: &build.flags })
    }

    fn command(&self, name: &str) -> Command {
        let mut cargo = self.program.command();
        cargo.current_dir(&self.folder).arg(name).args(&self.defaults);
        cargo
    }

    fn build(&self, observer: Observer<'_>) -> Result<Built> {
        let mut outcome = self.compile(observer)?;
        let stale = outcome.stale_packages(self.is_lone);
        if !stale.is_empty() {
            self.clean(stale)?;
            outcome = self.compile(observer)?;
        }
        outcome.record()?;
        Ok(Built { inputs: outcome.inputs(), path: outcome.library })
    }

    fn compile(&self, observer: Observer<'_>) -> Result<Outcome> {
        let mut cargo = self.command("rustc");
        // With the other crate types left out, Cargo can do LTO.
        cargo.args(["--lib", "--crate-type=cdylib", "--message-format=json-render-diagnostics"]);
        cargo.args(self.flags);
        if cfg!(target_os = "linux") {
            // Without this flag, a function of the process would replace a `no_mangle` one.
            let separator = (!self.flags.contains(&"--".into())).then_some("--");
            cargo.args(separator).arg("-Clink-arg=-Wl,-Bsymbolic");
        }
        let started = SystemTime::now();
        let messages =
            tool::run(&mut cargo, &format!("build {}", self.folder.display()), observer)?;
        Outcome::read(&messages, &self.folder.join("Cargo.toml"), started)
    }

    fn clean<'p>(&self, packages: impl IntoIterator<Item = &'p str>) -> Result<()> {
        const SWITCHES: [&str; 4] = ["--frozen", "--locked", "--offline", "--release"];
        const SETTINGS: [&str; 4] = ["--config", "--profile", "--target", "--target-dir"];
        let mut cargo = self.command("clean");
        // Those of the user's flags that say where the outputs are.
        let mut flags = self.flags.iter().take_while(|flag| *flag != "--");
        while let Some(flag) = flags.next() {
            let text = flag.to_string_lossy();
            if SETTINGS.contains(&&*text) {
                cargo.arg(flag).args(flags.next());
            } else if text
                .split_once('=')
                .map_or(SWITCHES.contains(&&*text), |(name, _)| SETTINGS.contains(&name))
            {
                cargo.arg(flag);
            }
        }
        cargo.args(packages.into_iter().flat_map(|id| ["--package", id]));
        tool::capture(&mut cargo, &format!("clean {}", self.folder.display())).map(drop)
    }
}
