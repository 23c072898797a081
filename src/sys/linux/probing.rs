//! Calls that only `selftest` makes, to see them refused.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::sys::process::new_descriptor;

/// A call whose arguments are all plain numbers, or null pointers.
pub enum Call<'a> {
    SignalThread(Pid, Signal),
    SignalByHandle(BorrowedFd<'a>, Signal),
    /// Has the kernel send SIGIO to this process.
    SetOwner(BorrowedFd<'a>, Pid),
    /// Attaches without stopping the process. It is let go when the caller exits.
    Trace(Pid),
    Renice(Pid, i32),
    /// Under Yama, lets any process of the same user trace the caller.
    AdmitTracers,
}

pub fn make(call: Call<'_>) -> nix::Result<()> {
    let id = |process: Pid| i64::from(process.as_raw());
    let number = |file: BorrowedFd<'_>| i64::from(file.as_raw_fd());
    let (call, [first, second, third]) = match call {
        Call::SignalThread(to, signal) => (libc::SYS_tgkill, [id(to), id(to), signal as i64]),
        Call::SignalByHandle(to, signal) => {
            (libc::SYS_pidfd_send_signal, [number(to), signal as i64, 0])
        }
        Call::SetOwner(file, to) => {
            (libc::SYS_fcntl, [number(file), libc::F_SETOWN.into(), id(to)])
        }
        Call::Trace(process) => (libc::SYS_ptrace, [libc::PTRACE_SEIZE.into(), id(process), 0]),
        Call::Renice(process, nice) => {
            (libc::SYS_setpriority, [libc::PRIO_PROCESS.into(), id(process), nice.into()])
        }
        Call::AdmitTracers => (libc::SYS_prctl, [libc::PR_SET_PTRACER.into(), -1, 0]),
    };
    // SAFETY: none of these calls is given a pointer, or closes a descriptor.
    Errno::result(unsafe { libc::syscall(call, first, second, third, 0i64, 0i64) }).map(drop)
}

pub fn forbid_core_dumps(process: Pid) -> nix::Result<()> {
    let none = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: reads one `rlimit`, and writes none.
    Errno::result(unsafe {
        libc::prlimit(process.as_raw(), libc::RLIMIT_CORE, &none, std::ptr::null_mut())
    })
    .map(drop)
}

pub fn open_io_ring() -> nix::Result<()> {
    let mut parameters = [0u64; 15];
    // SAFETY: `io_uring_params` is 120 bytes, and zeros ask for the defaults.
    new_descriptor(unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr()) })
        .map(drop)
}

pub fn open_fault_handler() -> nix::Result<()> {
    const USER_MODE_ONLY: i32 = 1;
    // SAFETY: takes no pointer.
    new_descriptor(unsafe { libc::syscall(libc::SYS_userfaultfd, USER_MODE_ONLY) }).map(drop)
}

/// Makes a keyring that ends with the calling process.
pub fn make_own_keyring() -> nix::Result<()> {
    let (request, keyring) = (libc::KEYCTL_GET_KEYRING_ID, libc::KEY_SPEC_PROCESS_KEYRING);
    // SAFETY: takes no pointer.
    Errno::result(unsafe { libc::syscall(libc::SYS_keyctl, request, keyring, 1) }).map(drop)
}

/// The id of a new System V segment, which the kernel removes when this process exits.
pub fn make_segment() -> nix::Result<i32> {
    // SAFETY: takes no pointer.
    let id = Errno::result(unsafe { libc::shmget(libc::IPC_PRIVATE, 1, 0o600) })?;
    let attached = attach_segment(id);
    // SAFETY: IPC_RMID reads no buffer.
    unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
    attached.map(|()| id)
}

pub fn attach_segment(id: i32) -> nix::Result<()> {
    // SAFETY: the kernel picks a free address, and nothing ever reads it.
    Errno::result(unsafe { libc::shmat(id, std::ptr::null(), libc::SHM_RDONLY) } as isize).map(drop)
}

/// Without Yama there is no such call, and no need for it.
pub fn admit_tracers() {
    let _ = make(Call::AdmitTracers);
}

pub fn terminal_name(master: &nix::pty::PtyMaster) -> nix::Result<String> {
    nix::pty::ptsname_r(master)
}
