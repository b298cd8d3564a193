//! Locks on files, which a signal does not break and the child of a `fork` does not keep.

use crate::error::Cannot;
use crate::{Result, files, os};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

pub(crate) const LOCK: &str = "lock";

/// Says whether to give up a wait that a signal has interrupted.
pub(crate) type ShouldStop = Option<fn() -> bool>;

/// A lock on a folder. It ends when it is dropped, or with the process.
pub(crate) struct Lock(os::UnforkedFile);

impl Lock {
    pub(crate) fn shared(folder: &Path, should_stop: ShouldStop) -> Result<Self> {
        Self::wait(folder, File::lock_shared, should_stop)
    }

    pub(crate) fn exclusive(folder: &Path, should_stop: ShouldStop) -> Result<Self> {
        Self::wait(folder, File::lock, should_stop)
    }

    fn wait(
        folder: &Path,
        lock: fn(&File) -> io::Result<()>,
        should_stop: ShouldStop,
    ) -> Result<Self> {
        let path = folder.join(LOCK);
        files::make_room(&path)?;
        let file = os::UnforkedFile::open(|| {
            // A cache on a read-only disk still serves what it has.
            let file = File::options().read(true).append(true).create(true).open(&path);
            file.or_else(|error| File::open(&path).map_err(|_| error))
        });
        let file = file.cannot_store(&path)?;
        loop {
            match lock(&file) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                locked => return locked.cannot("lock", &path).map(|()| Self(file)),
            }
            if should_stop.is_some_and(|should_stop| should_stop()) {
                fail!("a signal ended the wait for another build");
            }
        }
    }
}

/// Unlocks explicitly, as a child that another thread is spawning may still hold the descriptor.
impl Drop for Lock {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}
