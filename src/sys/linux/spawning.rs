//! Making processes, and handles on them.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::unistd::Pid;

use crate::sys::process::{new_descriptor, require_single_thread};

/// For `waitpid`: also children that end with another signal than SIGCHLD.
pub(in crate::sys) const ANY_CHILD: c_int = libc::__WALL;

/// Enough for Landlock and seccomp set-up in a debug build. Untouched pages cost nothing.
const SPAWN_STACK_BYTES: usize = 1 << 20;

/// Copies this process into new `namespaces`. Gives the child's id in the parent, `None` in the
/// child, and `EBUSY` if another thread is running.
pub fn fork(namespaces: CloneFlags) -> nix::Result<Option<Pid>> {
    // The folder has two links, and one more for each thread.
    require_single_thread(|| Ok(nix::sys::stat::stat("/proc/self/task")?.st_nlink == 3))?;
    let flags = (namespaces.bits() | libc::SIGCHLD) as libc::c_ulong;
    // SAFETY: with no stack and no shared memory this is a fork, and no other thread exists that
    // could hold a lock.
    let pid = Errno::result(unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) })?;
    Ok((pid != 0).then(|| Pid::from_raw(pid as i32)))
}

/// Forks into no new namespace.
pub fn plain_fork() -> nix::Result<Option<Pid>> {
    fork(CloneFlags::empty())
}

/// Has this process killed when its parent ends.
pub fn end_with_parent() -> nix::Result<()> {
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)
}

/// Runs `until_exec` in a child that borrows this process's memory and descriptors, and returns
/// once the child has called `execve` or exited with the closure's result. No page table is copied.
pub fn spawn(mut until_exec: impl FnMut() -> u8) -> nix::Result<Pid> {
    extern "C" fn enter(closure: *mut c_void) -> c_int {
        // SAFETY: `spawn` passes this type, and stays suspended while the child uses it.
        let closure = unsafe { &mut *closure.cast::<&mut dyn FnMut() -> u8>() };
        closure().into()
    }
    let mut closure: &mut dyn FnMut() -> u8 = &mut until_exec;
    let mut stack = Vec::<u128>::with_capacity(SPAWN_STACK_BYTES / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES | libc::SIGCHLD;
    // SAFETY: this thread is suspended until the child lets go of the memory, so the child stands
    // in for it: it has its thread-local storage to itself, and shares locks with other threads as
    // this one would. `top` is the aligned end of a stack that outlives that time.
    let pid = unsafe { libc::clone(enter, top.cast(), flags, (&raw mut closure).cast()) };
    Errno::result(pid).map(Pid::from_raw)
}

/// Gives this process a descriptor table of its own, of which `execve` keeps only 0, 1 and 2.
pub fn keep_only_standard_descriptors() -> nix::Result<()> {
    let flags = libc::CLOSE_RANGE_UNSHARE | libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: nothing is closed before `execve`, so every owned descriptor stays valid.
    Errno::result(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, flags) }).map(drop)
}

/// Another process's soft `RLIMIT_NOFILE`.
pub fn descriptor_limit(process: Pid) -> nix::Result<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: a null new limit changes nothing, and `limit` is valid for the write.
    let result = unsafe {
        libc::prlimit(process.as_raw(), libc::RLIMIT_NOFILE, std::ptr::null(), &mut limit)
    };
    Errno::result(result).map(|_| limit.rlim_cur)
}

/// Whether a thread has a descriptor of this number. A container may forbid the call.
pub fn has_descriptor(thread: Pid, number: RawFd) -> nix::Result<bool> {
    const KCMP_FILE: libc::c_long = 0;
    let (thread, number) = (libc::c_long::from(thread.as_raw()), libc::c_long::from(number));
    // SAFETY: with this type the call takes no pointer.
    let result =
        unsafe { libc::syscall(libc::SYS_kcmp, thread, thread, KCMP_FILE, number, number) };
    match Errno::result(result) {
        Err(Errno::EBADF) => Ok(false),
        result => result.map(|_| true),
    }
}

pub fn pidfd_open(process: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: takes no pointer.
    new_descriptor(unsafe { libc::syscall(libc::SYS_pidfd_open, process.as_raw(), 0) })
}

/// A handle on any one thread. Needs Linux 6.9.
pub fn pidfd_open_thread(thread: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: takes no pointer.
    new_descriptor(unsafe {
        libc::syscall(libc::SYS_pidfd_open, thread.as_raw(), libc::PIDFD_THREAD)
    })
}

/// A copy of another process's descriptor.
pub fn pidfd_getfd(process: BorrowedFd<'_>, number: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: takes no pointer.
    new_descriptor(unsafe { libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), number, 0) })
}
