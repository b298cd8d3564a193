//! Finds a plugin's manifest: in a file of its own, or in the symbols of its library.

use crate::ops::Manifest;
use crate::{Context, LibraryFile, Result, ensure};
use std::io::Read;
use std::path::Path;

/// Whether a path is that of a manifest, by its ending.
pub fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

/// A manifest, with the bytes that it was read from.
pub(super) fn read_file(path: &Path) -> Result<(Manifest, Vec<u8>)> {
    ensure!(std::fs::metadata(path)?.is_file(), OSError, "it is not a regular file");
    let mut text = Vec::new();
    // One byte more than a manifest may have is enough to have it refused.
    std::fs::File::open(path)?.take(Manifest::MAX_BYTES as u64 + 1).read_to_end(&mut text)?;
    let manifest = Manifest::parse(&text)?;
    ensure!(
        manifest.library.is_some(),
        ValueError,
        "the key `library` is missing: name the library that has the kernels"
    );
    Ok((manifest, text))
}

pub(super) fn from_symbols(parts: impl IntoIterator<Item = Vec<u8>>) -> Result<Option<Manifest>> {
    // Where symbols have no size, other constants follow the text and its NUL.
    let text = |part: Vec<u8>| part.into_iter().take_while(|byte| *byte != 0).collect::<Vec<u8>>();
    let manifest = Manifest::merge(parts.into_iter().map(text)).context(|| "its manifest")?;
    let is_own = manifest.as_ref().is_none_or(|manifest| manifest.library.is_none());
    ensure!(is_own, ValueError, "a manifest inside a library cannot have the key `library`");
    Ok(manifest)
}

pub(super) fn from_library(path: &Path) -> Result<Option<Manifest>> {
    let file = LibraryFile::open(path)?;
    let read = |suffix: &String| file.variable(&format!("{}{suffix}", Manifest::SYMBOL_PREFIX));
    let parts =
        file.names_after(Manifest::SYMBOL_PREFIX).iter().map(read).collect::<Result<Vec<_>>>();
    let manifest = parts.and_then(|parts| from_symbols(parts.into_iter().flatten()));
    manifest.context(|| format!("cannot read {}", path.display()))
}
