//! Finds and checks the libraries that a library needs.

use super::{support, torch};
use crate::os::{self, Dependency, LibraryFile, Place};
use foldhash::HashSet;
use opdock_core::{Context, Result};
use std::path::PathBuf;

/// Finds `library`'s dependencies that are not in `seen`, each with the search folders it inherits.
/// `extension` is the library that is being loaded, if that is an extension of PyTorch.
fn visit(
    library: &LibraryFile,
    extension: Option<&LibraryFile>,
    folders: Vec<PathBuf>,
    seen: &mut HashSet<Vec<u8>>,
) -> Result<Vec<(Dependency, Vec<PathBuf>)>> {
    let find = |name: &[u8]| {
        let place = os::find_dependency(name, library, &folders)?;
        let own = os::find_own_dependency(name, library, &folders);
        let name = String::from_utf8_lossy(name).into_owned();
        let instead = extension.and_then(|it| torch::place_of(&name, it, &place));
        let (place, own) = instead.map_or((place, own), |place| (place, None));
        let file = match &place {
            Place::File(path) => {
                Some(LibraryFile::open(path).context(|| format!("it needs {name}"))?)
            }
            // What a support library needs may have been rebuilt as well.
            _ => support::path_of_loaded(&place)
                .or_else(|| own.clone().filter(|path| support::lies_beside(path, library)))
                .and_then(|path| LibraryFile::open(own.as_ref().unwrap_or(&path)).ok()),
        };
        Ok((Dependency { name, place, own, file }, folders.clone()))
    };
    library.needed().filter(|name| seen.insert(name.to_vec())).map(find).collect()
}

/// `library`'s dependencies, breadth first, without descending into loaded system libraries.
/// Each file that would be loaded is checked as the library itself was.
pub(super) fn find(library: &LibraryFile) -> Result<Vec<Dependency>> {
    let mut seen = HashSet::default();
    let extension = Some(library).filter(|it| torch::is_extension(it));
    let mut found = visit(library, extension, os::inherited_folders(library, true), &mut seen)?;
    let mut next = 0;
    while let Some((needed, inherited)) = found.get(next) {
        if let Some(file) = &needed.file {
            let folders = [os::inherited_folders(file, false), inherited.clone()].concat();
            found.extend(visit(file, extension, folders, &mut seen)?);
        }
        next += 1;
    }
    Ok(found.into_iter().map(|(needed, _)| needed).collect())
}
