//! What the keeper asks of the supervisor, over a stream socket.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::frame;
use super::node::{Inode, Node};
use crate::sys::message;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Make the journal. The reply brings the log, to append to.
    Begin,
    /// Only a reply is wanted, which tells that the journal covers the grants added so far.
    Grants,
    /// Comes with the folder that holds the path.
    Keep {
        path: OsString,
        pending: PendingChange,
        below: bool,
        /// The keeper can ask again later, so a large copy need not hold it up.
        may_wait: bool,
    },
    /// Allot some of the store's room to the [`super::packer`]. The reply brings the pack, to
    /// append to.
    Pack,
    /// Put all that the journal holds on the disk.
    Sync,
    /// The reply brings the [`super::write_ahead`] log, to append to.
    WriteAhead,
    /// Like `Sync`, and then empty that log.
    Checkpoint,
    /// See [`super::cache_links`]. It puts nothing on record.
    Link {
        from: OsString,
        to: OsString,
        seen: Box<Node>,
    },
    Judge(OsString),
    /// Keep everything now, since no change will be announced.
    Snapshot,
    /// Start the file of [`super::authors`], or start it afresh. The reply brings it, to append to.
    Authors,
    /// The run has just put this index of git's in place.
    WroteIndex(OsString),
    /// A new file has the inode of one whose bytes were not kept.
    Reused(Inode),
    /// Unless the keeper `has_changed` something, only a write to an open file ends the turn.
    EndTurn {
        has_changed: bool,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Reply {
    /// An errno and the reason.
    pub failure: Option<(i32, String)>,
    /// Files whose bytes now exist only in the workspace (`true`), or have been kept (`false`).
    pub news: Vec<(Inode, bool)>,
    /// The paths that were put on record, but for those that a successful request named.
    pub companions: Vec<OsString>,
    /// How many bytes the keeper may add to the pack.
    pub room: u64,
    pub rebuildable: bool,
    /// What the path holds is the host's work.
    pub is_hosts: bool,
    /// A copy was made of what the path holds, so no later change of it may ask again.
    pub has_copied: bool,
    /// A copy is under way. Ask again when the descriptor that comes with this is readable.
    pub must_wait: bool,
    /// The journal has begun a new turn, in which nothing is on record.
    pub has_ended_turn: bool,
}

pub fn send(
    mut socket: &UnixStream,
    value: &impl Serialize,
    descriptor: Option<BorrowedFd>,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    frame::encode(value, &mut bytes)?;
    let sent = message::send(socket.as_fd(), &bytes, descriptor.as_slice())?;
    socket.write_all(&bytes[sent..])
}

/// `UnexpectedEof` once the other side has gone.
pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Option<OwnedFd>)> {
    let mut head = [0; 4];
    let (first, mut descriptors) = message::receive(socket.as_fd(), &mut head)?;
    socket.read_exact(&mut head[first..])?;
    let mut rest = vec![0; frame::length(head)];
    socket.read_exact(&mut rest)?;
    Ok((frame::decode(head, &rest)?, descriptors.pop()))
}

/// What is about to happen to a name, and so how much must be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PendingChange {
    /// It moves or gains a link. The bytes stay as they are, so they are not copied.
    Move,
    Metadata,
    /// The file's bytes change, or it goes where the journal cannot follow.
    Write,
    Removal,
}
