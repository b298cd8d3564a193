//! Reads parts of a file, and trusts no offset or length that comes from it.

use super::{damaged, unfinished};
use memmap2::{Mmap, MmapOptions};
use object::Pod;
use opdock_core::{Result, ensure};
use sha2::{Digest, Sha256};
use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::OnceLock;

pub(super) const MAX_TABLE_BYTES: u64 = 1 << 30;

/// This much holds the headers and the build ID of any library, and every table of a small one.
const START_BYTES: usize = 32 << 10;

/// A regular file that is open for reading.
pub(crate) struct Source {
    pub(crate) file: File,
    pub(crate) metadata: Metadata,
    /// The device and the inode, or their equivalents, which are the same by any path to the file.
    pub(crate) identity: (u64, u64),
    /// Its first bytes, cached until it becomes a `LibraryFile`.
    pub(crate) start: Vec<u8>,
    sha256: OnceLock<String>,
}

/// Fills as much of `buffer` as the file has bytes for, and says how much that is.
fn fill(file: &File, buffer: &mut [u8], offset: u64) -> Result<usize> {
    let mut done = 0;
    while done < buffer.len() {
        let (rest, at) = (&mut buffer[done..], offset + done as u64);
        #[cfg(unix)]
        let outcome = std::os::unix::fs::FileExt::read_at(file, rest, at);
        #[cfg(windows)]
        let outcome = std::os::windows::fs::FileExt::seek_read(file, rest, at);
        match outcome {
            Ok(0) => break,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => done += outcome?,
        }
    }
    Ok(done)
}

fn check_end(end: u64, size: u64) -> Result<()> {
    let truncated = || format!("the file is truncated: it has {size} bytes of at least {end}");
    if end <= size { Ok(()) } else { Err(unfinished(truncated())) }
}

impl Source {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Self::new(crate::os::open_file(path)?)
    }

    pub(in crate::os) fn new(file: File) -> Result<Self> {
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), OSError, "it is a directory, not a shared library");
        ensure!(metadata.is_file(), OSError, "it is not a regular file");
        let mut start = vec![0; START_BYTES.min(metadata.len() as usize)];
        let length = fill(&file, &mut start, 0)?;
        start.truncate(length);
        let identity = crate::os::file_identity(&file, &metadata)?;
        Ok(Self { file, metadata, identity, start, sha256: OnceLock::new() })
    }

    /// Visits all of the file, in order.
    pub(crate) fn for_each_chunk(&self, mut visit: impl FnMut(&[u8])) -> Result<()> {
        visit(&self.start);
        let rest = self.start.len() as u64..self.metadata.len();
        let mut chunk = vec![0; if rest.is_empty() { 0 } else { START_BYTES }];
        for offset in rest.step_by(START_BYTES) {
            let length = fill(&self.file, &mut chunk, offset)?;
            visit(&chunk[..length]);
        }
        Ok(())
    }

    /// Its SHA-256, in hex, which is computed only once.
    pub(crate) fn sha256(&self) -> Result<&str> {
        if let Some(known) = self.sha256.get() {
            return Ok(known);
        }
        let mut hasher = Sha256::new();
        self.for_each_chunk(|chunk| hasher.update(chunk))?;
        Ok(self.sha256.get_or_init(|| format!("{:x}", hasher.finalize())))
    }

    /// Whether `text` is anywhere in the file.
    pub(crate) fn contains(&self, text: &[u8]) -> Result<bool> {
        let (mut window, mut is_found) = (Vec::new(), false);
        self.for_each_chunk(|chunk| {
            window.drain(..window.len().saturating_sub(text.len()));
            window.extend_from_slice(chunk);
            is_found |= memchr::memmem::find(&window, text).is_some();
        })?;
        Ok(is_found)
    }

    pub(super) fn check_within(&self, offset: u64, length: u64) -> Result<()> {
        check_end(offset.saturating_add(length), self.metadata.len())
    }

    /// A table of `count` entries.
    pub(in crate::os) fn read<T: Pod>(&self, offset: u64, count: u64) -> Result<Vec<T>> {
        let length = count.saturating_mul(size_of::<T>() as u64);
        self.check_within(offset, length)?;
        ensure!(
            length <= MAX_TABLE_BYTES,
            OSError,
            "one of its tables has {length} bytes, over the limit of {MAX_TABLE_BYTES}"
        );
        let entries = |bytes: &[u8]| {
            object::slice_from_all_bytes(bytes).map(<[T]>::to_vec).map_err(|()| damaged("tables"))
        };
        if let Some(bytes) = self.start.get(offset as usize..(offset + length) as usize) {
            return entries(bytes);
        }
        let mut bytes = vec![0; length as usize];
        check_end(offset + length, offset + fill(&self.file, &mut bytes, offset)? as u64)?;
        entries(&bytes)
    }

    /// # Safety
    /// Nothing writes or truncates the file while the result lives.
    pub(super) unsafe fn map(&self, offset: u64, length: usize) -> Result<Mmap> {
        self.check_within(offset, length as u64)?;
        // SAFETY: the range is in the file, which the caller keeps unchanged while it is mapped.
        Ok(unsafe { MmapOptions::new().offset(offset).len(length).map(&self.file) }?)
    }
}
