//! The tensors that a command will save. They are checked before its work, and saved as one set.

use crate::tensor_files::{Format, npy};
use crate::tensor_path::TensorPath;
use crate::{protected, save};
use opdock::safetensors::internal::{self as safetensors, Original};
use opdock::{Context, DType, Result, Tensor, ensure, error, fail};
use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

/// A file, and the positions of the tensors that it gets.
struct Destination {
    path: PathBuf,
    /// `None` for a pipe or a device.
    resolved: Option<PathBuf>,
    contents: Contents,
}

enum Contents {
    Npy(usize),
    Safetensors(Vec<(String, usize)>),
}

#[derive(Default)]
pub struct TensorOutputs {
    destinations: Vec<Destination>,
    count: usize,
}

fn has_contents(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
}

/// The file that is there already, whose other tensors are kept.
fn old_safetensors(path: &Path) -> Result<Option<Original>> {
    let old = has_contents(path).then(|| Original::open(path)).transpose();
    old.map_err(|error| error.with_note("remove it, or choose another file"))
}

/// Without a key, a tensor replaces the file's only one, or is named after a new file.
fn choose_key(place: &TensorPath) -> Result<String> {
    let old = old_safetensors(&place.file)?;
    match (&place.key, &old.as_ref().map(Original::names).unwrap_or_default()[..]) {
        (Some(key), _) if key.is_empty() => fail!(ValueError, "the KEY is missing"),
        (Some(key), _) => Ok(key.clone()),
        (None, []) => Ok(place.file.file_stem().unwrap_or_default().to_string_lossy().into()),
        (None, &[only]) => Ok(only.to_owned()),
        (None, names) => {
            fail!(KeyError, "it has {} tensors\n  {}", names.len(), place.choices(names))
        }
    }
}

/// Fails if a mistyped output path would overwrite a file of another kind with a `.npy` file.
fn check_replaceable_by_npy(file: &Path) -> Result<()> {
    ensure!(
        !has_contents(file) || Format::of(file) == Some(Format::Npy) || npy::is_npy(file),
        FileExistsError,
        "{} is not a .npy file: remove it, or choose another file",
        file.display()
    );
    Ok(())
}

impl TensorOutputs {
    /// Adds an output. Fails now if saving it would certainly fail, or would destroy another file.
    pub fn add(&mut self, place: &TensorPath, dtype: DType, shape: &[usize]) -> Result<()> {
        self.try_add(place, dtype, shape).context(|| save::cannot_save(&place.file))?;
        self.count += 1;
        Ok(())
    }

    fn try_add(&mut self, place: &TensorPath, dtype: DType, shape: &[usize]) -> Result<()> {
        let path = &place.file;
        protected::check(path)?;
        save::check(path)?;
        let resolved = (!save::is_stream(path)).then(|| save::resolve(path)).transpose()?;
        let contents = match Format::of(path) {
            Some(Format::Npz | Format::Index) => {
                fail!(ValueError, "the formats for outputs are .npy and .safetensors")
            }
            Some(Format::Safetensors) => {
                let key = choose_key(place)?;
                safetensors::check_holds(&key, dtype, shape)?;
                Contents::Safetensors(vec![(key, self.count)])
            }
            Some(Format::Npy) | None => {
                npy::check_holds(dtype, shape).map_err(|error| {
                    match safetensors::check_holds("", dtype, shape) {
                        Ok(()) => error.with_note("save it as FILE.safetensors"),
                        Err(_) => error,
                    }
                })?;
                resolved.as_deref().map(check_replaceable_by_npy).transpose()?;
                Contents::Npy(self.count)
            }
        };
        let is_shared = |other: &&mut Destination| resolved.is_some() && other.resolved == resolved;
        let Some(shared) = self.destinations.iter_mut().find(is_shared) else {
            self.destinations.push(Destination { path: path.clone(), resolved, contents });
            return Ok(());
        };
        let clash = error!(ValueError, "two outputs would be saved there");
        let (Contents::Safetensors(all), Contents::Safetensors(new)) =
            (&mut shared.contents, contents)
        else {
            return Err(clash);
        };
        if let Some((key, _)) = all.iter().find(|(key, _)| *key == new[0].0) {
            return Err(clash.with_note(format_args!("both have the KEY `{key}`")));
        }
        all.extend(new);
        Ok(())
    }

    /// Saves the tensors, which are contiguous, on the CPU, and in the order in which they were added.
    pub fn save(&self, tensors: &[&Tensor]) -> Result<()> {
        if self.destinations.is_empty() {
            return Ok(());
        }
        let _locks = self.lock_folders();
        let paths: Vec<&Path> = self.destinations.iter().map(|it| &*it.path).collect();
        save::files(&paths, |at, file| match &self.destinations[at].contents {
            Contents::Npy(position) => npy::encode(file, tensors[*position]),
            Contents::Safetensors(keys) => {
                let named: Vec<_> =
                    keys.iter().map(|(key, at)| (&**key, &**tensors[*at])).collect();
                safetensors::encode(file, &named, old_safetensors(paths[at])?.as_ref())
            }
        })
    }

    /// Commands that add to one file take turns, or each would drop the other's tensor. The lock is
    /// on the folder, as the file is replaced. Some file systems have no such lock.
    fn lock_folders(&self) -> Vec<File> {
        let merged =
            self.destinations.iter().filter(|it| matches!(it.contents, Contents::Safetensors(_)));
        let folders: BTreeSet<_> = merged.filter_map(|it| it.resolved.as_ref()?.parent()).collect();
        let open = folders.into_iter().filter_map(|folder| File::open(folder).ok());
        open.filter(|folder| folder.lock().is_ok()).collect()
    }
}
