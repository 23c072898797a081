//! Asking the kernel whether anyone can still write a file.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;

/// The libc crate has it for some targets only.
const F_SETSIG: libc::c_int = 10;

/// True only if no descriptor or mapping anywhere can write `file`, which is open for reading.
pub fn has_no_writer(file: BorrowedFd<'_>) -> bool {
    has_writer(file) == Some(false)
}

/// `None` for another user's file, and on a file system without leases.
pub fn has_writer(file: BorrowedFd<'_>) -> Option<bool> {
    // SAFETY: the descriptor is open, and both commands take an integer.
    let set =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    // An open during the lease signals its holder, by default with the fatal SIGIO.
    Errno::result(set(F_SETSIG, libc::SIGURG)).ok()?;
    match Errno::result(set(libc::F_SETLEASE, libc::F_RDLCK)) {
        Ok(_) => Errno::result(set(libc::F_SETLEASE, libc::F_UNLCK)).ok().map(|_| false),
        // NFS and SMB also answer so where the server has not delegated the file.
        Err(Errno::EAGAIN) if !is_remote(file) => Some(true),
        Err(_) => None,
    }
}

fn is_remote(file: BorrowedFd<'_>) -> bool {
    const REMOTE: [u32; 3] = [0x6969, 0xFE53_4D42, 0xFF53_4D42];
    nix::sys::statfs::fstatfs(file)
        .is_ok_and(|it| REMOTE.contains(&(it.filesystem_type().0 as u32)))
}
