//! Packs: a plugin's builds for several machines in one folder, with a digest of each file.
//!
//! Whatever takes a plugin's path takes a pack's. The layout is that of Hugging Face's `kernels`,
//! and the manual's `packs.md` describes it.

mod fit;
mod format;
mod variant;

#[doc(hidden)]
pub use format::{Backend, Digest, FORMAT, INDEX, Index, METADATA, Metadata, Own, sha256_hex};
pub use variant::Variant;

use crate::{Context, Result, ensure, error};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// A folder that `opdock pack` or Hugging Face's kernel builder has written.
#[derive(Clone, Debug)]
pub struct Pack {
    /// The folder that was named, without symbolic links.
    root: PathBuf,
    /// The folder that has the variants.
    builds: PathBuf,
    /// By name, with the SHA-256 that the index has for each one's metadata.
    variants: BTreeMap<String, Option<String>>,
    /// The SHA-256 of the index, if there is one.
    sha256: Option<String>,
}

fn variant_names(builds: &Path) -> impl Iterator<Item = String> {
    let entries = builds.read_dir().into_iter().flatten().flatten();
    let variants = entries.filter(|it| it.path().join(METADATA).symlink_metadata().is_ok());
    variants.filter_map(|it| it.file_name().into_string().ok())
}

impl Pack {
    /// Reads a pack's index. `path` may also be its `build` folder, or the folder of one variant,
    /// which is then taken whether it fits or not. Fails if it is no pack, or its index is damaged
    /// or from a newer opdock.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let root = path.as_ref().canonicalize()?;
        let only = root.file_name().filter(|_| root.join(METADATA).exists());
        let only = only.map(|name| name.to_string_lossy().into_owned());
        let builds = match root.join("build") {
            _ if only.is_some() => root.with_file_name(""),
            builds if builds.is_dir() => builds,
            _ => root.clone(),
        };
        let index = builds.join(INDEX);
        let index = index.exists().then(|| Index::read(&index)).transpose()?;
        let (mut variants, sha256): (BTreeMap<_, _>, _) = match index {
            Some((index, sha256)) => {
                let listed = index.variants.into_iter().map(|(name, it)| (name, Some(it)));
                (listed.collect(), Some(sha256))
            }
            None if only.is_some() => (BTreeMap::new(), None),
            None => (variant_names(&builds).map(|name| (name, None)).collect(), None),
        };
        if let Some(name) = only {
            let listed = variants.remove(&name).flatten();
            let sha256 = sha256.filter(|_| listed.is_some());
            return Ok(Self { root, builds, variants: [(name, listed)].into(), sha256 });
        }
        ensure!(
            !variants.is_empty(),
            OSError,
            "it is a folder, but no pack: it has no build/VARIANT/{METADATA}\n  \
             name the folder that has `build`, or a library or a manifest; sources must be built first"
        );
        Ok(Self { root, builds, variants, sha256 })
    }

    /// The names of its variants.
    pub fn variant_names(&self) -> impl Iterator<Item = &str> {
        self.variants.keys().map(String::as_str)
    }

    fn is_one_variant(&self) -> bool {
        !self.builds.starts_with(&self.root)
    }

    /// The variant of this name, with each of its files checked. Fails with a `LookupError` if
    /// there is none, and otherwise if a file is missing, changed or outside the pack.
    pub fn variant(&self, name: &str) -> Result<Variant> {
        let listed = self.variants.get(name);
        let listed = listed.ok_or_else(|| error!(LookupError, "it has no variant `{name}`"))?;
        Variant::open(self, name, listed.as_deref())
    }

    /// The variant that suits this machine best, with each of its files checked. One for the GPU
    /// comes before one for the CPU. Fails with an `OSError` that gives the reason for each if none
    /// fits. Fails if the best is damaged, and does not try another.
    pub fn best(&self) -> Result<Variant> {
        let (mut best, mut refusal) =
            (None, error!(OSError, "the pack has no variant for this machine"));
        let machine = fit::Machine::default();
        for name in self.variant_names() {
            let archs = || {
                let path = self.builds.join(name).join(METADATA);
                Metadata::read(&path).ok().and_then(|(it, _)| it.backend?.archs)
            };
            match machine.rank(name, archs) {
                _ if self.is_one_variant() => return self.variant(name),
                Ok(rank) => best = best.max(Some((rank, name))),
                Err(reason) => refusal = refusal.with_note(format_args!("{name}: {reason}")),
            }
        }
        self.variant(best.ok_or(refusal)?.1)
    }

    /// Fails unless `path` is a file in the pack, or in the store of Hugging Face's cache.
    fn check_inside(&self, path: &Path) -> Result<()> {
        ensure!(
            path.exists(),
            FileNotFoundError,
            "{} is missing: copy the whole pack again",
            path.display()
        );
        let real = path.canonicalize().context(|| path.display().to_string())?;
        // That cache has <cache>/<repository>/snapshots/<revision>/build, with files in `blobs`.
        let snapshots = self.root.ancestors().take(4).find(|it| it.ends_with("snapshots"));
        let in_cache = snapshots.and_then(|it| real.strip_prefix(it.ancestors().nth(2)?).ok());
        let is_blob = in_cache.is_some_and(|it| it.iter().take(2).any(|part| part == "blobs"));
        ensure!(
            real.starts_with(&self.root) || is_blob,
            OSError,
            "{} leads outside the pack, to {}",
            path.display(),
            real.display()
        );
        ensure!(real.is_file(), OSError, "{} is not a regular file", path.display());
        Ok(())
    }
}
