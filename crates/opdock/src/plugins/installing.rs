//! Installs a build, under a new name or in place of another build, as a reload or an upgrade does.

use super::build::LoadedBuild;
use super::options::Check;
use super::{HeldBuild, InstallOptions, Located, Plugin};
use crate::ops::Interface;
use crate::{Context, Result, ensure};
use opdock_runtime::{Owner, log, transaction};
use std::path::Path;

fn check_compatible(old: &HeldBuild, new: &HeldBuild) -> Result<()> {
    let broken = Interface::from(old.ops()).broken_by(&new.ops().into());
    ensure!(
        broken.is_empty(),
        ValueError,
        "the new build would break callers:\n  {}\n  to go ahead, install it with `replace` and `allow_breaking`",
        broken.join("\n  ")
    );
    Ok(())
}

/// Withdraws `old` and loads the new build, in `owner`'s transaction, so an error undoes both.
///
/// # Safety
/// As for `InstallOptions::install`.
unsafe fn put_in_place(
    located: Located,
    options: &InstallOptions,
    owner: &Owner,
    old: Option<&HeldBuild>,
) -> Result<HeldBuild> {
    old.map(|old| old.0.withdraw()).transpose()?;
    // SAFETY: the caller trusts the new build's libraries, and what its manifest says of them.
    let new = unsafe { LoadedBuild::load(located, options, owner, old.map(|old| &old.0.plugin)) }?;
    old.filter(|_| !options.allows_breaking).map_or(Ok(()), |old| check_compatible(old, &new))?;
    if let Some(Check(check)) = &options.check {
        check(&new).context(|| "the new build failed its check")?;
    }
    Ok(new)
}

/// Logs an install or an upgrade, and counts it in the metrics.
fn report(counter: &'static str, done: &str, name: &str, outcome: &Result<HeldBuild>) {
    let (name, label) = match outcome {
        Ok(build) => {
            let name = build.0.plugin.name();
            log!(INFO, "{done} the plugin `{name}` from {}", build.path().display());
            (name, "ok")
        }
        Err(error) => {
            log!(INFO, "{error}");
            (name, "failed")
        }
    };
    metrics::counter!(counter, "plugin" => name.to_owned(), "outcome" => label).increment(1);
}

const INSTALLS: &str = "opdock_installs_total";
const UPGRADES: &str = "opdock_upgrades_total";

impl InstallOptions {
    /// Installs a [pack](crate::packs), a library, or a manifest whose name ends in `.toml`.
    ///
    /// Fails if it cannot be loaded, fails a [`check`](Self::check), or has a name that is taken.
    /// With [`replace`](Self::replace), fails if it would break callers. Nothing has then changed.
    ///
    /// # Safety
    /// As for [`Module::load`](crate::Module::load), and the manifest describes the kernels truly.
    pub unsafe fn install(&self, path: impl AsRef<Path>) -> Result<Plugin> {
        let path = path.as_ref();
        let owner = Owner::new(format!("the plugin {}", path.display()));
        let (mut name, mut is_upgrade) = (self.name.clone(), self.replaces);
        let outcome = transaction(&owner, || {
            let located = Located::open(path, self)?;
            name = name.take().or_else(|| located.name());
            if self.replaces && name.is_none() {
                name = Some(located.name_in_library()?);
            }
            let plugin = name.as_deref().filter(|_| self.replaces).and_then(super::find);
            let old = plugin.map(|it| it.hold()).transpose()?;
            is_upgrade = old.is_some();
            let options = old.as_ref().map_or(self.clone(), |old| self.following(&old.0.options));
            // SAFETY: the caller trusts the plugin's libraries, and what its manifest says of them.
            unsafe { put_in_place(located, &options, &owner, old.as_ref()) }
        });
        let outcome = outcome.context(|| format!("cannot install {}", path.display()));
        let (counter, done) =
            if is_upgrade { (UPGRADES, "upgraded") } else { (INSTALLS, "installed") };
        report(counter, done, name.as_deref().unwrap_or_default(), &outcome);
        outcome.map(|build| build.0.plugin.clone())
    }
}

impl Plugin {
    /// Repeats its latest install, from private copies of the files as they are now, and swaps the
    /// new build for the old in one step.
    ///
    /// Fails if the plugin has been uninstalled, or if the new build cannot be loaded, fails its
    /// check or would break callers. The old build is then still serving.
    ///
    /// # Safety
    /// As for [`InstallOptions::install`], of the new build.
    pub unsafe fn reload(&self) -> Result<()> {
        let owner = Owner::new(format!("the plugin {}", self.path().display()));
        let outcome = transaction(&owner, || {
            let old = self.hold()?;
            let options = old.0.options.for_reload();
            let located = Located::open(&old.0.named, &options)?;
            // SAFETY: the caller trusts the new build's libraries, and its manifest's claims.
            unsafe { put_in_place(located, &options, &owner, Some(&old)) }
        });
        let outcome = outcome.context(|| format!("cannot reload the plugin `{}`", self.name()));
        report(UPGRADES, "reloaded", self.name(), &outcome);
        outcome.map(drop)
    }
}
