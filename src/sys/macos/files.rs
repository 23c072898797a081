//! Opening a path whose links have already been judged, and files without a name.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::unistd::{mkdtemp, mkstemp};
use rustix::fs::{CloneFlags, fclonefileat};

/// There is no way to open a file only in order to name it. This at least waits for nothing.
pub const LOCATE: OFlag = OFlag::O_NONBLOCK.union(OFlag::O_NOCTTY);
pub const NO_ATIME: OFlag = OFlag::empty();

/// Fails with `ELOOP` if any component is a link, so none can have been swapped in since.
pub fn open_without_links(path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    let no_links = OFlag::from_bits_retain(libc::O_NOFOLLOW_ANY);
    open(path, flags | no_links | OFlag::O_CLOEXEC, Mode::empty())
}

/// A path that opens another descriptor for this open file.
pub fn through_proc(file: BorrowedFd<'_>) -> PathBuf {
    format!("/dev/fd/{}", file.as_raw_fd()).into()
}

/// Lends `action` a short path to `folder`. Each run's profile closes the folder that holds it.
pub fn by_short_name<T>(
    folder: &Path,
    action: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let holder = mkdtemp("/private/tmp/ari-socket.XXXXXXXX")?;
    let link = holder.join("to");
    let result = std::os::unix::fs::symlink(folder, &link).and_then(|()| action(&link));
    let _ = fs::remove_file(link).and(fs::remove_dir(holder));
    result
}

/// A file that no folder holds, so there is nothing to remove.
pub fn scratch(label: &str) -> io::Result<File> {
    let (file, path) = mkstemp(&std::env::temp_dir().join(format!("ari-{label}-XXXXXXXX")))?;
    fs::remove_file(path)?;
    Ok(super::packets::close_on_exec(file)?.into())
}

/// No file system here makes a file without a name.
pub fn create_unnamed(_folder: BorrowedFd<'_>) -> nix::Result<OwnedFd> {
    Err(nix::Error::EOPNOTSUPP)
}

/// Makes a copy of a file or a whole tree that shares its blocks. It needs APFS, and one volume.
pub fn clone_into(source: BorrowedFd<'_>, folder: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
    Ok(fclonefileat(source, folder, name, CloneFlags::NOOWNERCOPY)?)
}

/// Takes off what lets an owner forbid a file's removal. The caller finds out whether that worked.
pub fn clear_flags_and_acl(file: BorrowedFd<'_>) {
    const ACL_TYPE_EXTENDED: libc::c_int = 0x100;
    unsafe extern "C" {
        fn acl_init(count: libc::c_int) -> *mut libc::c_void;
        fn acl_set_fd_np(fd: libc::c_int, acl: *mut libc::c_void, kind: libc::c_int)
        -> libc::c_int;
        fn acl_free(acl: *mut libc::c_void) -> libc::c_int;
    }
    // SAFETY: the descriptor is open, and the empty list is used only between its making and freeing.
    unsafe {
        libc::fchflags(file.as_raw_fd(), 0);
        let empty = acl_init(0);
        if !empty.is_null() {
            acl_set_fd_np(file.as_raw_fd(), empty, ACL_TYPE_EXTENDED);
            acl_free(empty);
        }
    }
}

/// What a run may destroy is cloned here, and a clone has no bytes of its own to write.
pub fn start_writeback(_file: &File) {}
