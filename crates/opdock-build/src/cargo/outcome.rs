//! What Cargo made, and whether it is really up to date.
//!
//! Cargo goes by modification times, so it misses a source that `cp -p`, `tar` or `mv` has
//! replaced, and it does not look at its own output. A record beside the library has the digest of
//! each source and of the library.

use crate::error::Cannot;
use crate::{Result, files, os};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::env::consts::DLL_SUFFIX;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// A package that comes from a folder, and so may be edited.
#[derive(Default)]
struct Package {
    folder: PathBuf,
    /// The modification times of the outputs that Cargo reused.
    reused: Vec<SystemTime>,
}

/// One run of Cargo.
pub(super) struct Outcome {
    pub(super) library: PathBuf,
    is_reused: bool,
    started: SystemTime,
    own_id: String,
    /// By their ids.
    packages: BTreeMap<String, Package>,
    sources: Vec<PathBuf>,
    /// The digests of the library and the sources, by path.
    digests: BTreeMap<String, Option<String>>,
}

fn modified(file: &Path) -> Option<SystemTime> {
    file.metadata().ok()?.modified().ok()
}

impl Outcome {
    pub(super) fn read(messages: &[u8], manifest: &Path, started: SystemTime) -> Result<Self> {
        let (mut packages, mut own) = (BTreeMap::<String, Package>::new(), None);
        for message in serde_json::Deserializer::from_slice(messages).into_iter::<Value>().flatten()
        {
            let id = message["package_id"].as_str().filter(|id| id.contains("path+file:"));
            let (Some(id), Some(made)) = (id, message["filenames"].as_array()) else { continue };
            let mut made = made.iter().filter_map(Value::as_str);
            let is_reused = message["fresh"] == true;
            let path = Path::new(message["manifest_path"].as_str().unwrap_or_default());
            let package = packages.entry(id.to_owned()).or_default();
            package.folder = path.with_file_name("");
            let reused = made.clone().filter(|_| is_reused);
            package.reused.extend(reused.filter_map(|file| modified(file.as_ref())));
            let kinds = message["target"]["crate_types"].as_array();
            if path == manifest && kinds.is_some_and(|kinds| kinds.contains(&"cdylib".into())) {
                let library = made.find(|file| file.ends_with(DLL_SUFFIX));
                own = library.map(|file| (PathBuf::from(file), id.to_owned(), is_reused));
            }
        }
        let Some((library, own_id, is_reused)) = own else {
            fail!("Cargo made no shared library of {}", manifest.display());
        };
        let mut sources =
            prerequisites(&std::fs::read(library.with_extension("d")).unwrap_or_default());
        // Cargo itself tracks the files that build scripts generate.
        sources.retain(|file| file.is_file() && !file.starts_with(library.with_file_name("")));
        let digest = |file: &PathBuf| (file.display().to_string(), files::contents(file));
        let digests = sources.iter().chain([&library]).map(digest).collect();
        Ok(Self { library, is_reused, started, own_id, packages, sources, digests })
    }

    pub(super) fn inputs(&self) -> Vec<PathBuf> {
        let folders = self.packages.values().map(|package| &package.folder);
        let manifests =
            folders.flat_map(|at| ["Cargo.toml", "Cargo.lock"].map(|name| at.join(name)));
        manifests.filter(|file| file.is_file()).chain(self.sources.iter().cloned()).collect()
    }

    fn record_path(&self) -> PathBuf {
        self.library.with_extension("opdock-v1.json")
    }

    /// Records the digests of the library and its sources, for `stale_packages` to compare.
    pub(super) fn record(&self) -> Result<()> {
        let text = serde_json::json!(self.digests).to_string();
        let path = self.record_path();
        if std::fs::read_to_string(&path).is_ok_and(|old| old == text) {
            return Ok(());
        }
        std::fs::write(&path, text).cannot("write", &path)
    }

    /// The ids of the packages that may not have been built from what their sources now hold.
    /// Unless `is_lone`, any of them may include a file that lies outside them all.
    pub(super) fn stale_packages(&self, is_lone: bool) -> BTreeSet<&str> {
        let record = std::fs::read(self.record_path()).unwrap_or_default();
        let record: Value = serde_json::from_slice(&record).unwrap_or_default();
        let recorded_at = modified(&self.record_path());
        let is_as_recorded = |file: &Path| {
            let name = file.display().to_string();
            record[&name].as_str().map(|old| Some(old) == self.digests[&name].as_deref())
        };

        let mut stale = BTreeSet::new();
        if self.is_reused && is_as_recorded(&self.library) != Some(true) {
            stale.insert(&*self.own_id);
        }
        for file in &self.sources {
            let (claimed, changed) = (modified(file), os::changed(file));
            let is_replaced =
                is_as_recorded(file) == Some(false) && (self.is_reused || claimed <= recorded_at);
            let is_edited_meanwhile =
                changed.is_some_and(|at| (self.started..SystemTime::now()).contains(&at));
            let is_backdated_past =
                |made: &SystemTime| claimed <= Some(*made) && Some(*made) < changed;
            let users = self.users(file, is_lone).filter(|(_, package)| {
                is_replaced || is_edited_meanwhile || package.reused.iter().any(is_backdated_past)
            });
            stale.extend(users.map(|(id, _)| id.as_str()));
        }
        stale
    }

    /// The packages that a source may be part of.
    fn users(&self, file: &Path, is_lone: bool) -> impl Iterator<Item = (&String, &Package)> {
        let leaves_its_folder = file.components().any(|part| part.as_os_str() == "..");
        let around = self.packages.iter().filter(|(_, package)| file.starts_with(&package.folder));
        let nearest = around.max_by_key(|(_, package)| package.folder.as_os_str().len());
        let only = nearest.map(|(id, _)| id).or(is_lone.then_some(&self.own_id));
        let only = only.filter(|_| is_lone || !leaves_its_folder);
        self.packages.iter().filter(move |(id, _)| only.is_none_or(|only| only == *id))
    }
}

/// The files after the colon of the Make rule that Cargo writes. It escapes only spaces.
fn prerequisites(rule: &[u8]) -> Vec<PathBuf> {
    let rule = String::from_utf8_lossy(rule).replace("\\ ", "\0");
    let names = rule.trim_end_matches('\n').split(' ').skip(1);
    names.map(|name| name.replace('\0', " ").into()).collect()
}
