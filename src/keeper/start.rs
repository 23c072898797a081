//! The steps around the command's start that are the same on every system.

use std::os::fd::OwnedFd;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setpgid, setsid};

use super::channel::{Channel, SupervisorMessage};
use super::pty::Pty;
use crate::sandbox::{ApplyError, Step};
use crate::sys::process::{Disposition, set_disposition};

/// The keeper's first step. Returns the signal mask that the supervisor had.
pub fn detach() -> Result<SigSet, ApplyError> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).step("block signals")?;
    // If SIGCHLD came ignored, children would vanish without a status.
    set_disposition(Signal::SIGCHLD, Disposition::Default).step("reset SIGCHLD")?;
    setsid().step("leave the user's session").and(Ok(mask))
}

/// The supervisor sends `Go` once the start event is on the disk.
pub fn wait_for_go(channel: &Channel) -> Result<(), ApplyError> {
    match channel.receive().step("hear from the supervisor")? {
        Some((SupervisorMessage::Go, _)) => Ok(()),
        _ => Err(nix::Error::ECANCELED).step("start without the supervisor"),
    }
}

pub fn lead_job(pty: Option<&Pty>) -> Result<(), ApplyError> {
    setpgid(Pid::from_raw(0), Pid::from_raw(0)).step("make a process group")?;
    pty.map_or(Ok(()), Pty::start_job).step("give the command its terminal")
}

pub fn connect_streams([input, output, errors]: &[OwnedFd; 3]) -> Result<(), ApplyError> {
    let connected = dup2_stdin(input).and(dup2_stdout(output)).and(dup2_stderr(errors));
    connected.step("connect the standard streams")
}

pub fn restore_signals(mask: SigSet) -> Result<(), ApplyError> {
    // Rust programs ignore SIGPIPE, and a pipeline depends on it.
    set_disposition(Signal::SIGPIPE, Disposition::Default).step("reset SIGPIPE")?;
    mask.thread_set_mask().step("unblock signals")
}
