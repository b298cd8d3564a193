//! Finds the files behind the path that a plugin is installed by. None of its code is run.

use super::{InstallOptions, source};
use crate::ops::Manifest;
use crate::packs::{Pack, Variant, sha256_hex};
use crate::{Context, Result};
use std::path::{Path, PathBuf};

/// A library, a manifest, or the variant of a pack that suits this machine.
#[doc(hidden)]
pub struct Located {
    /// The path that was given, made absolute.
    pub(super) named: PathBuf,
    /// The manifest or the library, in its real folder.
    pub(super) entry: PathBuf,
    /// With its text, if it is a file.
    pub(super) manifest: Option<(Manifest, Vec<u8>)>,
    pub variant: Option<Variant>,
}

/// Resolves the links in `path`'s folder, since one such as `current` may later point elsewhere.
pub(super) fn in_real_folder(path: &Path) -> Option<PathBuf> {
    let folder = path.parent().filter(|_| cfg!(unix))?.canonicalize().ok()?;
    Some(folder.join(path.file_name()?))
}

/// `libmy.kernels.so.1` gives `my`.
pub fn name_of_file(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.split('.').find(|part| !part.is_empty()).unwrap_or_default();
    let stem =
        stem.strip_prefix("lib").filter(|rest| !rest.is_empty() && *rest != "rary").unwrap_or(stem);
    stem.replace(|c: char| !c.is_alphanumeric() && c != '-', "_")
}

impl Located {
    pub fn open(path: &Path, options: &InstallOptions) -> Result<Self> {
        let named = std::path::absolute(path)?;
        let variant = named.is_dir().then(|| Pack::open(&named)?.best()).transpose()?;
        let entry = match &variant {
            Some(variant) => {
                options.load.pinned().map_or(Ok(()), |pinned| variant.check_pin(pinned))?;
                variant.entry()?
            }
            None => {
                in_real_folder(&named).filter(|_| options.moved.is_none()).unwrap_or(named.clone())
            }
        };
        let read = || source::read_file(options.locate(&entry)?);
        let manifest = source::is_manifest(&entry).then(read).transpose()?;
        if let (Some(variant), Some((_, text))) = (&variant, &manifest) {
            variant.check(&entry, &sha256_hex(text))?;
        }
        Ok(Self { named, entry, manifest, variant })
    }

    /// The plugin's name, if that is known without a look into its library.
    pub(super) fn name(&self) -> Option<String> {
        let of_manifest = self.manifest.as_ref().map(|(it, _)| it.name.clone());
        of_manifest.or_else(|| self.variant.as_ref()?.plugin_name())
    }

    pub(super) fn name_in_library(&self) -> Result<String> {
        let manifest = source::from_library(&self.entry)?;
        Ok(manifest.map_or_else(|| name_of_file(&self.entry), |it| it.name))
    }

    /// Its manifest, from a file or a library. An error names a bare library by `given`.
    pub fn read_manifest(&self, given: &Path) -> Result<Option<Manifest>> {
        match (&self.manifest, &self.variant) {
            (Some((manifest, _)), _) => Ok(Some(manifest.clone())),
            (None, Some(_)) => source::from_library(&self.entry),
            (None, None) => source::from_library(given),
        }
    }

    /// The main library.
    pub fn library(&self) -> PathBuf {
        let named = self.manifest.as_ref().and_then(|(it, _)| it.library.as_ref());
        named.map_or(self.entry.clone(), |library| self.entry.with_file_name(library))
    }

    /// The path of `entry` by way of the path that was given, with its links not resolved.
    pub(super) fn way_to_entry(&self) -> PathBuf {
        let in_pack = |variant: &Variant| {
            let name = self.entry.strip_prefix(variant.folder()).ok()?;
            Some(self.named.join(variant.within_pack()).join(name))
        };
        self.variant.as_ref().and_then(in_pack).unwrap_or(self.named.clone())
    }
}

/// The manifest of a pack, in a `.toml` file, or that a library exports. No code of the plugin is
/// run. Fails if a file is unreadable or invalid, or no variant of a pack fits this machine.
pub fn read_manifest(path: impl AsRef<Path>) -> Result<Option<Manifest>> {
    let path = path.as_ref();
    let located = Located::open(path, &InstallOptions::new());
    located.context(|| format!("cannot read {}", path.display()))?.read_manifest(path)
}
