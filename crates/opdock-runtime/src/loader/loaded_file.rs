//! A library's file as it was when it was loaded, whatever has become of it since.

use super::fingerprint::{Change, Fingerprint};
use crate::locks::{LoaderLock, lock};
use crate::os::{Mapped, Mapping, Snapshot, Source};
use memmap2::{Mmap, MmapOptions};
use opdock_core::{Context, Result, ensure, error};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

/// The largest file that is hashed or copied into memory when nobody has asked for that.
const SMALL_BYTES: u64 = 16 << 20;

/// What a library's read-only pages are mapped from, from the worst to the best.
const ON_ITS_FILE: u8 = 0;
const IN_MEMORY: u8 = 1;
const ON_A_COPY: u8 = 2;

/// The file of a library that has been loaded.
pub struct LoadedFile {
    path: PathBuf,
    fingerprint: Fingerprint,
    sha256: OnceLock<String>,
    /// `stored` (the copy's path in the cache) and `anchor` are used under the loader's lock.
    stored: Mutex<Option<PathBuf>>,
    anchor: Mutex<Option<Mmap>>,
    /// Set once its writable pages have moved off the file, after which its code can move too.
    mapping: OnceLock<Result<Mapping>>,
    code: AtomicU8,
}

impl LoadedFile {
    /// `source` has just been opened from `path`.
    pub(super) fn new(source: &Source, path: PathBuf) -> Result<Self> {
        Ok(Self {
            path,
            fingerprint: Fingerprint::of(source)?,
            sha256: OnceLock::new(),
            stored: Mutex::default(),
            anchor: Mutex::default(),
            mapping: OnceLock::new(),
            code: ON_ITS_FILE.into(),
        })
    }

    /// The absolute path that it was first loaded by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How many bytes it had.
    pub fn size(&self) -> u64 {
        self.fingerprint.stamp.size
    }

    pub(super) fn identity(&self) -> (u64, u64) {
        self.fingerprint.identity
    }

    pub(super) fn known_sha256(&self) -> Option<&str> {
        self.sha256.get().map(String::as_str)
    }

    pub(super) fn is_small(&self) -> bool {
        self.size() <= SMALL_BYTES
    }

    /// Whether `source`, which has just been opened, has what was loaded.
    pub(super) fn is_in(&self, source: &Source) -> Result<bool> {
        Ok(match self.fingerprint.compare(source)? {
            Change::None => true,
            _ if source.metadata.len() != self.size() => false,
            Change::Touched if self.sha256.get().is_none() => true,
            _ => self.sha256().is_ok_and(|known| source.sha256().is_ok_and(|it| it == known)),
        })
    }

    /// Opens the file again, and fails unless it is as it was.
    pub(super) fn open_unchanged(&self) -> Result<Source> {
        let gone =
            |how| error!(OSError, "{} has been {how} since it was loaded", self.path.display());
        let source = Source::open(&self.path).map_err(|_| gone("deleted"))?;
        let is_same = match self.sha256.get() {
            Some(_) => self.is_in(&source)?,
            None => self.fingerprint.compare(&source)? != Change::Written,
        };
        is_same.then_some(source).ok_or_else(|| gone("replaced"))
    }

    /// Its SHA-256, in hex. Fails if it was not installed or copied, and its file has changed
    /// before this was first asked.
    pub fn sha256(&self) -> Result<&str> {
        if let Some(known) = self.sha256.get() {
            return Ok(known);
        }
        let sha256 = self.open_unchanged()?.sha256()?.to_owned();
        Ok(self.sha256.get_or_init(|| sha256))
    }

    /// Its contents, of which a copy is kept from now on. Fails if the file has changed, and the
    /// cache has no copy.
    pub fn contents(&self) -> Result<Vec<u8>> {
        let mut contents = Vec::new();
        contents
            .try_reserve_exact(self.size() as usize)
            .map_err(|it| error!(MemoryError, "{it}"))?;
        self.copy()?.for_each_chunk(|chunk| contents.extend_from_slice(chunk))?;
        Ok(contents)
    }

