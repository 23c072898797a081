//! The keeper's way to a file beneath a mask. A mount point cannot be renamed over or removed, so
//! the keeper asks the renewer for that.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use serde::{Deserialize, Serialize};

use crate::sys::files::LOCATE;
use crate::workspace::Entry;
use crate::workspace::paths::parent;

/// Paths are bytes, since a name need not be UTF-8.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Remove { path: Vec<u8> },
    Rewrite { path: Vec<u8>, content: Vec<u8> },
}

#[derive(Debug)]
pub struct UnmaskedView {
    /// Write grants, each with a view of it that has no masks and no path.
    pub(super) unmasked: Vec<(PathBuf, OwnedFd)>,
    pub(super) channel: UnixStream,
}

impl UnmaskedView {
    pub fn real(&self, path: &Path) -> nix::Result<Entry> {
        let holding = self.unmasked.iter().filter(|(grant, _)| parent(path).starts_with(grant));
        let (grant, root) = holding.max_by_key(|(grant, _)| grant).ok_or(Errno::EBUSY)?;
        let flags = LOCATE | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let mut folder = openat(root, ".", flags, Mode::empty())?;
        for name in parent(path).iter().skip(grant.iter().count()) {
            folder = openat(&folder, name, flags, Mode::empty())?;
        }
        Entry::look_up(folder, path.to_owned())
    }

    pub fn ask(&self, request: &Request) -> io::Result<()> {
        let message = postcard::to_stdvec(request).map_err(io::Error::other)?;
        (&self.channel).write_all(&[&message.len().to_ne_bytes()[..], &message].concat())?;
        let mut reply = [0; 4];
        (&self.channel).read_exact(&mut reply)?;
        match i32::from_ne_bytes(reply) {
            0 => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }

    #[cfg(target_os = "linux")]
    pub(super) fn answer(&self, act: impl FnOnce(Request) -> io::Result<()>) -> io::Result<()> {
        let mut length = [0; size_of::<usize>()];
        (&self.channel).read_exact(&mut length)?;
        let mut message = vec![0; usize::from_ne_bytes(length)];
        (&self.channel).read_exact(&mut message)?;
        let outcome = act(postcard::from_bytes(&message).map_err(io::Error::other)?);
        let errno = outcome.err().map_or(0, |error| error.raw_os_error().unwrap_or(libc::EIO));
        (&self.channel).write_all(&errno.to_ne_bytes())
    }
}
