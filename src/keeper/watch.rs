//! The keeper sees the run to its end: signals, the deadline, the caps, and the last process.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::channel::{
    Channel, Ending, KeeperMessage, Limit, NewTurn, SupervisorMessage, Verdict, Widening,
    answer_turn,
};
use super::pty::Pty;
use crate::sandbox::caps::Caps;
use crate::sys::process::poll_children;
use crate::sys::waiting::{ChildEvents, poll};

/// Faster than processes can touch new memory. It sets how soon the cap could be reached.
const BYTES_PER_SECOND: f64 = 8e9;
const TASKS_PER_SECOND: f64 = 2e4;
/// By then a run is not a short one, and the launch's pages are worth giving back.
pub const SETTLED: Duration = Duration::from_millis(300);
const SOONEST_CHECK: Duration = Duration::from_millis(10);
const LATEST_CHECK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Usage {
    /// Processes and threads.
    pub tasks: u64,
    /// What only ending the run would free: anonymous memory, swap, and files that live in memory.
    pub memory: u64,
}

/// The command's processes, as this platform finds them.
pub trait Members {
    fn are_gone(&self) -> bool;
    /// Whether there is anything left to kill, given whether the keeper has children.
    fn remain(&self, has_children: bool) -> bool;
    /// One child that ended or stopped, without waiting.
    fn poll(&self) -> nix::Result<Option<(Pid, ExitStatus)>> {
        poll_children()
    }
    /// Called before a signal goes to this process group, or else to every process.
    fn before_signal(&self, _signal: Signal, _group: Option<Pid>) {}
    fn signal(&self, signal: Signal);
    fn usage(&self, memory_cap: u64) -> Usage;
    /// Why the run cannot go on, now that this child of the keeper has ended or stopped.
    fn fault(&self, _changed: Pid) -> Option<&'static str> {
        None
    }
    /// Called with each check of the caps.
    fn tick(&self) {}
    fn widen(&self, _: Widening, _needed: Option<OwnedFd>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// The user has answered for a call that waits.
    fn hear(&self, _call: u64, _: Verdict) {}
    fn start_turn(&self, _turn: NewTurn, asker: OwnedFd) {
        let reason = "on macOS the keeper does not see changes as they come, so a run is one turn";
        answer_turn(&asker, &Err(io::Error::other(reason)));
    }
    /// Whether the command's latest `SIGSTOP` was for an undo. True once for each.
    fn was_paused(&self) -> bool {
        false
    }
}

pub struct Watch<'a> {
    pub caps: &'a Caps,
    pub members: &'a dyn Members,
    pub channel: &'a Channel,
    pub command: Pid,
    pub pty: Option<&'a Pty>,
}

#[derive(Default)]
struct Progress {
    status: Option<ExitStatus>,
    /// When SIGKILL follows the SIGTERM that has been sent.
    kill_at: Option<Instant>,
    limits: Vec<Limit>,
    killed: bool,
    /// Why the run must end at once.
    fault: Option<&'static str>,
}

