//! A keeper: starts a worker when its host says so, and tells the host how that one ended.

use crate::link::socket::{Packet, Socket};
use crate::link::wire::START;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};
use std::io::Result;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

static CHILD_CHANGED: AtomicI32 = AtomicI32::new(-1);

extern "C" fn on_child(_: libc::c_int) {
    // SAFETY: `write` is async-signal-safe, and the buffer has eight bytes.
    unsafe { libc::write(CHILD_CHANGED.load(Relaxed), [1_u64].as_ptr().cast(), 8) };
}

fn set_handler(signal: libc::c_int, handler: libc::sighandler_t) {
    // SAFETY: callers pass `SIG_DFL`, `SIG_IGN` or `on_child`, which is async-signal-safe.
    unsafe { libc::signal(signal, handler) };
}

/// Kills a worker and its descendants, which become the keeper's children as their parents die.
fn end(worker: Pid, status: Option<i32>) -> i32 {
    let kill = |child: Pid| {
        _ = process::kill_process(child, Signal::KILL);
        let ended = retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty()));
        ended.ok().flatten().map_or(libc::SIGKILL, |(_, status)| status.as_raw())
    };
    _ = process::kill_process_group(worker, Signal::KILL);
    let status = match status {
        Some(status) if !libc::WIFSTOPPED(status) => status,
        stopped => stopped.unwrap_or(kill(worker)),
    };
    loop {
        let children = std::fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
        let children = children.split(' ').filter_map(|it| Pid::from_raw(it.parse().ok()?));
        if children.map(kill).count() == 0 {
            return status;
        }
    }
}

/// Reaps the children that have ended. Gives the worker's status if it has ended or stopped.
fn status_of(worker: Option<Pid>) -> Option<i32> {
    let change = || process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED).ok()?;
    let changes = std::iter::from_fn(change);
    changes.filter(|(child, _)| Some(*child) == worker).last().map(|(_, status)| status.as_raw())
}

/// Returns in the keeper, with the worker's id.
fn fork_worker(files: Vec<OwnedFd>, own: &[i32]) -> Result<Pid> {
    let Ok([socket, memory]) = <[OwnedFd; 2]>::try_from(files) else {
        return Err(std::io::Error::other("it could not be given its files"));
    };
    let keeper = process::getpid();
    // SAFETY: `fork` leaves the C library usable in the child, and no thread of ours holds a lock.
    let child = unsafe { libc::fork() };
    if child == -1 {
        return Err(std::io::Error::last_os_error());
    } else if let Some(worker) = Pid::from_raw(child) {
        return Ok(worker);
    }
    set_handler(libc::SIGCHLD, libc::SIG_DFL);
    // SAFETY: the worker never returns to the frames that own these descriptors.
    own.iter().for_each(|descriptor| unsafe { rustix::io::close(*descriptor) });
    _ = process::set_parent_process_death_signal(Some(Signal::KILL));
    // A new group, but no new session: across sessions, a yield would not give the host the core.
    if process::getppid() == Some(keeper) && process::setpgid(None, None).is_ok() {
        _ = rustix::thread::set_name(c"opdock-worker");
        _ = super::serve::serve(socket, memory)
            .inspect_err(|it| eprintln!("opdock's worker: {it}"));
    }
    super::exit(1)
}

/// Returns when the host has ended or has hung up.
pub(super) fn keep(socket: Socket, host: Pid) -> Result<()> {
    _ = rustix::thread::set_name(c"opdock-keeper");
    process::set_child_subreaper(Some(process::getpid()))?;
    // The host's forks inherit its socket, so only a pidfd shows that the host has exited.
    let host = process::pidfd_open(host, PidfdFlags::empty())?;
    let changed = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    CHILD_CHANGED.store(changed.as_raw_fd(), Relaxed);
    set_handler(libc::SIGCHLD, on_child as *const () as libc::sighandler_t);
    // The host's thread may have blocked any signal.
    // SAFETY: the set is initialised before it is read.
    unsafe {
        let mut none = std::mem::MaybeUninit::uninit();
        libc::sigemptyset(none.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, none.as_ptr(), std::ptr::null_mut());
    }
    // A kernel may print, to a pipe that has closed or to a terminal that is the host's.
    set_handler(libc::SIGPIPE, libc::SIG_IGN);
    set_handler(libc::SIGTTOU, libc::SIG_IGN);

    let (watched, mut worker) = ([socket.0.as_fd(), host.as_fd(), changed.as_fd()], None);
    loop {
        let mut ready = watched.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        retry_on_intr(|| poll(&mut ready, None))?;
        let [has_word, has_host_ended, _] = ready.map(|it| !it.revents().is_empty());
        _ = rustix::io::read(&changed, &mut [0; 8]);
        let status = status_of(worker);
        let word = has_word.then(|| socket.receive());
        if status.is_some() || has_word || has_host_ended {
            _ = worker.take().map(|worker| socket.send(end(worker, status), &[]));
        }
        match word {
            _ if has_host_ended => return Ok(()),
            Some(None) => return Ok(()),
            Some(Some(Packet { number: START, files })) => {
                worker = Some(fork_worker(files, &watched.map(|it| it.as_raw_fd()))?);
            }
            _ => {}
        }
    }
}
