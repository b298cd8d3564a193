//! Keeps a build's files from the child of a `fork`, which may outlive the build by hours.
//!
//! With a lock file, the child would block later builds. With the writing end of a compiler's
//! pipe, it would block this one.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, RawFd};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

type Guard = MutexGuard<'static, Vec<RawFd>>;

/// The descriptors of every [`UnforkedFile`]. A thread that forks holds this lock.
static OPEN: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    static HELD_FOR_FORK: Cell<Option<ManuallyDrop<Guard>>> = const { Cell::new(None) };
    /// Starting a program may itself fork, with the lock held.
    static IS_SPAWNING: Cell<bool> = const { Cell::new(false) };
}

fn hold_off_forks() -> Guard {
    // Not a `Once`, which a child could find running.
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.swap(true, Ordering::SeqCst) {
        // SAFETY: the handlers are this binary's, and the C library forgets them at its unload.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before() {
    if !IS_SPAWNING.get() {
        HELD_FOR_FORK.set(Some(ManuallyDrop::new(hold_off_forks())));
    }
}

extern "C" fn in_parent() {
    drop(HELD_FOR_FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let Some(open) = HELD_FOR_FORK.take().map(ManuallyDrop::into_inner) else { return };
    // Each is pointed at `/dev/null` and not closed, as the thread that forked may still close it.
    for descriptor in open.iter() {
        if let Ok(nothing) = File::open("/dev/null") {
            // SAFETY: a listed descriptor is open, and belongs to an `UnforkedFile`.
            unsafe { libc::dup2(nothing.as_raw_fd(), *descriptor) };
        }
    }
}

/// A file that the child of a `fork` does not have.
pub(crate) struct UnforkedFile(ManuallyDrop<File>);

impl UnforkedFile {
    pub(crate) fn open(open: impl FnOnce() -> io::Result<File>) -> io::Result<Self> {
        let mut listed = hold_off_forks();
        let file = open()?;
        listed.push(file.as_raw_fd());
        Ok(Self(ManuallyDrop::new(file)))
    }
}

impl std::ops::Deref for UnforkedFile {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}

impl Drop for UnforkedFile {
    fn drop(&mut self) {
        let mut listed = hold_off_forks();
        listed.retain(|descriptor| *descriptor != self.0.as_raw_fd());
        // SAFETY: the file is dropped only here, and is not used again.
        unsafe { ManuallyDrop::drop(&mut self.0) }
    }
}

/// Starts a program, and holds off forks while the writing ends of its pipes are open here.
pub(crate) fn spawn(command: &mut Command) -> io::Result<Child> {
    let _held = hold_off_forks();
    IS_SPAWNING.set(true);
    let child = command.spawn();
    IS_SPAWNING.set(false);
    child
}

/// Writes without the lock of Rust's `stderr`, which a child could find taken.
pub(crate) fn write_to_stderr(text: &str) -> io::Result<()> {
    use std::io::Write;
    use std::os::fd::AsFd;
    File::from(io::stderr().as_fd().try_clone_to_owned()?).write_all(text.as_bytes())
}
