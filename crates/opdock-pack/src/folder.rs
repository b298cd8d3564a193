//! Writes a pack, whole or not at all.

use crate::Packed;
use crate::variant::{VariantFiles, json};
use opdock::packs::{FORMAT, INDEX, Index, METADATA, Pack, sha256_hex};
use opdock::{Context, Result, ensure, error};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

/// By their paths in the pack.
pub(crate) type Contents<'a> = BTreeMap<String, Cow<'a, [u8]>>;

/// All the files of a pack with these variants.
pub(crate) fn contents<'a>(
    variants: impl IntoIterator<Item = (&'a String, &'a VariantFiles)>,
) -> Result<Contents<'a>> {
    let mut index = Index { format: FORMAT, variants: BTreeMap::new() };
    let mut all = Contents::new();
    for (variant, VariantFiles { files, .. }) in variants {
        index.variants.insert(variant.clone(), sha256_hex(&files[METADATA]));
        all.extend(files.iter().map(|(name, it)| (format!("build/{variant}/{name}"), it.into())));
    }
    all.insert(format!("build/{INDEX}"), json(&index)?.into());
    Ok(all)
}

/// Puts `new` in the place of `old`, which ends up beside where `new` was.
fn swap(new: &Path, old: &Path) -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        if renameat_with(CWD, new, CWD, old, RenameFlags::EXCHANGE).is_ok() {
            return Ok(());
        }
    }
    // Network file systems cannot exchange two folders.
    let aside = new.with_file_name("old");
    fs::rename(old, &aside)?;
    fs::rename(new, old).inspect_err(|_| _ = fs::rename(&aside, old))
}

/// All of `build` is replaced, so any other file in it would be lost.
fn check_no_strays(pack: &Path, folder: &str, own: &Contents<'_>) -> Result<()> {
    for entry in pack.join(folder).read_dir()? {
        let entry = entry?;
        let name = format!("{folder}/{}", entry.file_name().to_string_lossy());
        if name.ends_with("/__pycache__") || name.ends_with("/.DS_Store") {
            continue;
        } else if entry.file_type()?.is_dir() {
            check_no_strays(pack, &name, own)?;
        } else {
            ensure!(
                own.contains_key(&name),
                FileExistsError,
                "{name} is no part of the pack: move it elsewhere"
            );
        }
    }
    Ok(())
}

/// The pack that is in a folder, if that has a `build`.
fn existing(folder: &Path) -> Result<Option<Packed>> {
    let builds = folder.join("build");
    if !builds.exists() {
        return Ok(None);
    }
    let foreign = || {
        error!(FileExistsError, "it has a `build` that opdock did not write: choose another folder")
    };
    let pack = builds.join(INDEX).exists().then(|| Pack::open(folder)).ok_or_else(foreign)?;
    let packed = pack.and_then(|it| Packed::of_pack(&it));
    let packed = packed
        .context(|| "the pack that is there must be mended or removed")?
        .ok_or_else(foreign)?;
    check_no_strays(folder, "build", &contents(&packed.variants)?)?;
    Ok(Some(packed))
}

impl Packed {
    /// Adds its variants to the pack in a folder, or makes that. One of the same name is replaced.
    /// The result is the SHA-256 that pins the pack.
    ///
    /// Fails if the folder cannot be written, or has another plugin or version, a damaged pack or
    /// other files in its `build`. Nothing has then changed.
    pub fn write(&self, folder: impl AsRef<Path>) -> Result<String> {
        let folder = folder.as_ref();
        let existed = folder.exists();
        let written =
            self.try_write(folder).context(|| format!("cannot write {}", folder.display()));
        written.inspect_err(|_| _ = (!existed).then(|| fs::remove_dir(folder)))
    }

    fn try_write(&self, folder: &Path) -> Result<String> {
        fs::create_dir_all(folder)?;
        let in_turn = File::open(folder)?;
        in_turn.lock()?;

        let old = existing(folder)?;
        if let Some(Self { name, version, .. }) = &old {
            ensure!(
                (name, version) == (&self.name, &self.version),
                FileExistsError,
                "it has {name} {version}, and this is {} {}: choose another folder, or remove this one",
                self.name,
                self.version
            );
        }
        let all: BTreeMap<_, _> =
            old.iter().flat_map(|it| &it.variants).chain(&self.variants).collect();
        let contents = contents(all)?;

        let draft = tempfile::Builder::new().prefix(".opdock-pack-").tempdir_in(folder)?;
        for (name, bytes) in &contents {
            let path = draft.path().join(name);
            fs::create_dir_all(path.with_file_name(""))?;
            let mut file = File::create(path)?;
            file.write_all(bytes).and_then(|()| file.sync_all())?;
        }
        let (new, builds) = (draft.path().join("build"), folder.join("build"));
        if old.is_some() { swap(&new, &builds) } else { fs::rename(new, builds) }?;
        Ok(sha256_hex(&contents[&format!("build/{INDEX}")]))
    }
}
