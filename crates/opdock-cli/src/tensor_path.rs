//! `FILE[:KEY]`, by which an argument names a tensor.

use crate::protected;
use crate::tensor_files::{Archive, Format, cannot_read, npy};
use clap_lex::OsStrExt;
use opdock::internal::listing;
use opdock::{Context, DType, Result, Tensor, ensure, error};
use std::ffi::OsStr;
use std::path::PathBuf;

#[derive(Clone)]
pub struct TensorPath {
    pub file: PathBuf,
    pub key: Option<String>,
}

/// A path from the middle of an argument, where a shell leaves `~/` as it is.
fn path_of(text: &OsStr) -> PathBuf {
    let at_home = text.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    at_home.unwrap_or_else(|| text.into())
}

impl TensorPath {
    /// Both parts may have colons. A key follows a known extension, and of several such readings
    /// the one whose file exists counts.
    pub fn parse(text: &OsStr) -> Result<Self> {
        ensure!(!text.is_empty(), ValueError, "the file's name is missing");
        let whole = path_of(text);
        let parts: Vec<&OsStr> = text.split(":").collect();
        let join = |parts: &[&OsStr]| parts.join(OsStr::new(":"));
        let ends: Vec<usize> =
            (1..parts.len()).filter(|end| Format::of(parts[end - 1].as_ref()).is_some()).collect();
        let file = |end: usize| path_of(&join(&parts[..end]));
        let existing = ends.iter().find(|end| file(**end).is_file());
        let Some(&end) = existing.or(ends.first()).filter(|_| !whole.exists()) else {
            return Ok(Self { file: whole, key: None });
        };
        let (file, key) = (file(end), join(&parts[end..]).into_string());
        ensure!(
            Format::of(&file) != Some(Format::Npy),
            ValueError,
            "a .npy file holds one tensor, so it takes no KEY"
        );
        let key = key.map_err(|_| error!(ValueError, "the KEY is not UTF-8"))?;
        Ok(Self { file, key: Some(key) })
    }

    /// Without a key, a file gives its only tensor or the one called `default_key`, and the key
    /// becomes that tensor's.
    pub fn read(&mut self, default_key: Option<&str>, wants: &[DType]) -> Result<Tensor> {
        let Some(mut archive) = Archive::open(&self.file)? else {
            return npy::read(&self.file, wants).context(|| cannot_read(&self.file));
        };
        // Protect the archive, unless it is one safetensors file, where a save keeps other tensors.
        let shards = archive.shards();
        if shards != [&self.file] {
            protected::add(shards.into_iter().chain([&*self.file]));
        }
        let names = archive.names();
        let choices = self.choices(&names);
        let key = match (self.key.as_deref(), &names[..], default_key) {
            (Some(key), ..) | (None, &[key], _) | (None, _, Some(key)) => key.to_owned(),
            _ => {
                let error = error!(KeyError, "it has {} tensors", names.len()).with_note(choices);
                return Err(error.prefixed(cannot_read(&self.file)));
            }
        };
        let is_known = names.contains(&&*key);
        let tensor = archive.read(self.key.insert(key), wants);
        tensor.map_err(|error| if is_known { error } else { error.with_note(choices) })
    }

    /// Advice for a file in which no tensor was chosen.
    pub fn choices(&self, names: &[&str]) -> String {
        let names = listing(names);
        format!("choose one as {}:KEY; it has {names}", self.file.display())
    }
}