impl Watch<'_> {
    pub fn until_the_end(self) -> io::Result<Ending> {
        let children = ChildEvents::new()?;
        let mut progress = Progress::default();
        let deadline = self.caps.timeout.map(|timeout| Instant::now() + timeout);
        let mut check_at = Instant::now() + SOONEST_CHECK;
        let mut release_at = Some(Instant::now() + SETTLED);
        loop {
            let others_left = self.reap(&mut progress)?;
            let now = Instant::now();
            if progress.status.is_none()
                && progress.kill_at.is_none()
                && deadline.is_some_and(|at| now >= at)
            {
                progress.hit(Limit::Time);
                self.terminate(&mut progress);
            }
            // A command that gave up on a failed fork leaves the evidence behind.
            if now >= check_at
                || (progress.status.is_some() && others_left && progress.kill_at.is_none())
            {
                self.members.tick();
                check_at = Instant::now() + self.check_caps(&mut progress);
            }
            if release_at.take_if(|at| now >= *at).is_some() {
                crate::sys::memory::release_code_pages();
            }
            let is_over = match progress.kill_at {
                Some(at) => {
                    Instant::now() >= at || (progress.status.is_some() && self.members.are_gone())
                }
                None => progress.status.is_some(),
            };
            if is_over || progress.fault.is_some() {
                return self.end(progress, &children);
            }

            let wake_at = progress.kill_at.or(deadline).map_or(check_at, |at| at.min(check_at));
            let mut sources = [children.as_fd(), self.channel.as_fd()]
                .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            match poll(&mut sources, Some(wake_at.saturating_duration_since(Instant::now()))) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(errno) => return Err(errno.into()),
            }
            if sources[1].any() == Some(true) {
                self.obey(&mut progress);
            }
            children.clear()?;
        }
    }

    /// Whether any process is left.
    fn reap(&self, progress: &mut Progress) -> io::Result<bool> {
        loop {
            let (child, status) = match self.members.poll() {
                Ok(Some(changed)) => changed,
                Ok(None) => return Ok(progress.status.is_none() || self.members.remain(true)),
                Err(Errno::ECHILD) => return Ok(self.members.remain(false)),
                Err(errno) => return Err(errno.into()),
            };
            if let Some(fault) = self.members.fault(child) {
                progress.fault = Some(fault);
            } else if child == self.command && progress.status.is_none() {
                match status.stopped_signal() {
                    Some(libc::SIGSTOP) if self.members.was_paused() => {}
                    Some(signal) => _ = self.channel.send(&KeeperMessage::Stopped(signal), &[]),
                    None => progress.status = Some(status),
                }
            }
        }
    }

    fn obey(&self, progress: &mut Progress) {
        // Once the command is reaped, its group's id may be another's.
        let forward = |signal| _ = progress.status.is_none().then(|| killpg(self.command, signal));
        match self.channel.receive() {
            Ok(Some((SupervisorMessage::Signal(number), _))) => {
                if let Ok(signal) = Signal::try_from(number) {
                    self.members.before_signal(signal, Some(self.command));
                    forward(signal);
                }
            }
            Ok(Some((SupervisorMessage::KeyComing(number), _held_until_ready))) => {
                let job = self.pty.and_then(Pty::foreground);
                if let Some((signal, job)) = Signal::try_from(number).ok().zip(job) {
                    self.members.before_signal(signal, Some(job));
                }
            }
            Ok(Some((SupervisorMessage::Resume { foreground }, _))) => {
                let _ = self.pty.filter(|_| foreground).map(|pty| pty.bring_forward(self.command));
                forward(Signal::SIGCONT);
            }
            Ok(Some((SupervisorMessage::NewTurn(turn), mut askers))) => {
                if let Some(asker) = askers.pop() {
                    self.members.start_turn(turn, asker);
                }
            }
            Ok(Some((SupervisorMessage::Terminate, _))) => {
                progress.killed = true;
                self.terminate(progress);
            }
            Ok(Some((SupervisorMessage::Widen(widening), descriptors))) => {
                let mut descriptors = descriptors.into_iter();
                if let Some(complain) = descriptors.next()
                    && let Err(error) = self.members.widen(widening, descriptors.next())
                {
                    let _ = nix::unistd::write(complain, error.to_string().as_bytes());
                }
            }
            Ok(Some((SupervisorMessage::Answer { call, verdict }, _))) => {
                self.members.hear(call, verdict)
            }
            Ok(Some((SupervisorMessage::Go, _)) | None) | Err(_) => {
                self.pty.inspect(|pty| pty.restore_users_terminal());
                progress.fault = Some("the supervisor is gone");
            }
        }
    }

    fn terminate(&self, progress: &mut Progress) {
        if progress.kill_at.is_none() {
            progress.kill_at = Some(Instant::now() + self.caps.grace);
            self.members.before_signal(Signal::SIGTERM, None);
            self.members.signal(Signal::SIGTERM);
            // A stopped process could not act on it.
            self.members.signal(Signal::SIGCONT);
        }
    }

    /// Returns how long the next check can wait.
    fn check_caps(&self, progress: &mut Progress) -> Duration {
        let (began, most_tasks) = (Instant::now(), u64::from(self.caps.processes));
        let usage = self.members.usage(self.caps.memory);
        // A command that has exited held one place itself.
        if usage.tasks + u64::from(progress.status.is_some()) >= most_tasks {
            progress.hit(Limit::Processes);
        }
        if usage.memory > self.caps.memory {
            progress.hit(Limit::Memory);
        }
        if usage.tasks > most_tasks || usage.memory > self.caps.memory {
            progress.kill_at = Some(began);
            return Duration::ZERO;
        }
        let for_memory = (self.caps.memory - usage.memory) as f64 / BYTES_PER_SECOND;
        let for_tasks = (most_tasks - usage.tasks) as f64 / TASKS_PER_SECOND;
        let headroom = Duration::from_secs_f64(for_memory.min(for_tasks));
        // Watching a large tree must not itself take a core.
        headroom.clamp(SOONEST_CHECK, LATEST_CHECK).max(began.elapsed() * 5)
    }

    /// Kills all that is left, and waits until it is gone.
    fn end(&self, mut progress: Progress, children: &ChildEvents) -> io::Result<Ending> {
        let fault = progress.fault;
        while self.reap(&mut progress)? {
            self.members.signal(Signal::SIGKILL);
            let mut sources = [PollFd::new(children.as_fd(), PollFlags::POLLIN)];
            let _ = poll(&mut sources, Some(SOONEST_CHECK));
            children.clear()?;
        }
        let status = progress.status.filter(|_| fault.is_none());
        let status = status
            .ok_or_else(|| io::Error::other(fault.unwrap_or("the command's status was lost")))?;
        let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
        // A shell passes on the signal that ended its last command in the same way.
        match code - 128 {
            libc::SIGXCPU => progress.hit(Limit::Cpu),
            libc::SIGXFSZ => progress.hit(Limit::FileSize),
            _ => {}
        }
        Ok(Ending {
            code: code as u8,
            signal: status.signal(),
            limits: progress.limits,
            killed: progress.killed,
        })
    }
}

impl Progress {
    fn hit(&mut self, limit: Limit) {
        if !self.limits.contains(&limit) {
            self.limits.push(limit);
        }
    }
}
