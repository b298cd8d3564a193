//! Tells whether a file has changed since it was loaded.

use opdock_core::Result;
use std::fs::{File, Metadata};
use std::hash::{BuildHasher, Hasher};
use std::io::{BufRead, BufReader, Read, Seek};
use std::time::{Duration, SystemTime};

/// Times can be preserved or fixed by a build, so this much of the file is compared as well.
/// It holds the headers and the build ID.
const COMPARED_BYTES: u64 = 32 << 10;

#[derive(Clone)]
pub(super) struct Stamp {
    size: u64,
    modified: SystemTime,
    compared_bytes: u64,
    digest: u64,
}

/// Visits the first `limit` bytes of a file.
pub(super) fn for_each_chunk(
    mut file: &File,
    limit: u64,
    mut visit: impl FnMut(&[u8]),
) -> Result<()> {
    file.rewind()?;
    let mut reader = BufReader::with_capacity(COMPARED_BYTES as usize, file.take(limit));
    while let chunk @ [_, ..] = reader.fill_buf()? {
        visit(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    Ok(())
}

fn digest(file: &File, limit: u64) -> Result<u64> {
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    for_each_chunk(file, limit, |chunk| hasher.write(chunk))?;
    Ok(hasher.finish())
}

impl Stamp {
    pub(super) fn of(file: &File, metadata: &Metadata) -> Result<Self> {
        let (size, modified) = (metadata.len(), metadata.modified()?);
        let whole_seconds = modified
            .duration_since(SystemTime::UNIX_EPOCH)
            .is_ok_and(|time| time.subsec_nanos() == 0);
        let tick = if whole_seconds { Duration::from_secs(2) } else { Duration::from_millis(20) };
        // A file this new could be written again and get the same time.
        let is_new = modified.elapsed().is_ok_and(|age| age < tick);
        let compared_bytes = if is_new { size } else { COMPARED_BYTES };
        Ok(Self { size, modified, compared_bytes, digest: digest(file, compared_bytes)? })
    }

    pub(super) fn matches(&self, file: &File, metadata: &Metadata) -> Result<bool> {
        Ok((self.size, self.modified) == (metadata.len(), metadata.modified()?)
            && self.digest == digest(file, self.compared_bytes)?)
    }
}
