//! The command's processes: the keeper's descendants, but for its renewer. The keeper is PID 1 or
//! a subreaper, so none can leave.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use super::caller::Status;

#[derive(Clone)]
pub struct Tree {
    processes: Arc<OwnedFd>,
    keeper: Pid,
    has_namespace: bool,
    pub renewer: Option<Pid>,
}

impl Tree {
    /// The threads that the keeper starts after itself.
    pub const OWN_THREADS: u32 = 3;

    pub fn new(processes: Arc<OwnedFd>, has_namespace: bool, renewer: Option<Pid>) -> Self {
        Self { processes, keeper: Pid::this(), has_namespace, renewer }
    }

    /// The /proc folder.
    pub fn processes(&self) -> BorrowedFd<'_> {
        self.processes.as_fd()
    }

    pub fn has_namespace(&self) -> bool {
        self.has_namespace
    }

    /// How many of the run's tasks are not the command's.
    pub fn own_tasks(&self) -> u64 {
        1 + u64::from(Self::OWN_THREADS) + u64::from(self.renewer.is_some())
    }

    fn is_keeper_or_renewer(&self, process: Pid) -> bool {
        process == self.keeper || Some(process) == self.renewer
    }

    pub fn members(&self) -> Vec<Pid> {
        let mut members =
            if self.has_namespace { ids_in("/proc") } else { descendants(self.keeper, |_| {}) };
        members.retain(|process| !self.is_keeper_or_renewer(*process));
        members
    }

    /// `visit` gets each process before its children are listed.
    pub fn each_from_the_top(&self, mut visit: impl FnMut(Pid)) {
        descendants(self.keeper, |process| {
            _ = (!self.is_keeper_or_renewer(process)).then(|| visit(process))
        });
        // A kernel may have no lists of children.
        self.members().into_iter().for_each(visit);
    }

    /// Whether a thread is the command's.
    pub fn holds(&self, thread: Pid) -> nix::Result<bool> {
        let field = |process, name| {
            let status = Status::of(self.processes(), process).map_err(|_| Errno::ESRCH)?;
            status.number(name, 10).map(|id| Pid::from_raw(id as i32))
        };
        let process = field(thread, "Tgid")?;
        let mut ancestors =
            std::iter::successors(Some(process), |child| field(*child, "PPid").ok());
        Ok(!self.is_keeper_or_renewer(process) && ancestors.any(|ancestor| ancestor == self.keeper))
    }

    /// Reaches the renewer too, which blocks all signals that can be blocked.
    pub fn signal(&self, signal: Signal) {
        // Either fails only for a process that has just ended.
        if self.has_namespace {
            let _ = kill(Pid::from_raw(-1), signal);
        } else if signal == Signal::SIGKILL {
            // As each is found, or a process that keeps forking could stay ahead.
            descendants(self.keeper, |process| _ = kill(process, signal));
        } else {
            self.members().into_iter().for_each(|process| _ = kill(process, signal));
        }
    }
}

pub fn children(process: Pid) -> Vec<Pid> {
    let lists = ids_in(&format!("/proc/{process}/task")).into_iter().filter_map(|thread| {
        std::fs::read_to_string(format!("/proc/{process}/task/{thread}/children")).ok()
    });
    lists
        .flat_map(|list| {
            list.split_whitespace().flat_map(str::parse).map(Pid::from_raw).collect::<Vec<_>>()
        })
        .collect()
}

/// For the supervisor, itself a subreaper, once the keeper is gone. `spared` are its other children.
pub fn end_orphans(spared: &[Pid]) {
    loop {
        let mut orphans = children(Pid::this());
        orphans.retain(|child| !spared.contains(child));
        if orphans.is_empty() {
            return;
        }
        orphans.iter().for_each(|orphan| _ = kill(*orphan, Signal::SIGKILL));
        orphans
            .iter()
            .for_each(|orphan| _ = waitpid(*orphan, Some(nix::sys::wait::WaitPidFlag::__WALL)));
    }
}

fn descendants(root: Pid, mut on_found: impl FnMut(Pid)) -> Vec<Pid> {
    let (mut found, mut pending) = (Vec::new(), children(root));
    while let Some(process) = pending.pop() {
        on_found(process);
        found.push(process);
        pending.extend(children(process));
    }
    found
}

pub fn ids_in(folder: &str) -> Vec<Pid> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .map(Pid::from_raw)
        .collect()
}
