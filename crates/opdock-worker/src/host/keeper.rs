//! Starts a keeper, and talks to it.

use crate::child::entry::{self, Binary};
use crate::link::os_error;
use crate::link::socket::Socket;
use crate::link::wire::{END, START};
use opdock_core::{Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

/// How long to wait for a keeper to report a worker's exit, which a core dump may delay.
const PATIENCE: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

pub(super) struct Keeper {
    process: Child,
    pub(super) socket: Socket,
    /// The folder of opdock's library, if the loader has to find that through a descriptor.
    _folder: Option<File>,
}

/// What `LD_PRELOAD` must name, for a program that has loaded opdock as a library.
fn preload(binary: &Binary) -> Result<(OsString, Option<File>)> {
    let path = binary.path()?;
    ensure!(
        path.exists(),
        OSError,
        "opdock's own library has been replaced since it was loaded, from {}: restart the program",
        path.display()
    );
    // `LD_PRELOAD` cannot quote a space, `:` or `$`, so such a folder is named through `/proc`.
    let is_plain = !path.as_os_str().as_encoded_bytes().iter().any(|byte| b" :$".contains(byte));
    let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), is_plain) else {
        return Ok((path.into(), None));
    };
    let folder = File::open(folder)?;
    let mut path =
        OsString::from(format!("/proc/{}/fd/{}/", std::process::id(), folder.as_raw_fd()));
    path.push(name);
    Ok((path, Some(folder)))
}

impl Keeper {
    pub(super) fn start() -> Result<Self> {
        ensure!(
            !entry::is_privileged(),
            OSError,
            "the program is set-user-ID, or has capabilities"
        );
        // Otherwise a program that failed to become a keeper would start itself without end.
        ensure!(std::env::var_os(entry::MARK).is_none(), OSError, "{} is set", entry::MARK);
        let (binary, (socket, theirs)) = (Binary::this(), Socket::pair()?);
        // Under valgrind, only opening this path leads to the program.
        let program =
            File::options().read(true).custom_flags(libc::O_PATH).open("/proc/self/exe")?;
        let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
        // In its own process group, it gets neither Ctrl-C nor a kill of the host's group.
        command.arg0("opdock-worker").arg("--opdock-worker").stdin(theirs).process_group(0);
        command.env(entry::MARK, &binary.mark);
        let (inherited, mut folder) = (std::env::var_os("LD_PRELOAD"), None);
        command.envs(inherited.iter().map(|libraries| (entry::HOST_PRELOAD, libraries)));
        if !binary.is_program() {
            let (mut libraries, library) = (inherited.unwrap_or_default(), preload(&binary)?);
            libraries.extend([" ".into(), library.0]);
            command.env("LD_PRELOAD", libraries);
            folder = library.1;
        }
        Ok(Self { process: command.spawn()?, socket, _folder: folder })
    }

    pub(super) fn start_worker(
        &self,
        socket: BorrowedFd<'_>,
        memory: BorrowedFd<'_>,
    ) -> Result<()> {
        self.socket.send(START, &[socket, memory]).map_err(os_error)
    }

    fn has_word(&self) -> bool {
        let mut ready = [PollFd::new(&self.socket.0, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut ready, Some(&PATIENCE))) == Ok(1)
    }

    /// Ends the worker unless it has ended, and gives its status. `None` if the keeper is lost.
    pub(super) fn end_worker(&self) -> Option<i32> {
        _ = self.socket.send(END, &[]);
        self.has_word().then(|| self.socket.receive())?.map(|packet| packet.number)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        _ = rustix::net::shutdown(&self.socket.0, rustix::net::Shutdown::Write);
        // The keeper closes its socket as it exits, and may first send a worker's status.
        if !(0..2).any(|_| self.has_word() && self.socket.receive().is_none()) {
            _ = self.process.kill();
        }
        _ = self.process.wait();
    }
}
