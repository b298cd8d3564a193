//! Tells whether a path still leads to the same, unwritten file.

use std::fs::Metadata;
use std::time::SystemTime;

/// Differs for another file, and after a write. A rename or a new link does not change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileStamp {
    /// In bytes.
    pub size: u64,
    created: Option<SystemTime>,
    modified: Option<SystemTime>,
    #[cfg(unix)]
    device_and_inode: (u64, u64),
}

impl From<&Metadata> for FileStamp {
    fn from(file: &Metadata) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        Self {
            size: file.len(),
            created: file.created().ok(),
            modified: file.modified().ok(),
            #[cfg(unix)]
            device_and_inode: (file.dev(), file.ino()),
        }
    }
}
