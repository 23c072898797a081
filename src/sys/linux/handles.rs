//! Handles on a file of any kind or mode, which no later rename or link can redirect.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::os::fd::{BorrowedFd, OwnedFd};

use caps::{CapSet, Capability};
use nix::Result;
use nix::fcntl::{self, AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag};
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

/// For reading. Follows no link, and fails with `EXDEV` if anything is mounted on the name.
pub fn open_unless_mounted(folder: BorrowedFd, name: &OsStr) -> Result<File> {
    let how = OpenHow::new()
        .flags(OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::RESOLVE_NO_XDEV);
    fcntl::openat2(folder, name, how).map(File::from)
}

/// Whether a file that seems to a sandboxed process to be ours and to have no attributes could look
/// otherwise to us. A user namespace shows other users' ids as the overflow ids, and `trusted.`
/// attributes are listed only with `CAP_SYS_ADMIN`.
pub fn sees_more_than_a_sandbox() -> bool {
    let is_overflow = |kind: &str, id: u32| {
        let text = std::fs::read_to_string(format!("/proc/sys/kernel/overflow{kind}"));
        id == text.unwrap_or_default().trim().parse().unwrap_or(65534)
    };
    is_overflow("uid", Uid::effective().into())
        || is_overflow("gid", Gid::effective().into())
        || caps::has_cap(None, CapSet::Effective, Capability::CAP_SYS_ADMIN).unwrap_or(true)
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
