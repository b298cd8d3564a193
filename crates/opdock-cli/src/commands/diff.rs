//! `opdock diff`.

use crate::{library, output};
use opdock::ops::{Interface, Manifest};
use opdock::packs::Pack;
use opdock::plugins::read_manifest;
use opdock::{Context, Result, ensure, error};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Say whether a new build would break the callers of an old one, without running either
#[derive(clap::Args)]
#[command(after_help = "The status is 1 if it would, so that an upgrade would be refused.

Example:
  opdock diff released/my_plugin my_plugin")]
pub struct Diff {
    /// A pack, a library or a manifest, or a source file or a folder to build
    old: PathBuf,
    /// The same, for the new build
    new: PathBuf,
}

/// A pack's manifests by variant, or any other plugin's one manifest under the empty name.
fn manifests(path: &Path) -> Result<BTreeMap<String, Manifest>> {
    let read = |path: &Path| {
        let advice = "declares no ops that can be read without running it: write a manifest for it";
        read_manifest(path)?.ok_or_else(|| error!(ValueError, "{} {advice}", path.display()))
    };
    let built = library::built(path)?;
    if !built.is_dir() {
        return Ok([(String::new(), read(&built)?)].into());
    }
    let pack = Pack::open(&built).context(|| format!("cannot read {}", path.display()))?;
    let each = |name: &str| Ok((name.to_owned(), read(pack.variant(name)?.folder())?));
    pack.variant_names().map(each).collect()
}

/// What breaks callers, and what does not.
fn compare(old: &Manifest, new: &Manifest) -> (Vec<String>, Vec<String>) {
    let mut breaks = Interface::from(old).broken_by(&new.into());
    if old.name != new.name {
        breaks.push(format!("the plugin was called `{}`, and is now `{}`", old.name, new.name));
    }
    let changes = new.ops.iter().filter_map(|op| {
        match old.ops.iter().find(|it| it.schema.name() == op.schema.name()) {
            None => Some(format!("added: {}", op.schema)),
            Some(was) if was.schema.to_string() == op.schema.to_string() => None,
            Some(was) => Some(format!("changed: {}\n     to: {}", was.schema, op.schema)),
        }
    });
    (breaks, changes.collect())
}

impl Diff {
    pub fn run(self) -> Result<()> {
        let (old, new) = (manifests(&self.old)?, manifests(&self.new)?);
        let (mut lines, mut is_broken) = (Vec::new(), false);
        for (variant, was) in &old {
            let is_same = |other: &str| other == variant || other.is_empty() || variant.is_empty();
            let mut found: Vec<_> =
                new.iter().filter(|it| is_same(it.0)).map(|it| compare(was, it.1)).collect();
            if found.is_empty() {
                found.push((vec![format!("the variant {variant} is gone")], Vec::new()));
            }
            for (breaks, changes) in found {
                is_broken |= !breaks.is_empty();
                for line in
                    changes.into_iter().chain(breaks.iter().map(|it| format!("BREAKS {it}")))
                {
                    // Variants mostly differ in the same ways.
                    lines.extend((!lines.contains(&line)).then_some(line));
                }
            }
        }
        lines.iter().try_for_each(output::print)?;
        ensure!(!is_broken, ValueError, "the new build would break callers");
        output::print("The new build breaks no caller.")
    }
}
