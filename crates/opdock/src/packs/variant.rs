//! One build in a pack, and the checks of its files.

use super::Pack;
use super::format::{Digest, INDEX, METADATA, Metadata, check_relative};
use crate::internal::listing;
use crate::{Context, Error, Result, ensure, error, fail};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest as _, Sha256, Sha512};
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

/// A pack's build for one kind of machine, whose files have been checked.
#[derive(Clone, Debug)]
pub struct Variant {
    folder: PathBuf,
    /// The same folder, relative to the one by which the pack was named.
    within_pack: PathBuf,
    metadata: Metadata,
    /// The SHA-256 of each file in hex, by its path in the folder.
    files: BTreeMap<PathBuf, String>,
    sha256: String,
}

fn changed(path: &Path) -> Error {
    error!(ValueError, "{} does not match its digest", path.display()).with_note(
        "it has been cut short or changed, if only in its line endings: copy the pack again",
    )
}

fn is_library(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // Archives from macOS have a file of attributes, with this prefix, beside each file.
    (name.ends_with(".so") || name.contains(".so.")) && !name.starts_with("._")
}

/// The libraries in a folder and below it.
fn libraries_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true => found.extend(libraries_in(&entry.path())?),
            false => found.extend(Some(entry.path()).filter(|it| is_library(it))),
        }
    }
    Ok(found)
}

/// A file's SHA-256 in hex, and in base64 the digest that a variant lists, both of the same bytes.
fn digests(path: &Path, algorithm: &str) -> Result<(String, String)> {
    let (mut short, mut long) = match algorithm {
        "sha256" => (Sha256::new(), None),
        "sha512" => (Sha256::new(), Some(Sha512::new())),
        _ => fail!(ValueError, "its digest has the unknown algorithm `{algorithm}`"),
    };
    let mut file = BufReader::with_capacity(1 << 16, std::fs::File::open(path)?);
    while let chunk @ [_, ..] = file.fill_buf()? {
        short.update(chunk);
        long.iter_mut().for_each(|it| it.update(chunk));
        let length = chunk.len();
        file.consume(length);
    }
    let short = short.finalize();
    let listed = long.map_or(short.to_vec(), |it| it.finalize().to_vec());
    Ok((format!("{short:x}"), BASE64_STANDARD.encode(listed)))
}

impl Variant {
    /// `listed` is the SHA-256 that the index has for its metadata.
    pub(super) fn open(pack: &Pack, name: &str, listed: Option<&str>) -> Result<Self> {
        let folder = pack.builds.join(name);
        let path = folder.join(METADATA);
        pack.check_inside(&path)?;
        let (metadata, sha256) = Metadata::read(&path)?;
        if listed.is_some_and(|listed| listed != sha256) {
            return Err(changed(&path));
        }
        ensure!(
            listed.is_some() || metadata.opdock.is_none() || pack.is_one_variant(),
            FileNotFoundError,
            "{} is missing: copy the whole pack again, or name the folder of one variant",
            pack.builds.join(INDEX).display()
        );

        let mut files = BTreeMap::new();
        let mut add = |name: &Path, algorithm: &str, expected: Option<&String>| {
            let path = folder.join(name);
            pack.check_inside(&path)?;
            let (sha256, found) =
                digests(&path, algorithm).context(|| format!("cannot read {}", path.display()))?;
            files.insert(name.to_owned(), sha256);
            if expected.is_none_or(|it| *it == found) { Ok(()) } else { Err(changed(&path)) }
        };
        for library in libraries_in(&folder)? {
            let name = library.strip_prefix(&folder).unwrap_or(&library);
            match &metadata.digest {
                // The system's loader might take it for a dependency.
                Some(Digest { files, .. }) => ensure!(
                    files.keys().any(|it| Path::new(it) == name),
                    ValueError,
                    "{} is not among the files that were packed: remove it",
                    library.display()
                ),
                None => add(name, "sha256", None)?,
            }
        }
        if let Some(Digest { algorithm, files }) = &metadata.digest {
            for (name, digest) in files {
                check_relative(name, &path)?;
                add(name.as_ref(), algorithm, Some(digest))?;
            }
        }
        let within_pack = folder.strip_prefix(&pack.root).unwrap_or(&folder).to_owned();
        let sha256 = pack.sha256.clone().unwrap_or(sha256);
        Ok(Self { folder: folder.canonicalize()?, within_pack, metadata, files, sha256 })
    }

    /// Its folder, without symbolic links.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn within_pack(&self) -> &Path {
        &self.within_pack
    }

    #[doc(hidden)]
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The plugin's name, if the metadata has one.
    pub fn plugin_name(&self) -> Option<String> {
        let own = self.metadata.opdock.as_ref().map(|own| own.name.clone());
        Some(own.unwrap_or_else(|| self.metadata.name.replace('-', "_")))
            .filter(|it| !it.is_empty())
    }

    /// The hash that pins the pack: that of its index or, if it has none, of this one's metadata.
    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    pub(crate) fn check_pin(&self, pinned: &str) -> Result<()> {
        let has_digests = self.metadata.digest.is_some();
        ensure!(has_digests, ValueError, "the pack has no digests, so it cannot be pinned");
        let actual = self.sha256();
        ensure!(actual == pinned, ValueError, "its SHA-256 is {actual}, but {pinned} was pinned");
        Ok(())
    }

    /// The paths of its files within its folder, without the metadata.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().map(PathBuf::as_path)
    }

    /// Its manifest or, if it has none, its library. Fails with a `ValueError` if that was not
    /// packed, or if another tool wrote the variant, and it has no library or several.
    pub fn entry(&self) -> Result<PathBuf> {
        if let Some(own) = &self.metadata.opdock {
            let entry = self.folder.join(&own.entry);
            return self.sha256_of(&entry).map(|_| entry);
        }
        let libraries: Vec<_> = self.files().filter(|it| is_library(it)).collect();
        let is_named = |path: &&&Path| {
            path.file_name().is_some_and(|it| it.to_string_lossy().contains(&self.metadata.id))
        };
        let named: Vec<_> = libraries.iter().filter(is_named).collect();
        match (&libraries[..], &named[..]) {
            ([one], _) | (_, &[one]) => Ok(self.folder.join(one)),
            _ => fail!(
                ValueError,
                "{} must have one library, but has: {}",
                self.folder.display(),
                listing(libraries.iter().map(|it| it.to_string_lossy()))
            ),
        }
    }

    /// The SHA-256 that one of its files must have. Fails with a `ValueError` if `path` was not
    /// packed.
    pub fn sha256_of(&self, path: &Path) -> Result<&str> {
        let listed = path.strip_prefix(&self.folder).ok().and_then(|it| self.files.get(it));
        listed.map(String::as_str).ok_or_else(|| {
            error!(ValueError, "{} is not among the files that were packed", path.display())
        })
    }

    /// Fails unless what has been read from `path`, and has this SHA-256, is what was packed.
    #[doc(hidden)]
    pub fn check(&self, path: &Path, sha256: &str) -> Result<()> {
        if self.sha256_of(path)? == sha256 { Ok(()) } else { Err(changed(path)) }
    }
}