    /// A copy that nothing overwrites.
    fn copy(&self) -> Result<Source> {
        let _in_turn = LoaderLock::acquire();
        let stored = lock(&self.stored).as_ref().and_then(|it| Source::open(it).ok());
        let is_whole = |copy: &Source| copy.sha256().ok() == self.known_sha256();
        stored.filter(is_whole).map_or_else(|| self.keep_copy(&self.open_unchanged()?), Ok)
    }

    /// Copies `original`, which is this file. The caller holds the loader's lock.
    pub(super) fn keep_copy(&self, original: &Source) -> Result<Source> {
        let Snapshot { source, stored } =
            Snapshot::of(original, self.path.file_name().unwrap_or_default())?;
        let sha256 = source.sha256()?;
        let is_same = self.sha256.get_or_init(|| sha256.to_owned()) == sha256;
        ensure!(is_same, OSError, "{} has been replaced since it was loaded", self.path.display());
        *lock(&self.stored) = stored.map(|stored| stored.path);
        Ok(source)
    }

    /// Notes that it runs from a copy.
    pub(super) fn set_copied(&self) {
        self.code.store(ON_A_COPY, Relaxed);
    }

    /// Records its mapping from `source`, or why its writable pages could not move off that file.
    pub(super) fn set_mapping(&self, mapped: Mapped, source: &Source) {
        let Mapped { mapping, detached: Some(detached), .. } = mapped else { return };
        // The system's loader identifies a library by its inode. This mapping keeps the inode from
        // being reused once the other pages have moved, or a new file would be taken for this one.
        // SAFETY: the mapping is never read.
        let anchor = unsafe { MmapOptions::new().len(1).map_copy_read_only(&source.file) };
        let anchored = anchor.map(|anchor| *lock(&self.anchor) = Some(anchor));
        _ = self.mapping.set(anchored.map_err(Into::into).and(detached).map(|()| mapping));
    }

    /// Whether [`LoadedFile::protect`] can move it off its file. It cannot if another part of the
    /// program loaded the library, as its writable pages may be in use.
    pub(super) fn can_be_protected(&self) -> bool {
        self.code.load(Relaxed) == ON_A_COPY || self.mapping.get().is_some_and(Result::is_ok)
    }

    /// Hashes it, and moves its read-only pages onto a copy. The caller holds the loader's lock.
    pub(super) fn protect(&self, copy: Option<Source>) -> Result<()> {
        if self.code.load(Relaxed) == ON_A_COPY {
            return Ok(());
        }
        let Some(mapping) = self.mapping.get() else { return self.sha256().map(drop) };
        let protect = || {
            let copy = copy.map_or_else(|| self.copy(), Ok)?;
            // SAFETY: `Ok` means its data is detached, and `abandon` bars this once it is unmapped.
            unsafe { mapping.as_ref().map_err(Clone::clone)?.detach_code(Some(&copy)) }
        };
        protect().context(|| format!("cannot free {} from its file", self.path.display()))?;
        self.set_copied();
        Ok(())
    }

    /// Moves a small library's code into memory when its module is dropped. The code stays mapped,
    /// but the user may now expect to be able to overwrite the file.
    pub(super) fn release(&self) {
        if let Some(Ok(mapping)) = self.mapping.get().filter(|_| self.is_small())
            && self.code.fetch_max(IN_MEMORY, Relaxed) == ON_ITS_FILE
        {
            // Hash it now, to detect a new build that has the same size, time and first bytes.
            _ = self.sha256();
            // SAFETY: `Ok` means its data is detached, and `abandon` bars this once it is unmapped.
            _ = unsafe { mapping.detach_code(None) };
        }
    }

    /// Leaves its pages alone from now on, as they are about to be unmapped.
    pub(super) fn abandon(&self) {
        self.set_copied();
    }

    /// Releases the file's inode, now that the system's loader has unloaded the library.
    pub(super) fn forget(&self) {
        lock(&self.anchor).take();
    }
}
