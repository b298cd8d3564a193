//! Saves a set of files, all of them whole or none at all.
//!
//! Each is written beside its place, and only then are they all renamed.

mod draft;
mod finisher;

use draft::Draft;
use finisher::Finisher;
use opdock::{Context, Error, Result, ensure, fail};
use std::fs::File;
use std::path::{Path, PathBuf};

/// The start of each error.
pub fn cannot_save(path: &Path) -> String {
    format!("cannot save {}", path.display())
}

/// Whether the path is a pipe or a device, which is written and never replaced.
pub fn is_stream(path: &Path) -> bool {
    path.metadata().is_ok_and(|old| !old.is_file() && !old.is_dir())
}

/// The canonical path of the file that a save would write. Symbolic links are followed, even to a
/// target that does not exist yet, so that a save never replaces a link.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    const MAX_LINKS: usize = 40;
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let is_folder = path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator);
        let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), is_folder) else {
            fail!(OSError, "it is a folder");
        };
        ensure!(folder.is_dir(), FileNotFoundError, "there is no folder {}", folder.display());
        match path.read_link() {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(folder.canonicalize()?.join(name)),
        }
    }
    fail!(OSError, "it is a loop of symbolic links")
}

/// Fails now if saving to `path` would certainly fail, so that no work is lost.
pub fn check(path: &Path) -> Result<()> {
    draft(path).map(drop)
}

fn draft(path: &Path) -> Result<Option<Draft>> {
    (!is_stream(path)).then(|| Draft::new(resolve(path)?)).transpose()
}

/// Saves one file with what `fill` writes.
pub fn file(path: &Path, mut fill: impl FnMut(&mut File) -> Result<()>) -> Result<()> {
    files(&[path], |_, file| fill(file))
}

/// Saves each file with what `fill` writes, given its position in `paths`.
pub fn files(paths: &[&Path], mut fill: impl FnMut(usize, &mut File) -> Result<()>) -> Result<()> {
    let (mut drafts, mut drafted, mut streams) = (Vec::new(), Vec::new(), Vec::new());
    for (at, path) in paths.iter().enumerate() {
        match draft(path).context(|| cannot_save(path))? {
            Some(draft) => {
                drafts.push(draft);
                drafted.push(at);
            }
            None => streams.push(at),
        }
    }
    let finisher = Finisher::start(&drafts);
    for (draft, &at) in drafts.iter_mut().zip(&drafted) {
        let written = fill(at, &mut draft.file).and_then(|()| Ok(draft.file.sync_all()?));
        written.context(|| cannot_save(paths[at]))?;
    }
    // What a stream has been sent cannot be taken back, so they come last.
    for at in streams {
        let opened = File::create(paths[at]).map_err(Into::into);
        opened.and_then(|mut stream| fill(at, &mut stream)).context(|| cannot_save(paths[at]))?;
    }
    let installed = finisher.install(&drafts);
    installed.map_err(|(at, error)| Error::from(error).prefixed(cannot_save(paths[drafted[at]])))
}
