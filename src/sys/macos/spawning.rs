//! Making processes.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{ForkResult, Pid};

use super::table;
use crate::sys::process::{exit_now, require_single_thread};

/// For `waitpid`, which needs no flag here to see every child.
pub(in crate::sys) const ANY_CHILD: c_int = 0;

/// Gives the child's id in the parent, `None` in the child, and `EBUSY` if another thread is running.
pub fn plain_fork() -> nix::Result<Option<Pid>> {
    require_single_thread(|| Ok(table::threads(Pid::this().as_raw()) == Some(1)))?;
    // SAFETY: no other thread exists that could hold a lock.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Has this process killed when its parent ends. The kernel cannot do that, so a child waits for
/// the end of either.
pub fn end_with_parent() -> nix::Result<()> {
    let (parent, this) = (Pid::parent(), Pid::this());
    if plain_fork()?.is_some() {
        return Ok(());
    }
    let ends = [parent, this].map(|process| {
        let (id, filter) = (process.as_raw() as usize, EventFilter::EVFILT_PROC);
        KEvent::new(id, filter, EvFlags::EV_ADD, FilterFlag::NOTE_EXIT, 0, 0)
    });
    let mut seen = [ends[0]];
    while Kqueue::new().and_then(|queue| queue.kevent(&ends, &mut seen, None)) == Err(Errno::EINTR)
    {
    }
    if seen[0].ident() == ends[0].ident() && Pid::parent() == this {
        let _ = kill(this, Signal::SIGKILL);
    }
    exit_now(0)
}

/// For a child just before `execve`, which then keeps only 0, 1, 2, and `file` as number 3.
pub fn keep_only_standard_descriptors_and(file: BorrowedFd<'_>) -> nix::Result<()> {
    // SAFETY: whatever owned number 3 is never used again, and the flag closes nothing yet.
    unsafe {
        Errno::result(libc::dup2(file.as_raw_fd(), 3))?;
        for open in table::descriptors(Pid::this().as_raw()).ok_or(Errno::EIO)? {
            libc::fcntl(
                open.proc_fd,
                libc::F_SETFD,
                if open.proc_fd > 3 { libc::FD_CLOEXEC } else { 0 },
            );
        }
    }
    Ok(())
}
