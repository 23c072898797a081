//! Handles on a file of any kind or mode, which no later rename or link can redirect.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::os::fd::{BorrowedFd, OwnedFd};

use nix::Result;
use nix::fcntl::{self, AT_FDCWD, AtFlags, OFlag};
use nix::sys::stat::{FchmodatFlags, Mode, SFlag, fchmodat, mknodat};
use nix::unistd::{Gid, Uid, fchownat};

use super::files::through_proc;
use crate::sys::attributes;

/// An attribute that the system sets.
pub const HOSTS_LABEL: &CStr = c"security.selinux";

pub fn open(folder: BorrowedFd, name: &OsStr) -> Result<OwnedFd> {
    fcntl::openat(folder, name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())
}

/// For reading.
pub fn reopen(handle: BorrowedFd) -> Result<File> {
    let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    fcntl::open(&through_proc(handle), flags, Mode::empty()).map(File::from)
}

pub fn set_mode(handle: BorrowedFd, mode: Mode) -> Result<()> {
    fchmodat(AT_FDCWD, &through_proc(handle), mode, FchmodatFlags::FollowSymlink)
}

pub fn set_owner(handle: BorrowedFd, user: Option<Uid>, group: Gid) -> Result<()> {
    fchownat(handle, "", user, Some(group), AtFlags::AT_EMPTY_PATH)
}

pub fn attribute_names(handle: BorrowedFd) -> Result<Vec<CString>> {
    attributes::names(&through_proc(handle))
}

pub fn attribute(handle: BorrowedFd, name: &CStr) -> Result<Vec<u8>> {
    attributes::get(&through_proc(handle), name)
}

/// `None` removes it.
pub fn set_attribute(handle: BorrowedFd, name: &CStr, value: Option<&[u8]>) -> Result<()> {
    match value {
        Some(value) => attributes::set(&through_proc(handle), name, value, 0),
        None => attributes::remove(&through_proc(handle), name),
    }
}

pub fn make_special(folder: BorrowedFd, name: &OsStr, format: SFlag) -> Result<()> {
    mknodat(folder, name, format, Mode::S_IRUSR | Mode::S_IWUSR, 0)
}
