//! Opening a path whose links have already been judged, and files without a name.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::Mode;

/// Opens a file or folder only in order to name it.
pub const LOCATE: OFlag = OFlag::O_PATH;
/// Reading then leaves the access time. Only the owner may ask for it.
pub const NO_ATIME: OFlag = OFlag::O_NOATIME;

/// Fails with `ELOOP` if any component is a link, so none can have been swapped in since.
pub fn open_without_links(path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    let how =
        OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(AT_FDCWD, path, how)
}

/// A path that leads to exactly this open file, for the calls that take no descriptor.
pub fn through_proc(file: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Lends `action` a short path to `folder`.
pub fn by_short_name<T>(
    folder: &Path,
    action: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    action(&through_proc(File::open(folder)?.as_fd()))
}

/// A file that no folder holds, so there is nothing to remove.
pub fn scratch(label: &str) -> io::Result<File> {
    Ok(memfd_create(label, MFdFlags::MFD_CLOEXEC)?.into())
}

/// A file in `folder` that has no name yet. `EOPNOTSUPP` where there is no such thing.
pub fn create_unnamed(folder: BorrowedFd<'_>) -> nix::Result<OwnedFd> {
    let flags = OFlag::O_TMPFILE | OFlag::O_RDWR | OFlag::O_CLOEXEC;
    openat(folder, ".", flags, Mode::S_IRUSR | Mode::S_IWUSR)
}

/// Linux has no call that clones a file or a tree by name, so callers copy.
pub fn clone_into(
    _source: BorrowedFd<'_>,
    _folder: BorrowedFd<'_>,
    _name: &OsStr,
) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Here a command has no capability to make a file immutable, and an ACL does not bind the owner.
pub fn clear_flags_and_acl(_file: BorrowedFd<'_>) {}

/// What `chattr` does.
pub fn set_inode_flags(file: BorrowedFd<'_>, flags: i32) -> nix::Result<()> {
    // SAFETY: despite its declared type, this ioctl reads one `int`.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_SETFLAGS, &flags) }).map(drop)
}

/// Starts writing the file's changed pages to the disk, and does not wait for them to arrive.
pub fn start_writeback(file: &File) {
    // Without the wait, a page that changed while on its way would be passed over.
    let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE;
    // SAFETY: this call takes no pointer.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, flags) };
}
