//! The command's private terminal. It never holds the user's own.

use std::os::fd::{AsFd, OwnedFd};

use nix::pty::openpty;
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

use super::terminal::Terminal;
use crate::sandbox::{ApplyError, Step};
use crate::sys::terminal::{take_control, window_size};

pub struct Pty {
    inner_end: OwnedFd,
    users: Terminal,
}

impl Pty {
    /// Puts the new terminal in place of each stream that is the user's. Also gives its outer end.
    pub fn open(
        users: &Terminal,
        streams: &mut [OwnedFd; 3],
    ) -> Result<(Self, OwnedFd), ApplyError> {
        let size = window_size(users.device.as_fd()).ok();
        let pair = openpty(size.as_ref(), Some(&users.settings)).step("open a private terminal")?;
        take_control(pair.slave.as_fd()).step("take the private terminal")?;
        for (stream, _) in
            streams.iter_mut().zip(users.streams).filter(|(_, is_terminal)| *is_terminal)
        {
            *stream = pair.slave.try_clone().step("connect the private terminal")?;
        }
        Ok((Self { inner_end: pair.slave, users: users.clone() }, pair.master))
    }

    /// Called by the command. In a pipeline it starts in the background, and the user's keys are
    /// left to others until it stops on a read.
    pub fn start_job(&self) -> nix::Result<()> {
        if self.users.is_interactive { self.bring_forward(getpgrp()) } else { Ok(()) }
    }

    pub fn device(&self) -> Option<libc::dev_t> {
        nix::sys::stat::fstat(&self.inner_end).ok().map(|stat| stat.st_rdev)
    }

    pub fn path(&self) -> nix::Result<std::path::PathBuf> {
        nix::unistd::ttyname(&self.inner_end)
    }

    /// The process group that the keys' signals go to.
    pub fn foreground(&self) -> Option<Pid> {
        tcgetpgrp(&self.inner_end).ok()
    }

    pub fn bring_forward(&self, group: Pid) -> nix::Result<()> {
        tcsetpgrp(&self.inner_end, group)
    }

    /// For when the supervisor was killed before it could.
    pub fn restore_users_terminal(&self) {
        self.users.restore();
        self.users.leave_screen_modes();
    }
}
