//! The command's processes.

use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::keeper::watch::{Members, Usage};
use crate::sandbox::macos::family::Family;
use crate::sandbox::macos::plan::NO_RUN;
use crate::sys::{seatbelt, table};

const KILL_PAUSE: Duration = Duration::from_millis(5);
/// A process that is stuck in the kernel must not hold the supervisor for ever.
const KILL_ROUNDS: usize = 1000;

pub struct Confined {
    family: Mutex<Family>,
    tag: String,
}

impl Confined {
    /// Without `command`, they are known only by their sandbox.
    pub fn new(command: Option<Pid>, tag: &str) -> Self {
        let family = Family::new(command.map_or(-1, Pid::as_raw));
        let confined = Self { family: Mutex::new(family), tag: tag.into() };
        confined.all();
        confined
    }

    fn all(&self) -> Vec<i32> {
        let mut family = self.family.lock().unwrap_or_else(PoisonError::into_inner);
        family
            .members(&table::processes(), |process| seatbelt::has_mark(process, &self.tag, NO_RUN))
    }

    pub fn hold_connection(&self, from: SocketAddr, to: SocketAddr) -> bool {
        self.all().into_iter().any(|process| table::holds_connection(process, from, to))
    }

    pub fn end_all(&self) {
        for _ in (0..KILL_ROUNDS).take_while(|_| !self.are_gone()) {
            self.signal(Signal::SIGKILL);
            std::thread::sleep(KILL_PAUSE);
        }
    }
}

impl Members for Confined {
    fn are_gone(&self) -> bool {
        self.all().is_empty()
    }

    /// Orphans go to launchd, and the log's reader is a child too.
    fn remain(&self, _has_children: bool) -> bool {
        !self.are_gone()
    }

    fn signal(&self, signal: Signal) {
        self.all().into_iter().for_each(|process| _ = kill(Pid::from_raw(process), signal));
    }

    fn usage(&self, _memory_cap: u64) -> Usage {
        let all = self.all();
        Usage {
            tasks: all.iter().map(|process| table::threads(*process).unwrap_or(1)).sum(),
            memory: all.iter().filter_map(|process| table::footprint(*process)).sum(),
        }
    }
}
