//! A socket for what shared memory cannot do: waking a process, and handing it a file.

use super::os_error;
use opdock_core::Result;
use rustix::io::{Errno, IoSlice, IoSliceMut, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

/// Room for the two files that a message may have.
const SPACE: usize = rustix::cmsg_space!(ScmRights(2));

pub(crate) struct Socket(pub(crate) OwnedFd);

pub(crate) struct Packet {
    pub(crate) number: i32,
    pub(crate) files: Vec<OwnedFd>,
}

impl Socket {
    pub(crate) fn pair() -> Result<(Self, OwnedFd)> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let pair = net::socketpair(family, kind, SocketFlags::CLOEXEC, None);
        pair.map(|(ours, theirs)| (Self(ours), theirs)).map_err(os_error)
    }

    /// Never waits, and raises no signal if the other end has gone.
    pub(crate) fn send(&self, number: i32, files: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        let mut space = [MaybeUninit::uninit(); SPACE];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            attached.push(SendAncillaryMessage::ScmRights(files));
        }
        let (bytes, flags) = (number.to_ne_bytes(), SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
        net::sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut attached, flags).map(drop)
    }

    /// Waits for a message. `None` if the other end has gone.
    pub(crate) fn receive(&self) -> Option<Packet> {
        let (mut space, mut bytes) = ([MaybeUninit::uninit(); SPACE], [0; 4]);
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let (parts, flags) = (&mut [IoSliceMut::new(&mut bytes)], RecvFlags::CMSG_CLOEXEC);
        let received = retry_on_intr(|| net::recvmsg(&self.0, parts, &mut attached, flags)).ok()?;
        let files = attached.drain().flat_map(|message| match message {
            RecvAncillaryMessage::ScmRights(files) => files.collect(),
            _ => Vec::new(),
        });
        let packet = Packet { number: i32::from_ne_bytes(bytes), files: files.collect() };
        (received.bytes > 0).then_some(packet)
    }
}
