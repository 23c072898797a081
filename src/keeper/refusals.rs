//! Refusals that an error from the refused call itself cannot carry.

use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};

use super::caller::Caller;
use super::calls::{Answer, Reply};
use crate::workspace::protect::Abort;

/// Makes a git command fail, and says why where its own errors go.
pub fn abort(caller: &Caller, message: &str, by: Abort) -> Answer {
    if let Ok(stderr) = caller.borrow(libc::STDERR_FILENO) {
        // A pipe that is ready takes this much without waiting. `why` has the denial in any case.
        let message = &message[..message.floor_char_boundary(libc::PIPE_BUF - 32)];
        let mut ready = [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)];
        if poll(&mut ready, PollTimeout::ZERO) == Ok(1) {
            let _ = nix::unistd::write(&stderr, format!("ari-supervise: {message}\n").as_bytes());
        }
    }
    match by {
        Abort::Error => Err(Errno::EACCES),
        Abort::Signal => {
            caller.confirm()?;
            kill(caller.call.thread, Signal::SIGTERM).and(Err(Errno::EACCES))
        }
        Abort::Itself => Ok(Reply::Value(0)),
    }
}
