//! Changes that name a user or group which the user namespace lacks. It has only the user's own two
//! ids, so the keeper hands these to the supervisor, with the file as a descriptor.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::stat::fstat;
use nix::unistd::{Gid, chown, getegid, geteuid, getgroups};
use serde::{Deserialize, Serialize};

use crate::keeper::channel::{Channel, KeeperMessage};
use crate::sys::attributes;
use crate::sys::files::through_proc;

/// The "original" is a second file, whose ids the keeper cannot see.
#[derive(Debug, Serialize, Deserialize)]
pub enum IdChange {
    Group(u32),
    GroupOfOriginal,
    Acl(Acl, Vec<u8>),
    AclOfOriginal(Acl),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Acl {
    Access,
    Default,
}

impl Acl {
    pub fn in_attribute(name: &std::ffi::CStr) -> Option<Self> {
        [Self::Access, Self::Default].into_iter().find(|acl| acl.attribute() == name)
    }

    pub fn attribute(self) -> &'static std::ffi::CStr {
        match self {
            Self::Access => c"system.posix_acl_access",
            Self::Default => c"system.posix_acl_default",
        }
    }
}

impl IdChange {
    /// In the keeper. Waits for the supervisor's answer.
    pub fn request(
        self,
        channel: &Channel,
        file: BorrowedFd<'_>,
        original: Option<BorrowedFd<'_>>,
    ) -> nix::Result<()> {
        let ask = || {
            let (mut answer, answering) = io::pipe()?;
            let handed = [answering.as_fd(), file, original.unwrap_or(file)];
            channel.send(&KeeperMessage::ChangeIds(self), &handed)?;
            drop(answering);
            let mut errno = [0; 4];
            answer.read_exact(&mut errno).map(|()| i32::from_ne_bytes(errno))
        };
        match ask().map_err(|error| error.try_into().unwrap_or(Errno::EIO))? {
            0 => Ok(()),
            errno => Err(Errno::from_raw(errno)),
        }
    }

    /// In the supervisor.
    pub fn answer(self, descriptors: Vec<OwnedFd>) {
        if let Ok([answering, file, original]) = <[OwnedFd; 3]>::try_from(descriptors) {
            let errno =
                self.apply(file.as_fd(), original.as_fd()).err().map_or(0, |errno| errno as i32);
            let _ = io::PipeWriter::from(answering).write_all(&errno.to_ne_bytes());
        }
    }

    /// Only what a file's owner may do, though the supervisor may be root with its capabilities.
    fn apply(self, file: BorrowedFd<'_>, original: BorrowedFd<'_>) -> nix::Result<()> {
        let (stat, path) = (fstat(file)?, through_proc(file));
        if stat.st_uid != geteuid().as_raw() {
            return Err(Errno::EPERM);
        }
        let group = match self {
            Self::Group(group) => Gid::from(group),
            Self::GroupOfOriginal => fstat(original)?.st_gid.into(),
            Self::Acl(acl, value) => return attributes::set(&path, acl.attribute(), &value, 0),
            Self::AclOfOriginal(acl) => {
                let value = attributes::get(&through_proc(original), acl.attribute())?;
                return attributes::set(&path, acl.attribute(), &value, 0);
            }
        };
        if ![getegid(), stat.st_gid.into()].contains(&group) && !getgroups()?.contains(&group) {
            return Err(Errno::EPERM);
        }
        chown(&path, None, Some(group))
    }
}
