//! The keeper's way to a file beneath a mask. A mount point cannot be renamed over or removed, so
//! the keeper asks the renewer for that.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use serde::{Deserialize, Serialize};

use super::masks::Mask;
use crate::base::entry::Entry;
use crate::base::paths::parent;
use crate::sys::files::LOCATE;
use crate::sys::packets;

/// Paths are bytes, since a name need not be UTF-8.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Remove {
        path: Vec<u8>,
    },
    Rewrite {
        path: Vec<u8>,
        content: Vec<u8>,
    },
    /// The answer comes with a view of `grant`, as it was before this mask.
    Hide {
        path: Vec<u8>,
        mask: Mask,
        grant: Option<Vec<u8>>,
    },
    /// Mounts the host's `path`, read-only and with these masks.
    Show {
        path: Vec<u8>,
        masks: Vec<(Vec<u8>, Mask)>,
    },
    /// Makes a mount writable. The answer comes with a view of `grant`, which lies in it.
    Open {
        mount: Vec<u8>,
        grant: Vec<u8>,
    },
}

#[derive(Debug)]
pub struct UnmaskedView {
    /// Write grants, each with a view of it that has no masks and no path.
    pub(super) unmasked: Mutex<Vec<(PathBuf, OwnedFd)>>,
    pub(super) channel: UnixStream,
    /// The device of the masks' tmpfs.
    #[cfg(target_os = "linux")]
    pub(super) device: u64,
}

impl UnmaskedView {
    pub(super) fn views(&self) -> MutexGuard<'_, Vec<(PathBuf, OwnedFd)>> {
        self.unmasked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn real(&self, path: &Path) -> nix::Result<Entry> {
        let views = self.views();
        let holding = views.iter().filter(|(grant, _)| parent(path).starts_with(grant));
        let (grant, root) = holding.max_by_key(|(grant, _)| grant).ok_or(Errno::EBUSY)?;
        let flags = LOCATE | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let mut folder = openat(root, ".", flags, Mode::empty())?;
        for name in parent(path).iter().skip(grant.iter().count()) {
            folder = openat(&folder, name, flags, Mode::empty())?;
        }
        Entry::look_up(folder, path.to_owned())
    }

    pub fn ask(&self, request: &Request) -> io::Result<()> {
        self.exchange(request).map(drop)
    }

    fn exchange(&self, request: &Request) -> io::Result<Vec<OwnedFd>> {
        let message = postcard::to_stdvec(request).map_err(io::Error::other)?;
        (&self.channel).write_all(&[&message.len().to_ne_bytes()[..], &message].concat())?;
        let mut reply = [0; 4];
        let (length, descriptors) = packets::receive(self.channel.as_fd(), &mut reply)?;
        match i32::from_ne_bytes(reply) {
            _ if length < reply.len() => Err(Errno::EPIPE.into()),
            0 => Ok(descriptors),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

#[cfg(target_os = "linux")]
impl UnmaskedView {
    /// Mounts one more mask. `grant` is the write grant that it lies in.
    pub(super) fn hide(&self, path: &Path, mask: Mask, grant: Option<&Path>) -> io::Result<()> {
        let grant = grant.filter(|grant| !self.views().iter().any(|(known, _)| known == grant));
        let bytes = |path| crate::base::paths::bytes(path).to_vec();
        let view = self
            .exchange(&Request::Hide { path: bytes(path), mask, grant: grant.map(bytes) })?
            .pop();
        self.views().extend(grant.map(Path::to_owned).zip(view));
        Ok(())
    }

    pub(super) fn open(&self, mount: &Path, grant: &Path) -> io::Result<()> {
        let bytes = |path| crate::base::paths::bytes(path).to_vec();
        let view =
            self.exchange(&Request::Open { mount: bytes(mount), grant: bytes(grant) })?.pop();
        self.views().extend(view.map(|view| (grant.to_owned(), view)));
        Ok(())
    }

    /// A stand-in starts with an access time of zero, which the first read changes.
    pub(super) fn was_read(&self, path: &Path) -> bool {
        nix::sys::stat::lstat(path)
            .is_ok_and(|stat| stat.st_dev == self.device && stat.st_atime != 0)
    }

    pub(super) fn next_request(&self) -> io::Result<Request> {
        use std::io::Read;
        let mut length = [0; size_of::<usize>()];
        (&self.channel).read_exact(&mut length)?;
        let mut message = vec![0; usize::from_ne_bytes(length)];
        (&self.channel).read_exact(&mut message)?;
        postcard::from_bytes(&message).map_err(io::Error::other)
    }

    pub(super) fn answer(&self, outcome: io::Result<Option<OwnedFd>>) -> io::Result<()> {
        let errno =
            outcome.as_ref().err().map_or(0, |error| error.raw_os_error().unwrap_or(libc::EIO));
        let view = Vec::from_iter(outcome.iter().flatten().map(AsFd::as_fd));
        Ok(packets::send(self.channel.as_fd(), &errno.to_ne_bytes(), &view)?)
    }
}
