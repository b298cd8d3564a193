//! Tells whether a file has changed since it was loaded.

use opdock_core::Result;
use std::fs::{File, Metadata};
use std::hash::{BuildHasher, Hasher};
use std::io::{BufRead, BufReader, Seek};
use std::time::{Duration, SystemTime};

#[derive(Clone)]
pub(super) struct Stamp {
    size: u64,
    modified: SystemTime,
    /// Kept only for a file so new that another write could get the same time.
    contents: Option<u64>,
}

pub(super) fn for_each_chunk(mut file: &File, mut visit: impl FnMut(&[u8])) -> Result<()> {
    file.rewind()?;
    let mut reader = BufReader::with_capacity(1 << 16, file);
    while let chunk @ [_, ..] = reader.fill_buf()? {
        visit(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    Ok(())
}

fn digest(file: &File) -> Result<u64> {
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    for_each_chunk(file, |chunk| hasher.write(chunk))?;
    Ok(hasher.finish())
}

impl Stamp {
    pub(super) fn of(file: &File, metadata: &Metadata) -> Result<Self> {
        let modified = metadata.modified()?;
        let whole_seconds = modified
            .duration_since(SystemTime::UNIX_EPOCH)
            .is_ok_and(|time| time.subsec_nanos() == 0);
        let tick = if whole_seconds { Duration::from_secs(2) } else { Duration::from_millis(20) };
        let is_new = metadata.is_file() && modified.elapsed().unwrap_or_default() < tick;
        Ok(Self {
            size: metadata.len(),
            modified,
            contents: is_new.then(|| digest(file)).transpose()?,
        })
    }

    pub(super) fn matches(&self, file: &File, metadata: &Metadata) -> Result<bool> {
        Ok((self.size, self.modified) == (metadata.len(), metadata.modified()?)
            && (self.contents.is_none() || self.contents == Some(digest(file)?)))
    }
}
