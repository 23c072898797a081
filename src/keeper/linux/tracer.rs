//! Keeps signals from failing supervised calls with `EINTR`.
//!
//! Until the keeper has received a call, a signal takes it back. The kernel then restarts it, unless
//! the handler lacks `SA_RESTART`, and only a tracer can overrule that. So this thread traces the
//! processes that [`super::signals`] finds at risk, with their threads and forks, until they execute
//! another program. They stop for signals and forks, not for each call. No guarantee rests on it.
//!
//! It also stops a thread to [`Rewrite`] a call, and lets go of one that a debugger wants.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{SockType, getsockopt, sockopt};
use nix::sys::stat::fstat;
use nix::unistd::Pid;

use super::caller::{Status, borrow};
use super::rewrite::Rewrite;
use super::tree::{Tree, ids_in};
use crate::sandbox::linux::syscalls::{Action, Rule, action_for};
use crate::sys::seccomp::Notification;
use crate::sys::tracing::{Interrupted, Registers, Resume, Stop, interrupt, resume, seize};

#[derive(Clone)]
pub struct Tracer {
    requests: mpsc::Sender<Request>,
    shared: Arc<Mutex<Shared>>,
}

enum Request {
    Trace(Vec<Pid>, Box<dyn FnOnce() + Send>),
    Resume(Stop),
    /// Stop the thread, and then rewrite its call or else let go of it.
    Interrupt(Pid, Option<(Notification, Rewrite)>, Box<dyn FnOnce(bool) + Send>),
}

/// Why a thread's supervised call may have been interrupted as it would be outside.
#[derive(Clone, Copy)]
pub enum Blocked {
    /// The call waited in the keeper, which gave it up for the signal.
    InKeeper(Notification),
    /// The kernel was left to connect the socket with this inode.
    Connecting(u64),
}

#[derive(Default)]
struct Shared {
    blocked: HashMap<Pid, Blocked>,
    /// Threads that were stopped already when they were seized, and so report it a second time.
    seized_stopped: HashSet<Pid>,
}

impl Tracer {
    /// The tracer has a thread of its own, as seizing a process waits for an `execve` in it, which
    /// waits until the keeper has reaped its traced threads.
    pub fn start(tree: Tree, table: Vec<(i64, Rule)>) -> io::Result<Self> {
        let ((requests, inbox), shared) = (mpsc::channel(), Arc::default());
        let tracer = Self { requests, shared };
        let (stepping, leaving, unwritable) = Default::default();
        let mut worker =
            Worker { tracer: tracer.clone(), tree, table, stepping, leaving, unwritable };
        std::thread::Builder::new().stack_size(256 << 10).spawn(move || {
            for request in inbox {
                match request {
                    Request::Trace(processes, then) => {
                        processes.into_iter().for_each(|process| worker.seize_threads(process));
                        then();
                    }
                    // This fails only for a thread that has been killed since.
                    Request::Resume(stop) => _ = resume(stop.thread, worker.after(stop)),
                    Request::Interrupt(thread, call, then) => then(worker.interrupt(thread, call)),
                }
            }
        })?;
        Ok(tracer)
    }

    /// `then` runs on the tracer's thread, once all of `processes` are traced.
    pub fn trace(&self, processes: Vec<Pid>, then: impl FnOnce() + Send + 'static) {
        let _ = self.requests.send(Request::Trace(processes, Box::new(then)));
    }

    /// `then` hears whether the caller is about to stop, and so must be told to restart its call.
    pub fn rewrite(
        &self,
        call: Notification,
        how: Rewrite,
        then: impl FnOnce(bool) + Send + 'static,
    ) {
        let request = Request::Interrupt(call.thread, Some((call, how)), Box::new(then));
        let _ = self.requests.send(request);
    }

    /// `then` hears whether the thread is about to stop, after which it is no longer traced.
    pub fn let_go(&self, thread: Pid, then: impl FnOnce(bool) + Send + 'static) {
        let _ = self.requests.send(Request::Interrupt(thread, None, Box::new(then)));
    }

    /// Has a tracee go on. Returns whether job control has just stopped it.
    pub fn stopped(&self, stop: Stop) -> bool {
        let is_repeat = self.shared().seized_stopped.remove(&stop.thread);
        let _ = self.requests.send(Request::Resume(stop));
        stop.is_job_control() && !is_repeat
    }

