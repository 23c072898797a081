//! Processes and their signals.

use std::ffi::c_int;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::Pid;

pub use super::platform::spawning::*;

/// Takes ownership of a descriptor that a system call has just returned.
pub(super) fn new_descriptor(result: libc::c_long) -> nix::Result<OwnedFd> {
    let number = Errno::result(result)? as RawFd;
    // SAFETY: callers pass the result of a call that makes a descriptor, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}

/// The kernel lists a joined thread until its exit is complete, and has no event for that. The exit
/// only needs a core.
pub(super) fn require_single_thread(is_alone: impl Fn() -> nix::Result<bool>) -> nix::Result<()> {
    let start = Instant::now();
    while !is_alone()? {
        if start.elapsed() > Duration::from_secs(2) {
            return Err(Errno::EBUSY);
        }
        std::thread::yield_now();
    }
    Ok(())
}

/// Ends a forked child without running the parent's exit handlers.
pub fn exit_now(code: u8) -> ! {
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(code.into()) }
}

#[derive(Clone, Copy)]
pub enum Disposition {
    Default,
    /// Do nothing but make a blocking call fail with `EINTR`.
    Interrupt,
}

pub fn set_disposition(signal: Signal, disposition: Disposition) -> nix::Result<()> {
    extern "C" fn do_nothing(_: c_int) {}
    let handler = match disposition {
        Disposition::Default => SigHandler::SigDfl,
        Disposition::Interrupt => SigHandler::Handler(do_nothing),
    };
    // SAFETY: the only handler installed here touches nothing.
    unsafe { sigaction(signal, &SigAction::new(handler, SaFlags::empty(), SigSet::empty())) }
        .map(drop)
}

/// `kill` by number, since `Signal` has no real-time signals.
#[cfg(target_os = "linux")]
pub fn send_signal(process: Pid, signal: c_int) -> nix::Result<()> {
    // SAFETY: `kill` takes no pointer.
    Errno::result(unsafe { libc::kill(process.as_raw(), signal) }).map(drop)
}

/// Whether the parent left this signal ignored, as `nohup` does.
pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and a null new action changes nothing.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as c_int, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}

/// One child that ended or stopped, without waiting. Unlike nix's `waitpid`, this can report a
/// real-time signal.
pub fn poll_children() -> nix::Result<Option<(Pid, std::process::ExitStatus)>> {
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    let pid =
        unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::WUNTRACED | ANY_CHILD) };
    let status = std::os::unix::process::ExitStatusExt::from_raw(status);
    Ok((Errno::result(pid)? != 0).then(|| (Pid::from_raw(pid), status)))
}

/// Stops `target`, which includes this process, as Ctrl-Z would, and returns when it is continued.
/// Unlike SIGSTOP, this does nothing where no shell is there to continue it.
pub fn suspend(target: Pid) -> nix::Result<()> {
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    // SAFETY: the default action runs no code.
    let earlier = unsafe { sigaction(Signal::SIGTSTP, &default) }?;
    let sent = nix::sys::signal::kill(target, Signal::SIGTSTP);
    // SAFETY: this puts back the handler that was just taken out.
    unsafe { sigaction(Signal::SIGTSTP, &earlier) }?;
    sent
}

/// Makes glibc hand large blocks back when they are freed. Left alone, it raises the size from
/// which it does so, and a server then keeps the memory of its busiest moment.
pub fn return_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes two integers, and only tunes the allocator.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_real_time_signal_arrives() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        send_signal(Pid::from_raw(child.id() as i32), libc::SIGRTMAX()).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGRTMAX()));
    }
}

/// A row of the system's table of processes.
#[derive(Clone, Copy, Debug)]
pub struct Process {
    pub id: i32,
    pub parent: i32,
    pub group: i32,
    /// Tells it from an earlier process with the same id.
    pub started: u64,
}
