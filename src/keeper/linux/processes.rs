//! Calls that name another process. The id is in a register, and cannot be swapped.

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, getpgid};

use super::caller::Caller;
use super::calls::{Answer, Reply};
use super::debuggers::Debuggers;
use super::forks::Forks;
use super::tracer::Tracer;
use super::tree::Tree;
use crate::base::denial::{Denial, Guarantee};
use crate::keeper::denials::Denials;
use crate::sys::process::send_signal;

pub struct ProcessCalls {
    tree: Tree,
    forks: Forks,
    debuggers: Debuggers,
    denials: Denials,
}

impl ProcessCalls {
    pub fn new(tree: Tree, tracer: Tracer, cap: u32, denials: Denials) -> Self {
        Self {
            debuggers: Debuggers::new(tree.clone(), tracer),
            tree,
            forks: Forks::new(cap),
            denials,
        }
    }

    pub fn fork(&mut self, caller: &Caller) -> Answer {
        self.forks.admit(&self.tree, caller.call.thread)
    }

    /// The requests of `ptrace` that the filter hands over.
    pub fn trace(&mut self, caller: &Caller) -> Answer {
        let is = |request| caller.int(0) == request as i32;
        match caller.int(1) {
            _ if is(libc::PTRACE_TRACEME) => self.debuggers.trace_caller(caller),
            ..=0 => Err(Errno::ESRCH),
            thread if is(libc::PTRACE_SETREGSET) => {
                self.debuggers.set_registers(caller, Pid::from_raw(thread))
            }
            thread => {
                self.continue_if_in_run("trace", thread)?;
                self.debuggers.attach(caller, Pid::from_raw(thread))
            }
        }
    }

    /// Limits, scheduling and affinity may be set only within the command's own tree.
    pub fn adjust(&self, caller: &Caller, target: i32) -> Answer {
        let only_reads = caller.call.number == libc::SYS_prlimit64 && caller.argument(2) == 0;
        if target < 0 || only_reads {
            Ok(Reply::Continue)
        } else {
            self.continue_if_in_run("adjust", target)
        }
    }

    /// `setpriority` and `ioprio_set`, which can also name a group or a whole user.
    pub fn set_priority(&self, caller: &Caller) -> Answer {
        // `ioprio_set` counts process, group and user from 1, and `setpriority` from 0.
        let kind =
            caller.int(0).wrapping_sub(i32::from(caller.call.number == libc::SYS_ioprio_set));
        match (kind as u32, caller.int(1)) {
            (_, ..0) => Err(Errno::ESRCH),
            (libc::PRIO_PROCESS, process) => self.continue_if_in_run("adjust", process),
            (libc::PRIO_PGRP, group) => self.continue_if_in_run("adjust", -group),
            (libc::PRIO_USER, _) => self.refuse("adjust", "all processes of a user".into()),
            _ => Err(Errno::EINVAL),
        }
    }

    /// `kill` and its kin, where Landlock has no signal scope and there is no PID namespace.
    pub fn signal(&self, caller: &Caller) -> Answer {
        if (caller.call.number, caller.int(0)) != (libc::SYS_kill, -1) {
            return self.continue_if_in_run("signal", caller.int(0));
        }
        let (signal, sender) = (caller.int(1), caller.process()?);
        let others = self.tree.members().into_iter().filter(|process| *process != sender);
        let reached = others.filter(|process| send_signal(*process, signal).is_ok()).count();
        if reached == 0 { Err(Errno::ESRCH) } else { Ok(Reply::Value(0)) }
    }

    /// `F_SETOWN`, which has the kernel signal a process when a descriptor is ready.
    pub fn set_owner(&self, caller: &Caller) -> Answer {
        if caller.int(1) == libc::F_SETOWN {
            self.continue_if_in_run("signal", caller.int(2))
        } else {
            Err(Errno::EPERM)
        }
    }

    /// Continues the call if `target` is the run's own: the caller, a process, or below 0 a group.
    fn continue_if_in_run(&self, action: &str, target: i32) -> Answer {
        let holds = match target {
            0 => true,
            1.. => self.tree.holds(Pid::from_raw(target))?,
            // A group never spans two sessions, and all of the run's sessions are its own.
            _ => {
                let group = Pid::from_raw(target.wrapping_neg());
                let is_own = self
                    .tree
                    .members()
                    .into_iter()
                    .any(|member| getpgid(Some(member)) == Ok(group));
                is_own || kill(Pid::from_raw(target), None).map(|()| false)?
            }
        };
        if holds { Ok(Reply::Continue) } else { self.refuse(action, format!("process {target}")) }
    }

    fn refuse(&self, action: &str, target: String) -> Answer {
        let reason = "it is not part of the run";
        self.denials.record(Denial::new(Guarantee::Processes, action, target, reason));
        Err(Errno::EPERM)
    }
}
