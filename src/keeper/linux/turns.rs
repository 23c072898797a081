//! Starts a turn, and holds the command still while an undo puts files back.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::caller::Status;
use super::commands::Commands;
use super::handlers::Shared;
use super::tree::Tree;
use crate::keeper::channel::{Channel, KeeperMessage, NewTurn, answer_turn};

/// A process on a busy machine gets this long to stop, before its children are stopped too.
const STOP_PATIENCE: Duration = Duration::from_millis(200);
const END_CHECK_MILLIS: u8 = 100;

#[derive(Clone)]
pub struct Turns {
    pub handlers: Shared,
    pub commands: Arc<Commands>,
    pub channel: Arc<Channel>,
    pub tree: Tree,
    pub command: Pid,
    /// The command's next stop is ours, and no business of the user's shell.
    pub has_paused: Arc<AtomicBool>,
}

impl Turns {
    /// On a thread of its own, since the journal may take long, and the deadline must not wait.
    pub fn start(&self, turn: NewTurn, asker: OwnedFd) {
        let (turns, asker) = (self.clone(), Arc::new(asker));
        let theirs = Arc::clone(&asker);
        if let Err(error) = std::thread::Builder::new().spawn(move || turns.serve(turn, &theirs)) {
            answer_turn(&asker, &Err(error));
        }
    }

    fn serve(&self, turn: NewTurn, asker: &OwnedFd) {
        // With the lock held, no call of the command's changes anything.
        let Ok(mut handlers) = self.handlers.lock() else { return };
        let Some(handlers) = handlers.as_mut() else {
            return answer_turn(asker, &Err(io::Error::other("the run has ended")));
        };
        let stopped = if turn.pause { self.stop_all() } else { Vec::new() };
        let ended = handlers.changes().end_turn(turn.pause);
        if ended.is_ok() {
            if !turn.pause {
                self.commands.start_turn();
            }
            let _ = self.channel.send(&KeeperMessage::TurnStarted(turn.label), &[]);
        }
        answer_turn(asker, &ended);
        if turn.pause && ended.is_ok() {
            let mut hang_up = [PollFd::new(asker.as_fd(), PollFlags::POLLIN)];
            while matches!(poll(&mut hang_up, END_CHECK_MILLIS), Ok(0) | Err(Errno::EINTR))
                && !self.tree.members().is_empty()
            {}
            // The undo may have replaced a file that the new turn has kept as open.
            let _ = handlers.changes().end_turn(true);
        }
        stopped.into_iter().rev().for_each(|process| _ = kill(process, Signal::SIGCONT));
    }

    /// Parents come first and go on last, or a shell would take its job for suspended.
    fn stop_all(&self) -> Vec<Pid> {
        let (mut seen, mut stopped) = (HashSet::new(), Vec::new());
        let state = |process| Status::of(self.tree.processes(), process).ok()?.state();
        loop {
            let count = seen.len();
            self.tree.each_from_the_top(|process| {
                if seen.insert(process) && state(process).is_some_and(|it| !"Tt".contains(it)) {
                    self.has_paused.fetch_or(process == self.command, Ordering::SeqCst);
                    stopped.extend(kill(process, Signal::SIGSTOP).map(|()| process));
                    let began = Instant::now();
                    while matches!(state(process), Some('R' | 'S'))
                        && began.elapsed() < STOP_PATIENCE
                    {
                        std::thread::sleep(Duration::from_micros(100));
                    }
                }
            });
            if seen.len() == count {
                return stopped;
            }
        }
    }
}
