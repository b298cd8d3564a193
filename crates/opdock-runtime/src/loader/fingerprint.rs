//! Tells whether a file has changed since it was loaded.

use crate::os::{self, Source};
use opdock_core::Result;
use opdock_core::internal::FileStamp;
use std::hash::{BuildHasher, Hasher};
use std::time::{Duration, SystemTime};

pub(super) struct Fingerprint {
    pub(super) identity: (u64, u64),
    pub(super) stamp: FileStamp,
    changed: (i64, i64),
    /// Times can be preserved or fixed by a build, so the start of the file is compared as well.
    digest: u64,
    /// Whether `digest` covers the whole file, which was so new that a rewrite might keep its time.
    covers_all: bool,
}

#[derive(PartialEq)]
pub(super) enum Change {
    None,
    /// Only its ctime differs: it was renamed, linked, `chmod`ed, or written with the same mtime.
    Touched,
    /// It is another file, or has been written, possibly with the same contents.
    Written,
}

fn digest(source: &Source, covers_all: bool) -> Result<u64> {
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    match covers_all {
        true => source.for_each_chunk(|chunk| hasher.write(chunk))?,
        false => hasher.write(&source.start),
    }
    Ok(hasher.finish())
}

impl Fingerprint {
    /// `source` has just been opened.
    pub(super) fn of(source: &Source) -> Result<Self> {
        let (stamp, modified) = (FileStamp::from(&source.metadata), source.metadata.modified()?);
        let whole_seconds = modified
            .duration_since(SystemTime::UNIX_EPOCH)
            .is_ok_and(|time| time.subsec_nanos() == 0);
        let tick = if whole_seconds { Duration::from_secs(2) } else { Duration::from_millis(20) };
        let covers_all = modified.elapsed().is_ok_and(|age| age < tick);
        let (identity, changed) = (source.identity, os::change_time(&source.metadata));
        let digest = digest(source, covers_all)?;
        Ok(Self { identity, stamp, changed, digest, covers_all })
    }

    /// `source` has just been opened.
    pub(super) fn compare(&self, source: &Source) -> Result<Change> {
        let now = (source.identity, FileStamp::from(&source.metadata));
        if (self.identity, self.stamp) != now || self.digest != digest(source, self.covers_all)? {
            return Ok(Change::Written);
        }
        let is_touched = self.changed != os::change_time(&source.metadata);
        Ok(if is_touched { Change::Touched } else { Change::None })
    }
}
