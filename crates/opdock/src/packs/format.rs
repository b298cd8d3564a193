//! The two JSON files of a pack.

#![allow(missing_docs, reason = "the manual describes the format")]

use crate::{Context, Result, ensure, error};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use std::collections::BTreeMap;
use std::path::{Component, Path};

/// The version of what opdock adds to the layout.
pub const FORMAT: u64 = 1;
/// The index's name, in `build`.
pub const INDEX: &str = "opdock.json";
/// The metadata's name, in a variant's folder.
pub const METADATA: &str = "metadata.json";
const MAX_BYTES: u64 = 16 << 20;

/// Lists the variants, so that none can be lost or changed unnoticed.
#[derive(Serialize, Deserialize)]
pub struct Index {
    pub format: u64,
    /// The SHA-256 of each one's metadata, in hex.
    pub variants: BTreeMap<String, String>,
}

/// Describes a variant. All keys but `opdock` are Hugging Face's, whose older kernels lack some.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Metadata {
    pub id: String,
    pub name: String,
    pub version: u64,
    pub license: String,
    pub python_depends: Vec<String>,
    pub backend: Option<Backend>,
    pub digest: Option<Digest>,
    pub opdock: Option<Own>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Backend {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archs: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Digest {
    pub algorithm: String,
    /// In base64, by path within the variant.
    pub files: BTreeMap<String, String>,
}

/// What opdock adds to the metadata.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Own {
    pub format: u64,
    pub name: String,
    pub version: String,
    /// The manifest, or the library if there is none.
    pub entry: String,
}

/// The SHA-256 of `bytes` in hex, which is the form in which a user pins it.
pub fn sha256_hex(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// Parses a JSON file, and gives its SHA-256 too. `format_at` is the JSON pointer to its format.
fn read<T: DeserializeOwned>(path: &Path, format_at: &str) -> Result<(T, String)> {
    let read = || {
        let file = path.metadata()?;
        ensure!(file.is_file(), OSError, "it is not a regular file");
        ensure!(file.len() <= MAX_BYTES, ValueError, "it is over the limit of {MAX_BYTES} bytes");
        let bytes = std::fs::read(path)?;
        let text = str::from_utf8(&bytes).map_err(|_| error!(ValueError, "it is not UTF-8"))?;
        let damaged = |error| error!(ValueError, "it is damaged: {error}");
        let json: serde_json::Value =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(damaged)?;
        // Before anything else, as a newer format may have other keys.
        let format = json.pointer(format_at).and_then(|it| it.as_u64()).unwrap_or(FORMAT);
        let advice = if format > FORMAT { ": upgrade opdock" } else { "" };
        ensure!(
            format == FORMAT,
            ValueError,
            "it has format {format}, and this opdock reads format {FORMAT}{advice}"
        );
        Ok((serde_json::from_value(json).map_err(damaged)?, sha256_hex(&bytes)))
    };
    read().context(|| format!("cannot read {}", path.display()))
}

pub(super) fn check_relative(name: &str, listed_in: &Path) -> Result<()> {
    let is_within = Path::new(name).components().all(|it| matches!(it, Component::Normal(_)));
    ensure!(
        is_within && !name.is_empty(),
        ValueError,
        "{} has the path `{name}`, which leads outside the pack",
        listed_in.display()
    );
    Ok(())
}

impl Index {
    pub(super) fn read(path: &Path) -> Result<(Self, String)> {
        let (index, sha256) = read::<Self>(path, "/format")?;
        index.variants.keys().try_for_each(|name| check_relative(name, path))?;
        Ok((index, sha256))
    }
}

impl Metadata {
    pub(super) fn read(path: &Path) -> Result<(Self, String)> {
        read(path, "/opdock/format")
    }
}