    /// Call before the answer that lets the thread go on.
    pub fn note(&self, thread: Pid, why: Blocked) {
        let blocked = &mut self.shared().blocked;
        // Only when full, so that the sweep costs a constant for each thread.
        if blocked.len() == blocked.capacity() {
            blocked.retain(|thread, _| nix::unistd::getpgid(Some(*thread)).is_ok());
            blocked.reserve(blocked.len());
        }
        blocked.insert(thread, why);
    }

    pub fn forget(&self, thread: Pid) -> Option<Blocked> {
        self.shared().blocked.remove(&thread)
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Worker {
    tracer: Tracer,
    tree: Tree,
    /// The filter's, which says what is supervised.
    table: Vec<(i64, Rule)>,
    stepping: HashMap<Pid, Step>,
    /// Threads to let go of, once they have no step left.
    leaving: HashSet<Pid>,
    /// Threads whose call could not be rewritten, and is about to come again as it was.
    unwritable: HashSet<Pid>,
}

/// What a thread has been sent on to do, before it stops again.
enum Step {
    /// Enter a handler, after which this call is to restart.
    IntoHandler(Interrupted),
    /// Begin the rest of the call that returned early with these registers.
    BeforeRest(Registers),
    /// Finish that rest.
    InRest(Registers),
    /// Restart this call, which is then rewritten.
    BeforeRewrite(Notification, Rewrite),
    /// Finish the rewritten call, and get these arguments back.
    InRewrite([u64; 6]),
}

impl Worker {
    /// Goes round again for any thread that was made in the meantime. Seizing fails for one that is
    /// traced already, by us or by a debugger.
    fn seize_threads(&self, process: Pid) {
        let threads = || ids_in(&format!("/proc/{process}/task")).into_iter();
        while threads().filter(|thread| self.seize(*thread)).count() > 0 {}
    }

    fn seize(&self, thread: Pid) -> bool {
        let Ok(status) = self.status(thread) else { return false };
        if status.number("TracerPid", 10) != Ok(0) {
            return false;
        }
        if status.state() == Some('T') {
            self.tracer.shared().seized_stopped.insert(thread);
        }
        seize(thread).is_ok()
    }

    fn status(&self, thread: Pid) -> nix::Result<Status> {
        Status::of(self.tree.processes(), thread)
    }

    /// Fails for a thread that a debugger traces.
    fn interrupt(&mut self, thread: Pid, call: Option<(Notification, Rewrite)>) -> bool {
        // On Arm, a rewritten call still shows the filter its first argument as it was.
        let is_repeat = matches!(self.stepping.get(&thread), Some(Step::InRewrite(_)));
        if call.is_some() && (is_repeat || self.unwritable.remove(&thread)) {
            return false;
        }
        let leaves = call.is_none() || self.seize(thread);
        if interrupt(thread).is_err() {
            return false;
        }
        self.leaving.extend(leaves.then_some(thread));
        self.stepping.extend(call.map(|(call, how)| (thread, Step::BeforeRewrite(call, how))));
        true
    }

    fn after(&mut self, stop: Stop) -> Resume {
        let next = self.next_step(stop);
        let leaves = !self.stepping.contains_key(&stop.thread) && self.leaving.remove(&stop.thread);
        match next {
            Resume::Run(signal) if leaves => Resume::Detach(signal),
            Resume::Listen if leaves => Resume::Detach(0),
            next => next,
        }
    }

    fn rewrite(&mut self, thread: Pid, call: Notification, how: &Rewrite) -> Resume {
        // The id may have passed to another thread, or the thread's code may have changed. On Arm the
        // filter would not see the new first argument of whatever call that is.
        let Notification { number, arguments, .. } = call;
        let is_same = |now: &Registers| (now.call_number(), now.arguments()) == (number, arguments);
        let registers = Registers::of(thread).ok().filter(is_same);
        if registers.is_none_or(|registers| how.apply(thread, registers).is_err()) {
            self.unwritable.insert(thread);
            return Resume::Run(0);
        }
        self.stepping.insert(thread, Step::InRewrite(arguments));
        Resume::ToCall
    }

    fn next_step(&mut self, stop: Stop) -> Resume {
        let Stop { thread, signal, event } = stop;
        match self.stepping.remove(&thread) {
            Some(Step::IntoHandler(call)) if (signal, event) == (libc::SIGTRAP, 0) => {
                let _ = call.restart_after_handler(thread);
                return Resume::Run(0);
            }
            Some(Step::BeforeRest(first)) if stop.is_at_call() => {
                self.stepping.insert(thread, Step::InRest(first));
                return Resume::ToCall;
            }
            // Something else came first, and finds the call as it had returned. The id may have
            // passed to another thread, whose registers must stay.
            Some(Step::BeforeRest(first))
                if Registers::of(thread).is_ok_and(|now| now.is_rewound_from(&first)) =>
            {
                let _ = first.put_in(thread);
            }
            Some(Step::InRest(first)) if stop.is_at_call() => {
                return self.after_rest(thread, first).unwrap_or(Resume::Run(0));
            }
            Some(step @ Step::BeforeRewrite(..))
                if (signal, event) == (libc::SIGTRAP, libc::PTRACE_EVENT_STOP) =>
            {
                self.stepping.insert(thread, step);
                return Resume::ToCall;
            }
            Some(Step::BeforeRewrite(call, how)) if stop.is_at_call() => {
                return self.rewrite(thread, call, &how);
            }
            Some(Step::InRewrite(arguments)) if stop.is_at_call() => {
                let _ = Registers::of(thread).and_then(|mut registers| {
                    registers.restore_arguments(arguments);
                    registers.put_in(thread)
                });
                return Resume::Run(0);
            }
            _ => {}
        }
        match event {
            0 => self.deliver(thread, signal).unwrap_or(Resume::Run(signal)),
            // The new program has no handler yet.
            libc::PTRACE_EVENT_EXEC => {
                // Any thread that executes takes its process's id.
                self.stepping.retain(|other, _| nix::unistd::getpgid(Some(*other)).is_ok());
                Resume::Detach(0)
            }
            _ if stop.is_job_control() => Resume::Listen,
            _ => Resume::Run(0),
        }
    }

    /// `None` if the signal has upset no call.
    fn deliver(&mut self, thread: Pid, signal: i32) -> Option<Resume> {
        let registers = Registers::of(thread).ok()?;
        // Untraced, a signal that is ignored would not have woken the thread at all.
        if let Some(rest) = registers.rest_of_call(thread)
            && self.status(thread).ok()?.ignores(signal)
        {
            return self.begin_rest(thread, registers, rest);
        }
        let call = self.taken_back(thread, signal, registers.interrupted(thread)?)?;
        self.stepping.insert(thread, Step::IntoHandler(call));
        Some(Resume::IntoHandler(signal))
    }

    fn begin_rest(&mut self, thread: Pid, first: Registers, rest: Registers) -> Option<Resume> {
        rest.put_in(thread).ok()?;
        self.stepping.insert(thread, Step::BeforeRest(first));
        Some(Resume::ToCall)
    }

    /// Goes on with the next buffer of a write, or else gives the call its result.
    fn after_rest(&mut self, thread: Pid, first: Registers) -> Option<Resume> {
        let rest = Registers::of(thread).ok()?;
        let joined = first.joined_with(&rest);
        match rest.has_written_all().then(|| joined.rest_of_call(thread)).flatten() {
            Some(next) => self.begin_rest(thread, joined, next),
            None => joined.put_in(thread).ok().map(|()| Resume::Run(0)),
        }
    }

    /// `call`, if it is a supervised one that this signal took back before the keeper had received it.
    fn taken_back(&self, thread: Pid, signal: i32, call: Interrupted) -> Option<Interrupted> {
        if action_for(&self.table, call.number, &call.arguments) != Action::Notify
            || !self.status(thread).ok()?.catches(signal)
        {
            return None;
        }
        let was_blocked = match self.tracer.forget(thread) {
            Some(Blocked::InKeeper(given_up)) => {
                (given_up.number, given_up.arguments) == (call.number, call.arguments)
            }
            Some(Blocked::Connecting(inode)) => self.is_connecting(thread, &call, inode),
            None => false,
        };
        (!was_blocked).then_some(call)
    }

    /// Whether this is the `connect` that was left to the kernel, and one that can wait there.
    fn is_connecting(&self, thread: Pid, call: &Interrupted, inode: u64) -> bool {
        let can_wait = || -> nix::Result<bool> {
            let socket = borrow(self.tree.processes(), thread, call.arguments[0] as i32)?;
            let flags = OFlag::from_bits_retain(fcntl(&socket, FcntlArg::F_GETFL)?);
            Ok(fstat(socket.as_fd())?.st_ino == inode
                && !flags.contains(OFlag::O_NONBLOCK)
                && getsockopt(&socket, sockopt::SockType)? != SockType::Datagram)
        };
        call.number == libc::SYS_connect && can_wait() == Ok(true)
    }
}
