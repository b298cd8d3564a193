//! Copies of libraries that nothing overwrites.
//!
//! They are files in the cache, named by their contents. So processes share their pages, and a
//! profiler finds their symbols. Without a usable cache, a copy is a file in memory.

use super::Source;
use memmap2::{Mmap, MmapOptions};
use opdock_core::{Context, Result};
use sha2::{Digest, Sha256};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

const FOLDER: &str = "copies-v1";

/// What the copies may take together before those that no process uses are removed.
const BUDGET: u64 = 1 << 30;
/// A smaller file counts as this much, which also bounds their number.
const LEAST_SIZE: u64 = 1 << 20;

/// Bytes that take the place of a file's own, from an offset on.
#[derive(Default)]
pub(super) struct Patch {
    pub(super) offset: u64,
    pub(super) bytes: Vec<u8>,
}

/// A library's contents, as they are to be copied.
struct Contents<'a> {
    source: &'a Source,
    patch: &'a Patch,
}

impl Contents<'_> {
    fn for_each_chunk(&self, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let Patch { offset, bytes } = self.patch;
        let mut start = 0;
        self.source.for_each_chunk(|chunk| {
            let end = start + chunk.len() as u64;
            let [from, to] = [*offset, offset + bytes.len() as u64].map(|at| at.clamp(start, end));
            visit(&chunk[..(from - start) as usize]);
            if from < to {
                visit(&bytes[(from - offset) as usize..(to - offset) as usize]);
            }
            visit(&chunk[(to - start) as usize..]);
            start = end;
        })
    }

    fn sha256(&self) -> Result<String> {
        if self.patch.bytes.is_empty() {
            return self.source.sha256().map(str::to_owned);
        }
        let mut hasher = Sha256::new();
        self.for_each_chunk(|chunk| hasher.update(chunk))?;
        Ok(format!("{:x}", hasher.finalize()))
    }

    fn write_to(&self, mut file: &File) -> Result<()> {
        let mut written = Ok(());
        self.for_each_chunk(|chunk| {
            if written.is_ok() {
                written = file.write_all(chunk);
            }
        })?;
        Ok(written?)
    }
}

/// A copy in the cache. Pruning leaves it alone while this lives.
pub(crate) struct Stored {
    pub(crate) path: PathBuf,
    /// A mapping keeps the file's lock, and takes no descriptor.
    _lock: Mmap,
}

/// A copy that is open, and whose SHA-256 has been checked.
pub(crate) struct Snapshot {
    pub(crate) source: Source,
    pub(crate) stored: Option<Stored>,
}

impl Snapshot {
    /// `name` shows in the process's memory map.
    pub(crate) fn of(source: &Source, name: &OsStr) -> Result<Self> {
        Self::variant(source, name, &Patch::default(), |_| 0)
    }

    /// A patched copy. `instance` gets its SHA-256, and picks one of the files with those contents.
    pub(super) fn variant(
        source: &Source,
        name: &OsStr,
        patch: &Patch,
        instance: impl FnOnce(&str) -> u64,
    ) -> Result<Self> {
        let contents = Contents { source, patch };
        let sha256 = contents.sha256()?;
        let label: String = name.to_string_lossy().chars().take(48).collect();
        let file_name = format!("{}-{}-{label}", &sha256[..32], instance(&sha256));
        let snapshot = Self::in_cache(&contents, &sha256, &file_name).or_else(|why| {
            log!(DEBUG, "the copy of {label} is kept in memory: {why}");
            let file = super::unnamed_file(&label)?;
            contents.write_to(&file).context(|| "cannot copy it")?;
            Source::new(file).map(|source| Self { source, stored: None })
        })?;
        let is_whole = snapshot.source.sha256()? == sha256;
        is_whole
            .then_some(snapshot)
            .ok_or_else(|| super::unfinished("it changed while it was being read"))
    }

    fn in_cache(contents: &Contents<'_>, sha256: &str, name: &str) -> Result<Self> {
        let folder = opdock_cache::folder(FOLDER)?;
        let path = folder.join(name);
        let is_whole = |source: &Source| source.sha256().is_ok_and(|found| found == sha256);
        let source = match open_locked(&path).ok().filter(is_whole) {
            Some(source) => source,
            None => {
                make_room(&folder, contents.source.metadata.len());
                write_whole(&path, contents)?;
                open_locked(&path)?
            }
        };
        _ = source.file.set_modified(SystemTime::now());
        // SAFETY: the mapping is never read. It is executable so that a `noexec` mount fails.
        let lock = unsafe { MmapOptions::new().len(1).map_exec(&source.file) }?;
        Ok(Self { source, stored: Some(Stored { path, _lock: lock }) })
    }
}

fn open_locked(path: &Path) -> Result<Source> {
    let file = super::open_file(path)?;
    // Without the lock, the worst case is that another process unlinks the copy while it is in use.
    _ = file.try_lock_shared();
    Source::new(file)
}

fn write_whole(path: &Path, contents: &Contents<'_>) -> Result<()> {
    let mut partial = OsString::from(path);
    partial.push(format!(".{}.part", std::process::id()));
    let file = File::create_new(&partial)?;
    let written = contents.write_to(&file).and_then(|()| Ok(fs::rename(&partial, path)?));
    written.inspect_err(|_| _ = fs::remove_file(&partial))
}

/// Removes the copies that have been unused for longest. It looks before a process's first copy,
/// and then each time that the process has written a quarter of the budget.
fn make_room(folder: &Path, wanted: u64) {
    static WRITTEN: AtomicU64 = AtomicU64::new(BUDGET);
    if WRITTEN.fetch_add(wanted.max(LEAST_SIZE), Ordering::Relaxed) < BUDGET / 4 {
        return;
    }
    WRITTEN.store(0, Ordering::Relaxed);
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len().max(LEAST_SIZE), entry.path()))
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let by_age: std::collections::BTreeSet<_> = entries.filter_map(describe).collect();
    let mut total = 0;
    for (_, size, path) in by_age.iter().rev() {
        total += size;
        if total > BUDGET && File::open(path).is_ok_and(|file| file.try_lock().is_ok()) {
            _ = fs::remove_file(path);
        }
    }
}
