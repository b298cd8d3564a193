//! Ends a save from a process of its own, so that killing the command cannot stop it halfway.
//!
//! The child waits on a socket. A byte tells it to install the drafts. If the socket closes first,
//! the command has failed or died, and the child only removes them.

use super::draft::{self, Draft, Failure};

/// Without a child, as on Windows or when the system has no process to spare, the command installs
/// the drafts itself.
pub struct Finisher(#[cfg(unix)] Option<child::Child>);

impl Finisher {
    #[cfg_attr(not(unix), allow(unused_variables, reason = "only a child needs them now"))]
    pub fn start(drafts: &[Draft]) -> Self {
        Self(
            #[cfg(unix)]
            child::Child::start(drafts).ok(),
        )
    }

    /// `drafts` are those that it was started with.
    pub fn install(self, drafts: &[Draft]) -> Result<(), Failure> {
        #[cfg(unix)]
        if let Some(child) = self.0 {
            return child.install();
        }
        draft::install(drafts)
    }
}

#[cfg(unix)]
mod child {
    use super::{Draft, Failure, draft};
    use std::io::{self, Read, Write};
    use std::net::Shutdown;
    use std::os::unix::net::UnixStream;

    /// Holds back this thread's signals until it is dropped.
    struct BlockedSignals(libc::sigset_t);

    impl BlockedSignals {
        fn new() -> Self {
            // SAFETY: a set is plain data for which zeros are valid, and both outlive the calls.
            unsafe {
                let (mut all, mut before) = std::mem::zeroed();
                libc::sigfillset(&raw mut all);
                libc::pthread_sigmask(libc::SIG_BLOCK, &raw const all, &raw mut before);
                Self(before)
            }
        }
    }

    impl Drop for BlockedSignals {
        fn drop(&mut self) {
            // SAFETY: the set is one that the system filled.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
        }
    }

    pub struct Child {
        id: libc::pid_t,
        socket: UnixStream,
    }

    impl Child {
        pub fn start(drafts: &[Draft]) -> io::Result<Self> {
            let (socket, theirs) = UnixStream::pair()?;
            // The child inherits this mask, and never unblocks a signal.
            let _blocked = BlockedSignals::new();
            // SAFETY: the child uses only system calls and the allocator, which the C library keeps
            // usable across `fork`. It takes no other lock, and ends with `_exit`.
            match unsafe { libc::fork() } {
                -1 => Err(io::Error::last_os_error()),
                0 => {
                    drop(socket);
                    serve(theirs, drafts)
                }
                id => {
                    // SAFETY: this takes no pointer. It puts the child out of reach of a signal to
                    // the command's group.
                    unsafe { libc::setpgid(id, id) };
                    Ok(Self { id, socket })
                }
            }
        }

        pub fn install(mut self) -> Result<(), Failure> {
            // Ctrl-C waits for the renames, so that no file changes after the command has exited.
            let _blocked = BlockedSignals::new();
            let mut answer = [[0; 4]; 2];
            let asked = self.socket.write_all(&[1]);
            let answered = asked.and_then(|()| self.socket.read_exact(answer.as_flattened_mut()));
            answered.map_err(|_| (0, io::Error::other("the process that ends the save died")))?;
            match answer.map(i32::from_ne_bytes) {
                [_, 0] => Ok(()),
                [at, code] => Err((at as usize, io::Error::from_raw_os_error(code))),
            }
        }
    }

    impl Drop for Child {
        fn drop(&mut self) {
            _ = self.socket.shutdown(Shutdown::Both);
            // SAFETY: the status may be null. The child ends once its socket is shut.
            unsafe { libc::waitpid(self.id, std::ptr::null_mut(), 0) };
        }
    }

    /// The child's whole life. Its answer is a draft's position and an error's code, or zeros.
    fn serve(mut socket: UnixStream, drafts: &[Draft]) -> ! {
        let answer = match socket.read_exact(&mut [0]).map(|()| draft::install(drafts)) {
            Ok(Err((at, error))) => [at as i32, error.raw_os_error().unwrap_or(libc::EIO)],
            Ok(Ok(())) | Err(_) => [0, 0],
        };
        drafts.iter().for_each(Draft::clean_up);
        _ = socket.write_all(answer.map(i32::to_ne_bytes).as_flattened());
        // SAFETY: it runs nothing of the parent's, such as the destructors of its libraries.
        unsafe { libc::_exit(0) }
    }
}
