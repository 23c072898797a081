//! The descriptor-based mount calls, and the loopback interface.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

use crate::sys::process::new_descriptor;

/// A detached copy of the tree at `source`, with the mounts below it.
pub fn clone_tree(source: BorrowedFd<'_>) -> nix::Result<OwnedFd> {
    let flags = libc::OPEN_TREE_CLONE
        | libc::OPEN_TREE_CLOEXEC
        | (libc::AT_RECURSIVE | libc::AT_EMPTY_PATH) as libc::c_uint;
    // SAFETY: the path is a NUL-terminated literal.
    new_descriptor(unsafe {
        libc::syscall(libc::SYS_open_tree, source.as_raw_fd(), c"".as_ptr(), flags)
    })
}

/// Mounts a detached tree on `target`.
pub fn attach(tree: BorrowedFd<'_>, target: BorrowedFd<'_>) -> nix::Result<()> {
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    let (tree, target, empty) = (tree.as_raw_fd(), target.as_raw_fd(), c"".as_ptr());
    // SAFETY: both paths are a NUL-terminated literal.
    Errno::result(unsafe { libc::syscall(libc::SYS_move_mount, tree, empty, target, empty, flags) })
        .map(drop)
}

const BUSY_MILLISECONDS: usize = 2000;

/// Makes the mount at `tree`, and every mount below it, read-only.
pub fn make_read_only(tree: BorrowedFd<'_>) -> nix::Result<()> {
    let attempt = || set_attributes(tree, libc::MOUNT_ATTR_RDONLY, 0, libc::AT_RECURSIVE);
    // Any write in progress makes this fail, even that of an access time by another thread.
    for _ in 0..BUSY_MILLISECONDS {
        match attempt() {
            Err(Errno::EBUSY) => std::thread::sleep(std::time::Duration::from_millis(1)),
            outcome => return outcome,
        }
    }
    attempt()
}

/// Only that mount, and none below it. One that the host has read-only stays so.
pub fn make_writable(mount: BorrowedFd<'_>) -> nix::Result<()> {
    set_attributes(mount, 0, libc::MOUNT_ATTR_RDONLY, 0)
}

fn set_attributes(tree: BorrowedFd<'_>, set: u64, clear: u64, flags: i32) -> nix::Result<()> {
    let change = libc::mount_attr { attr_set: set, attr_clr: clear, propagation: 0, userns_fd: 0 };
    let flags = flags | libc::AT_EMPTY_PATH;
    let (tree, size) = (tree.as_raw_fd(), size_of_val(&change));
    // SAFETY: the path is a NUL-terminated literal, and `change` is valid for `size` bytes.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), flags, &change, size)
    })
    .map(drop)
}

pub fn bring_loopback_up() -> nix::Result<()> {
    let any = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    // SAFETY: zeros are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as libc::c_short;
    // SAFETY: this ioctl reads one `ifreq`.
    Errno::result(unsafe { libc::ioctl(any.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })
        .map(drop)
}
