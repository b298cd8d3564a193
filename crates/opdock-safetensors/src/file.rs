//! Opens files, and reads them from several threads.

use opdock_core::{Result, ensure};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Opens a file that must allow seeking. Opening a pipe would wait for its writer.
pub fn open_regular(path: &Path) -> Result<File> {
    ensure!(path.metadata()?.is_file(), OSError, "it is not a regular file");
    Ok(File::open(path)?)
}

/// Reads from a position of its own, so that threads can share the file.
pub(crate) struct ReadFrom<'a>(pub(crate) &'a File, pub(crate) u64);

impl Read for ReadFrom<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let count = std::os::unix::fs::FileExt::read_at(self.0, buffer, self.1)?;
        #[cfg(windows)]
        let count = std::os::windows::fs::FileExt::seek_read(self.0, buffer, self.1)?;
        self.1 += count as u64;
        Ok(count)
    }
}
