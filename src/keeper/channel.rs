//! What the supervisor and the keeper say to each other. Each ends the run when the other is gone.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use nix::errno::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::denial::Denial;
use crate::sys::packets;

const MAX_MESSAGE: usize = 32 << 10;
/// A question shows no diff for a larger file.
pub const MAX_PROPOSED: u64 = 256 << 10;

/// From the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum SupervisorMessage {
    /// The start event is on the disk.
    Go,
    /// For the command's process group.
    Signal(i32),
    /// The terminal is about to make this signal. Comes with a pipe, which the keeper closes once
    /// it is ready for that.
    KeyComing(i32),
    Resume {
        foreground: bool,
    },
    /// SIGTERM for every process, the grace, then SIGKILL.
    Terminate,
    /// Comes with a socket for [`answer_turn`].
    NewTurn(NewTurn),
    /// Comes with a pipe, to which the keeper writes why this failed, and then with what it needs.
    Widen(Widening),
    /// To [`KeeperMessage::Ask`].
    Answer {
        call: u64,
        verdict: Verdict,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Widening {
    /// Needs a listener on the host's loopback.
    Publish,
    /// As `--write` does for a protected name.
    Unprotect(PathBuf),
    /// A file or folder of the host's. Needs a file with what its survey found.
    Add,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Refused,
    /// For this call alone.
    Once,
    /// The sandbox has been widened.
    Granted,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct NewTurn {
    pub label: Option<String>,
    /// Hold the command still until the socket's other end closes.
    pub pause: bool,
}

/// An empty line, or the reason why no turn has begun.
pub fn answer_turn(asker: &OwnedFd, outcome: &io::Result<()>) {
    let reason = outcome.as_ref().err().map(ToString::to_string).unwrap_or_default();
    let _ = nix::unistd::write(asker, format!("{reason}\n").as_bytes());
}

/// A program that a process of the command is about to execute.
#[derive(Debug, Serialize, Deserialize)]
pub struct Executed {
    pub number: u64,
    /// The number of the agent's own command that led to it.
    pub under: Option<u64>,
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub is_cut: bool,
}

/// From the keeper.
#[derive(Debug, Serialize, Deserialize)]
pub enum KeeperMessage {
    /// The namespaces are usable.
    Isolated,
    /// Comes with the listening sockets, then the terminal's outer end if there is one.
    Ready,
    Denied(Denial),
    /// On macOS, a line of the system's log that may report a denial.
    Logged(String),
    /// A call waits for an answer. Comes with a file of what it would write, if that is known.
    Ask {
        call: u64,
        denial: Denial,
    },
    /// A server has taken this port in the sandbox's own network.
    Serving(u16),
    /// A line for the summary.
    Notice(String),
    /// The command has changed the private home folder or a cache.
    StoreChanged,
    /// Comes with a pipe for the errno, the file, and its original.
    #[cfg(target_os = "linux")]
    ChangeIds(super::linux::ids::IdChange),
    /// The keeper has made this on the host, or knows it to be gone.
    #[cfg(target_os = "linux")]
    SystemV {
        object: crate::sys::system_v::Object,
        exists: bool,
    },
    /// Files with a secret's name that the command wrote.
    OwnFiles(Vec<crate::base::stamp::Stamp>),
    Executed(Executed),
    /// With the label of a `mark`.
    TurnStarted(Option<String>),
    /// The command was stopped by this signal.
    Stopped(i32),
    /// No process of the command is left.
    Ended(Ending),
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Time,
    Memory,
    Processes,
    Cpu,
    FileSize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ending {
    /// The command's status, or 128 and its signal.
    pub code: u8,
    pub signal: Option<i32>,
    pub limits: Vec<Limit>,
    /// By `ari-supervise kill`.
    pub killed: bool,
}

pub struct Channel(OwnedFd);

impl Channel {
    pub fn pair() -> nix::Result<(Self, Self)> {
        let (one, other) = packets::pair()?;
        Ok((Self(one), Self(other)))
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
        if bytes.len() > MAX_MESSAGE {
            return Err(Errno::EMSGSIZE.into());
        }
        packets::send(self.0.as_fd(), &bytes, descriptors)?;
        Ok(())
    }

    /// `None` once the other side is gone.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let mut buffer = vec![0; MAX_MESSAGE];
        loop {
            return match packets::receive(self.0.as_fd(), &mut buffer) {
                // A reset says that the other side left a message unread. Its own may still follow.
                Err(Errno::ECONNRESET) => continue,
                Err(errno) => Err(errno.into()),
                Ok((0, _)) => Ok(None),
                Ok((length, descriptors)) => Ok(Some((
                    postcard::from_bytes(&buffer[..length]).map_err(io::Error::other)?,
                    descriptors,
                ))),
            };
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
