//! A pair of sockets that keeps messages apart, and shows when the other end has gone.

use std::os::fd::{BorrowedFd, OwnedFd};

use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, socketpair};

use crate::sys::message;
pub use crate::sys::message::receive;

pub(in crate::sys) const SEND_FLAGS: MsgFlags = MsgFlags::MSG_NOSIGNAL;
pub(in crate::sys) const RECEIVE_FLAGS: MsgFlags = MsgFlags::MSG_CMSG_CLOEXEC;

/// [`RECEIVE_FLAGS`] has set the flag.
pub(in crate::sys) fn close_on_exec(received: OwnedFd) -> nix::Result<OwnedFd> {
    Ok(received)
}

pub fn pair() -> nix::Result<(OwnedFd, OwnedFd)> {
    socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)
}

pub fn send(socket: BorrowedFd<'_>, bytes: &[u8], files: &[BorrowedFd<'_>]) -> nix::Result<()> {
    message::send(socket, bytes, files).map(drop)
}
