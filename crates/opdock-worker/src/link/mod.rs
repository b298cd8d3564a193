//! What joins a host and a worker.

pub(crate) mod channel;
pub(crate) mod mapping;
pub(crate) mod socket;
pub(crate) mod wire;

/// Turns the error of a system call into ours.
pub(crate) fn os_error(error: rustix::io::Errno) -> opdock_core::Error {
    std::io::Error::from(error).into()
}
