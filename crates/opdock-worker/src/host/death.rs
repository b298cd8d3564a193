//! Why a request got no answer, and the error that says so.

use crate::link::channel::Trail;
use opdock_core::{Error, error};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub(super) enum Failure {
    /// An ordinary error, after which the worker goes on.
    Raised(Error),
    /// The worker must be killed, unless it has died already.
    Fatal(Cause),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Raised(error)
    }
}

pub(super) enum Cause {
    /// The worker has exited or stopped, and its keeper has the wait status.
    Ended,
    Hung(Duration),
    Interrupted,
    /// Its answer could not be read.
    Garbled(Error),
}

pub(super) struct Death {
    cause: Cause,
    /// The worker's wait status, or `None` if the keeper has died too.
    status: Option<i32>,
    /// The `Trail::cause` that the worker recorded before it died.
    claim: u32,
    argument: usize,
    doing: String,
    /// The worker died before it took the request, so the request can be retried.
    pub(super) is_innocent: bool,
}

fn signal_name(signal: i32) -> String {
    macro_rules! names {
        ($($name:ident)*) => {
            match signal {
                $(libc::$name => stringify!($name).to_owned(),)*
                _ => format!("signal {signal}"),
            }
        };
    }
    names!(SIGABRT SIGALRM SIGBUS SIGFPE SIGHUP SIGILL SIGINT SIGKILL SIGPIPE SIGQUIT SIGSEGV SIGSTOP
        SIGSYS SIGTERM SIGTRAP SIGTSTP SIGTTIN SIGTTOU SIGUSR1 SIGUSR2 SIGXCPU SIGXFSZ)
}

impl Death {
    /// `requests` is how many the worker has been sent.
    pub(super) fn new(cause: Cause, status: Option<i32>, trail: &Trail, requests: u32) -> Self {
        let has_begun = trail.taken.load(Relaxed) != requests.wrapping_sub(1);
        Self {
            is_innocent: matches!(cause, Cause::Ended) && !has_begun,
            claim: trail.cause.load(Relaxed),
            argument: trail.argument.load(Relaxed) as usize,
            doing: if has_begun { trail.doing() } else { String::new() },
            cause,
            status,
        }
    }

    fn ending(&self, name_of: impl Fn(usize) -> String) -> String {
        let Some(status) = self.status else {
            return "lost its worker, whose keeper was killed or could not start".to_owned();
        };
        let crashed =
            || format!("crashed in its worker with {}", signal_name(libc::WTERMSIG(status)));
        match self.claim {
            Trail::CLOSED_DESCRIPTORS => "closed its worker's descriptors".to_owned(),
            Trail::OVERRUN => {
                format!("wrote past the end of {} in its worker", name_of(self.argument))
            }
            Trail::STACK_OVERFLOW => format!("{} from a stack overflow", crashed()),
            _ if libc::WIFSIGNALED(status) => crashed(),
            _ if libc::WIFSTOPPED(status) => {
                format!("stopped its worker with {}", signal_name(libc::WSTOPSIG(status)))
            }
            _ => format!("made its worker exit with status {}", libc::WEXITSTATUS(status)),
        }
    }

    /// `name_of` gives the name of the argument at a position.
    pub(super) fn error(&self, subject: &str, name_of: impl Fn(usize) -> String) -> Error {
        let doing = if self.doing.is_empty() { String::new() } else { format!(", {}", self.doing) };
        match &self.cause {
            Cause::Ended => error!(RuntimeError, "{subject} {}{doing}", self.ending(name_of)),
            Cause::Hung(limit) => error!(
                TimeoutError,
                "{subject} timed out in its worker after {} s{doing}",
                limit.as_secs_f64()
            ),
            Cause::Interrupted => error!(KeyboardInterrupt, "{subject} was interrupted{doing}"),
            Cause::Garbled(why) => {
                error!(RuntimeError, "{subject} damaged its worker's answer ({why}){doing}")
            }
        }
    }
}
