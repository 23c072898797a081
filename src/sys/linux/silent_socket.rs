//! A UDP socket that carries nothing. Programs make one to list the network's interfaces.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, Shutdown, SockFlag, SockType, shutdown, socket};

/// Nothing undoes either half: it is shut down for sending, and a locked filter drops what arrives.
pub fn udp(family: AddressFamily, flags: SockFlag) -> nix::Result<OwnedFd> {
    let made = socket(family, SockType::Datagram, flags, None)?;
    // Linux reports that it is not connected, and shuts it down all the same.
    match shutdown(made.as_raw_fd(), Shutdown::Write) {
        Ok(()) | Err(Errno::ENOTCONN) => {}
        Err(errno) => return Err(errno),
    }
    let mut drop_all =
        libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: 0 };
    set(&made, libc::SO_ATTACH_FILTER, &libc::sock_fprog { len: 1, filter: &mut drop_all })?;
    set(&made, libc::SO_LOCK_FILTER, &1i32)?;
    Ok(made)
}

fn set<T>(socket: &OwnedFd, name: c_int, value: &T) -> nix::Result<()> {
    let (value, length) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel copies `length` bytes, and the one instruction that a filter points at.
    let result =
        unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, value, length) };
    Errno::result(result).map(drop)
}
