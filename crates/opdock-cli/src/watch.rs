//! `--watch`: runs the command again whenever its library changes.
//!
//! Each run is a process of its own. So the watch outlives a kernel that crashes, and a new build
//! may change anything, even the layout of a type.

use crate::{CommandLine, output};
use opdock::packs::INDEX;
use opdock::plugins::{InstallOptions, Located, is_manifest};
use opdock::{Context, Result, Watcher};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

const HEADERS: [&str; 6] = ["h", "hh", "hpp", "hxx", "cuh", "inc"];

/// Returns only if watching fails.
pub fn rerun_on_change(library: &Path) -> Result<()> {
    let mut arguments = CommandLine::current().arguments.clone();
    _ = arguments.iter().position(|argument| argument == "--watch").map(|at| arguments.remove(at));
    // The program is found once, as it may be replaced while it watches.
    let mut command = CommandLine::current().command()?;
    command.args(&arguments).env("OPDOCK_SNAPSHOT", "1");
    let mut run = || -> Result<()> {
        let status = command.status();
        let status =
            status.context(|| format!("cannot run {}", command.get_program().display()))?;
        if status.code().is_none() {
            output::note(format_args!("error: the call ended with {status}"));
        }
        output::note(format_args!("watching {} (Ctrl-C stops)", library.display()));
        Ok(())
    };
    let (sender, changes) = mpsc::sync_channel(1);
    let on_change = move || _ = sender.try_send(());
    let path = std::path::absolute(library)?;
    let _watcher = match opdock_pack::is_source(&path) {
        true => Watcher::of_files(move || sources(&path), on_change),
        // Packing again writes a new index.
        false if path.is_dir() => Watcher::new(path.join("build").join(INDEX), on_change),
        false if is_manifest(&path) => Watcher::of_files(move || with_library(&path), on_change),
        false => Watcher::new(path, on_change),
    }?;
    run()?;
    changes.iter().try_for_each(|()| run())
}

/// A manifest and, while that is valid, its main library.
fn with_library(manifest: &Path) -> BTreeSet<PathBuf> {
    let located = Located::open(manifest, &InstallOptions::new());
    located.map(|it| it.library()).into_iter().chain([manifest.into()]).collect()
}

/// The sources and headers under a folder, or beside a file.
fn sources(library: &Path) -> BTreeSet<PathBuf> {
    let is_deep = library.is_dir();
    let mut folders = vec![if is_deep { library.into() } else { library.with_file_name("") }];
    let mut found = BTreeSet::new();
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let (path, name) = (entry.path(), entry.file_name());
            let is_header =
                path.extension().is_some_and(|own| HEADERS.iter().any(|known| own == *known));
            if name.as_encoded_bytes().starts_with(b".") || name == "target" {
                continue;
            } else if path.is_dir() {
                folders.extend((is_deep && !path.is_symlink()).then_some(path));
            } else if is_header || opdock_build::is_source(&path) {
                found.insert(path);
            }
        }
    }
    found
}
