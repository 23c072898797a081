//! Handles on a file of any kind or mode, which no later rename or link can redirect. Here a
//! handle is a descriptor that is open for reading, so a socket has none.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{FchmodatFlags, Mode, SFlag, fchmod, fchmodat, fstat, fstatat};
use nix::unistd::{Gid, Uid, Whence, fchown, lseek};
use nix::{NixPath, Result};
use rustix::fs;

use crate::sys::attributes::{buffer, split_names};
use crate::sys::errno;

const READING: OFlag = super::files::LOCATE.union(OFlag::O_CLOEXEC);
/// An attribute that the system sets.
pub const HOSTS_LABEL: &CStr = c"com.apple.provenance";

/// A file that its owner may not read is lent that right for a moment.
pub fn open(folder: BorrowedFd, name: &OsStr) -> Result<OwnedFd> {
    let flags = READING | OFlag::from_bits_retain(libc::O_SYMLINK);
    let open = || openat(folder, name, flags, Mode::empty());
    match open() {
        Err(Errno::EACCES) => {}
        opened => return opened,
    }
    let mode =
        Mode::from_bits_truncate(fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)?.st_mode);
    let set = |mode| fchmodat(folder, name, mode, FchmodatFlags::NoFollowSymlink);
    set(mode | Mode::S_IRUSR).map_err(|_| Errno::EACCES)?;
    let opened = open();
    set(mode).and(opened)
}

/// For reading, from the start.
pub fn reopen(handle: BorrowedFd) -> Result<File> {
    if fstat(handle)?.st_mode & libc::S_IFMT == libc::S_IFDIR {
        return openat(handle, ".", READING | OFlag::O_DIRECTORY, Mode::empty()).map(File::from);
    }
    lseek(handle, 0, Whence::SeekSet)?;
    rustix::io::fcntl_dupfd_cloexec(handle, 0).map(File::from).map_err(errno)
}

pub fn set_mode(handle: BorrowedFd, mode: Mode) -> Result<()> {
    fchmod(handle, mode)
}

pub fn set_owner(handle: BorrowedFd, user: Option<Uid>, group: Gid) -> Result<()> {
    fchown(handle, user, Some(group))
}

pub fn attribute_names(handle: BorrowedFd) -> Result<Vec<CString>> {
    Ok(split_names(fs::flistxattr(handle, &mut buffer()).map_err(errno)?.0))
}

pub fn attribute(handle: BorrowedFd, name: &CStr) -> Result<Vec<u8>> {
    Ok(fs::fgetxattr(handle, name, &mut buffer()).map_err(errno)?.0.to_vec())
}

/// `None` removes it.
pub fn set_attribute(handle: BorrowedFd, name: &CStr, value: Option<&[u8]>) -> Result<()> {
    let set = |value| fs::fsetxattr(handle, name, value, fs::XattrFlags::empty());
    value.map_or_else(|| fs::fremovexattr(handle, name), set).map_err(errno)
}

/// Only a FIFO can be made without privileges.
pub fn make_special(folder: BorrowedFd, name: &OsStr, format: SFlag) -> Result<()> {
    if format != SFlag::S_IFIFO {
        return Err(Errno::ENOTSUP);
    }
    // SAFETY: the name is NUL-terminated.
    let make = |name: &CStr| unsafe { libc::mkfifoat(folder.as_raw_fd(), name.as_ptr(), 0o600) };
    Errno::result(name.with_nix_path(make)?).map(drop)
}

/// The keeper sees no changes here, and so never packs a file.
pub fn open_unless_mounted(_folder: BorrowedFd, _name: &OsStr) -> nix::Result<std::fs::File> {
    Err(nix::Error::ENOTSUP)
}

pub fn sees_more_than_a_sandbox() -> bool {
    true
}
