//! The keeper creates files under the caller's umask, so default ACLs work as they do outside.

use std::time::{Duration, Instant};

use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;

use crate::keeper::linux::caller::Caller;
use crate::keeper::linux::calls::{Answer, Reply};

/// A continued `umask` call takes effect a moment after the keeper has seen it, and a thread's id
/// is not used again this soon.
const MOMENT: Duration = Duration::from_millis(2);

pub struct Umask {
    ours: Mode,
    /// While `None`, every process still has the umask that the run began with.
    last_change: Option<Instant>,
    /// Whose umask `ours` is, and when we looked.
    copied_from: Option<(Pid, Instant)>,
}

impl Umask {
    /// `current` is this process's umask, and the command's at its start.
    pub fn new(current: Mode) -> Self {
        Self { ours: current, last_change: None, copied_from: None }
    }

    pub fn about_to_change(&mut self) -> Answer {
        (self.last_change, self.copied_from) = (Some(Instant::now()), None);
        Ok(Reply::Continue)
    }

    /// Takes on the caller's umask. Reading it costs more than the rest of a call, so it is kept.
    pub fn adopt(&mut self, caller: &Caller) -> nix::Result<Mode> {
        let Some(last_change) = self.last_change else { return Ok(self.ours) };
        let (thread, now) = (caller.call.thread, Instant::now());
        if !self.copied_from.is_some_and(|(from, at)| from == thread && now - at < MOMENT) {
            self.ours = Mode::from_bits_truncate(caller.status()?.number("Umask", 8)? as u32);
            umask(self.ours);
            self.copied_from = (now - last_change > MOMENT).then_some((thread, now));
        }
        Ok(self.ours)
    }
}
