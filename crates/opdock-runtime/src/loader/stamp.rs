//! Tells whether a file has changed since it was loaded.

use crate::os::Source;
use opdock_core::Result;
use std::hash::{BuildHasher, Hasher};
use std::time::{Duration, SystemTime};

#[derive(Clone)]
pub(super) struct Stamp {
    size: u64,
    modified: SystemTime,
    /// Times can be preserved or fixed by a build, so the start of the file is compared as well.
    digest: u64,
    /// The file was so new that it could be written again and get the same time.
    covers_all: bool,
}

fn digest(source: &Source, covers_all: bool) -> Result<u64> {
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    match covers_all {
        true => source.for_each_chunk(|chunk| hasher.write(chunk))?,
        false => hasher.write(&source.start),
    }
    Ok(hasher.finish())
}

impl Stamp {
    pub(super) fn of(source: &Source) -> Result<Self> {
        let (size, modified) = (source.metadata.len(), source.metadata.modified()?);
        let whole_seconds = modified
            .duration_since(SystemTime::UNIX_EPOCH)
            .is_ok_and(|time| time.subsec_nanos() == 0);
        let tick = if whole_seconds { Duration::from_secs(2) } else { Duration::from_millis(20) };
        let covers_all = modified.elapsed().is_ok_and(|age| age < tick);
        Ok(Self { size, modified, digest: digest(source, covers_all)?, covers_all })
    }

    pub(super) fn matches(&self, source: &Source) -> Result<bool> {
        Ok((self.size, self.modified) == (source.metadata.len(), source.metadata.modified()?)
            && self.digest == digest(source, self.covers_all)?)
    }
}
