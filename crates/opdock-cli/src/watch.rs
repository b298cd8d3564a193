//! `--watch`: runs the command again whenever its library changes.
//!
//! Each run is a process of its own. So the watch outlives a kernel that crashes, and a new build
//! may change anything, even the layout of a type.

use crate::{Launch, output};
use opdock::packs::INDEX;
use opdock::{Context, Result, Watcher};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

const POLL: Duration = Duration::from_millis(200);
const HEADERS: [&str; 6] = ["h", "hh", "hpp", "hxx", "cuh", "inc"];

/// Returns only if watching fails.
pub fn rerun_on_change(library: &Path) -> Result<()> {
    let mut arguments = Launch::current().arguments.clone();
    _ = arguments.iter().position(|argument| argument == "--watch").map(|at| arguments.remove(at));
    // The program is found once, as it may be replaced while it watches.
    let mut command = Launch::current().command()?;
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
    if crate::library::is_source(library) {
        loop {
            let before = sources(library);
            run()?;
            while sources(library) == before {
                std::thread::sleep(POLL);
            }
            // An editor may save in several steps.
            std::thread::sleep(POLL);
        }
    }
    let (sender, changes) = mpsc::sync_channel(1);
    // Packing again writes a new index.
    let file = if library.is_dir() { library.join("build").join(INDEX) } else { library.into() };
    let _watcher = Watcher::new(file, move || _ = sender.try_send(()))?;
    run()?;
    changes.iter().try_for_each(|()| run())
}

/// When each source and header was written: all under a folder, or those beside a file.
fn sources(library: &Path) -> Vec<(PathBuf, SystemTime)> {
    let library = std::path::absolute(library).unwrap_or_default();
    let is_deep = library.is_dir();
    let mut folders = vec![if is_deep { library } else { library.with_file_name("") }];
    let mut found = Vec::new();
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
                found.extend(
                    path.metadata().and_then(|file| file.modified()).map(|time| (path, time)),
                );
            }
        }
    }
    found.sort();
    found
}
