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
    /// A thread's umask, and when we learnt it.
    known: Option<(Pid, Mode, Instant)>,
}

impl Umask {
    /// `current` is this process's umask, and the command's at its start.
    pub fn new(current: Mode) -> Self {
        Self { ours: current, last_change: None, known: None }
    }

    /// The thread's next call comes after this one has taken effect. But another thread's change,
    /// which it may share, could be later still.
    pub fn about_to_change(&mut self, caller: &Caller) -> Answer {
        let (thread, now) = (caller.call.thread, Instant::now());
        let is_alone = match (self.known, self.last_change) {
            (Some((known, ..)), _) if known == thread => true,
            (_, last) => last.is_none_or(|at| now - at > MOMENT),
        };
        let mask = Mode::from_bits_truncate(caller.int(0) as u32 & 0o777);
        (self.last_change, self.known) = (Some(now), is_alone.then_some((thread, mask, now)));
        Ok(Reply::Continue)
    }

    /// Takes on the caller's umask. Reading it costs more than the rest of a call, so it is kept.
    pub fn adopt(&mut self, caller: &Caller) -> nix::Result<Mode> {
        let Some(last_change) = self.last_change else { return Ok(self.ours) };
        let (thread, now) = (caller.call.thread, Instant::now());
        let theirs = match self.known {
            Some((known, mask, at)) if known == thread && now - at < MOMENT => mask,
            _ => {
                let mask = Mode::from_bits_truncate(caller.status()?.number("Umask", 8)? as u32);
                self.known = (now - last_change > MOMENT).then_some((thread, mask, now));
                mask
            }
        };
        if std::mem::replace(&mut self.ours, theirs) != theirs {
            umask(theirs);
        }
        Ok(theirs)
    }
}
