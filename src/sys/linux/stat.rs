//! The kernel's `stat` and `statx` records as bytes, to answer another process's call with.

use std::ffi::{CStr, OsStr};
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::NixPath;
use nix::errno::Errno;

/// The record for `name`. `extended` asks for `statx`'s.
/// An empty name means `folder` itself, which may then be any file.
pub fn record(folder: BorrowedFd<'_>, name: &OsStr, extended: bool) -> nix::Result<Vec<u8>> {
    let length = match extended {
        true => size_of::<libc::statx>(),
        false => size_of::<libc::stat>(),
    };
    let mut record = vec![0; length];
    let (folder, flags, into) =
        (folder.as_raw_fd(), libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH, record.as_mut_ptr());
    // SAFETY: the name is NUL-terminated, and `record` is as long as what the chosen call writes.
    let ask = |name: &CStr| unsafe {
        match extended {
            true => {
                libc::syscall(libc::SYS_statx, folder, name.as_ptr(), flags, libc::STATX_ALL, into)
            }
            false => libc::syscall(libc::SYS_newfstatat, folder, name.as_ptr(), into, flags),
        }
    };
    Errno::result(name.with_nix_path(ask)?)?;
    Ok(record)
}
