//! Memory that two processes share. It is a file with no name, so it ends with its last user.

use super::os_error;
use opdock_core::{Context, Result, ensure};
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use std::os::fd::OwnedFd;

/// The inaccessible bytes on each side of a mapping, so that a long overrun faults.
const GUARD: usize = 64 << 10;

pub(crate) struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: it only owns addresses, which belong to no thread.
unsafe impl Send for Mapping {}
// SAFETY: a shared `Mapping` gives out nothing but a raw pointer.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Makes zeroed memory, and the file by which another process maps it. The file's size is
    /// sealed, so that process cannot make our accesses fault.
    pub(crate) fn create(len: usize, others_may_write: bool) -> Result<(Self, OwnedFd)> {
        let create = || {
            let len = len.max(1).checked_next_multiple_of(GUARD).filter(|len| *len < 1 << 56);
            let len = len.ok_or_else(|| opdock_core::error!(MemoryError, "that is too many"))?;
            // Growing the file past this limit would raise a signal.
            let fits = getrlimit(Resource::Fsize).current.is_none_or(|most| len as u64 <= most);
            ensure!(fits, OSError, "the limit on a file's size is lower: see `ulimit -f`");
            // The system refuses private memory that cannot be had, but lets shared memory grow
            // until it kills a process.
            drop(Self::private(len)?);
            let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
            let file = rustix::fs::memfd_create("opdock-shared", flags).map_err(os_error)?;
            rustix::fs::ftruncate(&file, len as u64).map_err(os_error)?;
            let mapping = Self::open(&file, true)?;
            let mut seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
            seals.set(SealFlags::FUTURE_WRITE, !others_may_write);
            rustix::fs::fcntl_add_seals(&file, seals).map_err(os_error)?;
            Ok::<_, opdock_core::Error>((mapping, file))
        };
        create().context(|| format!("cannot make {len} bytes of shared memory"))
    }

    /// Reserves inaccessible addresses for a mapping and its guards.
    fn reserve(len: usize) -> Result<Self> {
        let (anywhere, none) = (std::ptr::null_mut(), ProtFlags::empty());
        // SAFETY: the system chooses free addresses.
        let reserved =
            unsafe { mm::mmap_anonymous(anywhere, len + 2 * GUARD, none, MapFlags::PRIVATE) };
        Ok(Self { start: reserved.map_err(os_error)?.wrapping_byte_add(GUARD).cast(), len })
    }

    /// Maps all of a file that `create` has made.
    pub(crate) fn open(file: &OwnedFd, is_writable: bool) -> Result<Self> {
        let mapping = Self::reserve(rustix::fs::fstat(file).map_err(os_error)?.st_size as usize)?;
        let access = if is_writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: the file replaces only addresses that were reserved for it.
        unsafe { mm::mmap(mapping.start.cast(), mapping.len, access, flags, file, 0) }
            .map_err(os_error)?;
        Ok(mapping)
    }

    /// Zeroed memory of this process alone, whose pages are taken as they are used.
    pub(crate) fn private(len: usize) -> Result<Self> {
        let mapping = Self::reserve(len)?;
        // SAFETY: the range was reserved for this.
        unsafe {
            mm::mprotect(mapping.start.cast(), len, MprotectFlags::READ | MprotectFlags::WRITE)
        }
        .map_err(os_error)?;
        Ok(mapping)
    }

    /// Leaves it out of forked children, which must then neither use nor drop it.
    pub(crate) fn hide_from_forks(&self) -> Result<()> {
        // SAFETY: the range is this mapping, whose contents the advice does not change.
        unsafe { mm::madvise(self.start.cast(), self.len, Advice::LinuxDontFork) }.map_err(os_error)
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `reserve` got, and its users keep the mapping alive.
        _ = unsafe { mm::munmap(self.start.sub(GUARD).cast(), self.len + 2 * GUARD) };
    }
}
