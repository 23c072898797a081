//! `ptrace` by the command. Landlock keeps it to the run's own processes, and the filter judges a
//! call after its tracer has changed it. What is left for the keeper is here.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::Pid;

use super::caller::{Caller, Status, read_text};
use super::calls::{Answer, Reply};
use super::resolve::is_keeper;
use super::tracer::Tracer;
use super::tree::{Tree, ids_in};

/// How long a debugger waits for the keeper's own tracer to let go.
const PATIENCE: Duration = Duration::from_secs(5);
/// The register set that holds the number of the call that a thread is in.
const NT_ARM_SYSTEM_CALL: i32 = 0x404;

pub struct Debuggers {
    tree: Tree,
    tracer: Tracer,
    /// Each process that was allowed to trace another, with that other. /proc shows it only later.
    allowed: HashSet<(Pid, Pid)>,
}

impl Debuggers {
    pub fn new(tree: Tree, tracer: Tracer) -> Self {
        Self { tree, tracer, allowed: HashSet::new() }
    }

    /// `PTRACE_TRACEME`. The keeper would not know what to do as a tracer of its child.
    pub fn trace_caller(&mut self, caller: &Caller) -> Answer {
        let status = caller.status()?;
        let parent_in = |it: &Status| it.number("PPid", 10).map(|id| Pid::from_raw(id as i32));
        let mut ancestor = parent_in(&status)?;
        if !self.tree.holds(ancestor)? {
            return Err(Errno::EPERM);
        }
        // If the parent ends before the call goes on, any ancestor may take its place as the tracer.
        while self.tree.holds(ancestor)? {
            self.admit(ancestor, status.process()?)?;
            ancestor = parent_in(&Status::of(caller.processes, ancestor)?)?;
        }
        let is_ours = is_traced_by_keeper(&self.tree, caller.call.thread);
        Ok(if is_ours { Reply::Untraced } else { Reply::Continue })
    }

    /// `PTRACE_ATTACH` and `PTRACE_SEIZE`, for a thread of the run's.
    pub fn attach(&mut self, caller: &Caller, thread: Pid) -> Answer {
        self.admit(caller.process()?, Status::of(caller.processes, thread)?.process()?)?;
        if !is_traced_by_keeper(&self.tree, thread) {
            return Ok(Reply::Continue);
        }
        self.tracer.let_go(thread, |_| {});
        let (tree, deadline) = (self.tree.clone(), Instant::now() + PATIENCE);
        Ok(Reply::Blocking(Box::new(move || {
            while is_traced_by_keeper(&tree, thread) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(Reply::Continue)
        })))
    }

    /// On Arm the filter is shown a call's first argument as it was before the tracer's stop, while
    /// the call takes the register. So registers may be set only in a stop outside any call,
    /// and the call's number never: a tracer could take it away, set them, and put it back.
    pub fn set_registers(&self, caller: &Caller, thread: Pid) -> Answer {
        let is_outside_calls = || {
            let status = Status::of(caller.processes, thread)?;
            // Nobody else can make it go on, and the caller waits for us.
            let is_held = status.state() == Some('t')
                && status.number("TracerPid", 10)? == caller.call.thread.as_raw() as u64;
            Ok(is_held
                && read_text(caller.processes, &format!("{thread}/syscall"))?.starts_with("-1"))
        };
        let is_safe: nix::Result<bool> = match caller.int(2) {
            libc::NT_PRSTATUS => is_outside_calls(),
            set => Ok(set != NT_ARM_SYSTEM_CALL),
        };
        if is_safe? { Ok(Reply::Continue) } else { Err(Errno::EPERM) }
    }

    /// Processes that trace each other can each hold the other at its exit, even after SIGKILL.
    fn admit(&mut self, debugger: Pid, debugged: Pid) -> nix::Result<()> {
        let processes = self.tree.processes();
        self.allowed
            .retain(|pair| [pair.0, pair.1].iter().all(|it| Status::of(processes, *it).is_ok()));
        let (mut seen, mut pending) = (HashSet::from([debugger]), vec![debugger]);
        while let Some(process) = pending.pop() {
            let threads = ids_in(&format!("/proc/{process}/task")).into_iter();
            let now =
                threads.filter_map(|it| Status::of(processes, tracer_of(&self.tree, it)?).ok());
            let soon = self.allowed.iter().filter(|pair| pair.1 == process).map(|pair| pair.0);
            let tracers = now.filter_map(|status| status.process().ok()).chain(soon);
            pending.extend(tracers.filter(|tracer| seen.insert(*tracer)));
        }
        if seen.contains(&debugged) {
            return Err(Errno::EPERM);
        }
        self.allowed.insert((debugger, debugged));
        Ok(())
    }
}

fn tracer_of(tree: &Tree, thread: Pid) -> Option<Pid> {
    let id = Status::of(tree.processes(), thread).ok()?.number("TracerPid", 10).ok()?;
    (id != 0).then(|| Pid::from_raw(id as i32))
}

fn is_traced_by_keeper(tree: &Tree, thread: Pid) -> bool {
    tracer_of(tree, thread).is_some_and(|id| is_keeper(tree.processes(), id.to_string().as_ref()))
}
