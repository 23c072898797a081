//! Extended attributes and inode flags.

use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;

use nix::NixPath;
use nix::errno::Errno;

pub fn set(path: &Path, name: &CStr, value: &[u8], flags: i32) -> nix::Result<()> {
    // SAFETY: both strings are NUL-terminated, and `value` is valid for its length.
    let set = |path: &CStr| unsafe {
        libc::setxattr(path.as_ptr(), name.as_ptr(), value.as_ptr().cast(), value.len(), flags)
    };
    Errno::result(path.with_nix_path(set)?).map(drop)
}

pub fn remove(path: &Path, name: &CStr) -> nix::Result<()> {
    // SAFETY: both strings are NUL-terminated.
    let remove = |path: &CStr| unsafe { libc::removexattr(path.as_ptr(), name.as_ptr()) };
    Errno::result(path.with_nix_path(remove)?).map(drop)
}

/// The kernel's limit on a value, and on a list of names.
pub const MAX_BYTES: usize = 64 << 10;

pub fn get(path: &Path, name: &CStr) -> nix::Result<Vec<u8>> {
    filled(|buffer| rustix::fs::getxattr(path, name, buffer))
}

pub fn names(path: &Path) -> nix::Result<Vec<CString>> {
    let list = filled(|buffer| rustix::fs::listxattr(path, buffer))?;
    let names = list.split_inclusive(|byte| *byte == 0).flat_map(CStr::from_bytes_with_nul);
    Ok(names.map(CStr::to_owned).collect())
}

fn filled(fill: impl FnOnce(&mut [u8]) -> rustix::io::Result<usize>) -> nix::Result<Vec<u8>> {
    let mut buffer = vec![0; MAX_BYTES];
    let length = fill(&mut buffer).map_err(|errno| Errno::from_raw(errno.raw_os_error()))?;
    buffer.truncate(length);
    Ok(buffer)
}

pub fn exists(path: &Path, name: &CStr) -> bool {
    // SAFETY: both strings are NUL-terminated, and a size of 0 writes nothing.
    let size = |path: &CStr| unsafe {
        libc::getxattr(path.as_ptr(), name.as_ptr(), std::ptr::null_mut(), 0)
    };
    path.with_nix_path(size).is_ok_and(|size| size >= 0)
}

/// What `chattr` does.
pub fn set_inode_flags(file: BorrowedFd<'_>, flags: i32) -> nix::Result<()> {
    // SAFETY: despite its declared type, this ioctl reads one `int`.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_SETFLAGS, &flags) }).map(drop)
}
