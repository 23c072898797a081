//! The command's last steps before `execve`.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::sys::resource::Resource;
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, chdir};

use super::tree::Tree;
use crate::base::text::tell;
use crate::keeper::channel::Channel;
use crate::keeper::invocation::Invocation;
use crate::keeper::pty::Pty;
use crate::keeper::start::{connect_streams, lead_job, restore_signals, wait_for_go};
use crate::sandbox::caps::lower;
use crate::sandbox::linux::landlock::Domain;
use crate::sandbox::linux::plan::Plan;
use crate::sandbox::{ApplyError, Step};
use crate::sys::process::{keep_only_standard_descriptors, spawn};
use crate::sys::seccomp::{Listener, execute_with_pass};

pub struct Start<'a> {
    pub plan: &'a Plan,
    pub filter: &'a [seccompiler::sock_filter],
    pub tree: &'a Tree,
    pub channel: &'a Channel,
    pub pty: Option<&'a Pty>,
    pub cgroup: Option<&'a File>,
    /// As the supervisor had it.
    pub signal_mask: SigSet,
    /// See [`crate::sandbox::linux::syscalls::executing`].
    pub first_exec: u64,
}

/// Returns once the command runs, or has exited with 126 or 127.
pub fn start(
    invocation: &Invocation,
    mut domain: Option<Domain>,
    streams: [OwnedFd; 3],
    start: &Start,
) -> Result<(Pid, Option<Listener>), ApplyError> {
    let (program, arguments, variables) = invocation.for_exec()?;
    chdir(&invocation.working_folder).step_on("enter", &invocation.working_folder)?;

    let mut outcome = Err(Errno::ECHILD).step("start the command");
    let command = spawn(|| {
        outcome = confine(domain.take(), &streams, start);
        if outcome.is_err() {
            return 1;
        }
        let errno = execute_with_pass(&program, &arguments, &variables, start.first_exec);
        let hint = if errno == Errno::E2BIG {
            ""
        } else {
            "; if it needs files outside the grants, such as its interpreter, add --read"
        };
        tell(&format!("cannot run {}: {}{hint}", invocation.program.display(), errno.desc()));
        if errno == Errno::ENOENT { 127 } else { 126 }
    });
    Ok((command.step("start the command")?, outcome?))
}

/// Runs in the child, which shares the keeper's descriptors until it has made the listener.
fn confine(
    domain: Option<Domain>,
    streams: &[OwnedFd; 3],
    start: &Start,
) -> Result<Option<Listener>, ApplyError> {
    lead_job(start.pty)?;
    if let Some(mut cgroup) = start.cgroup {
        cgroup.write_all(b"0").step("join the run's cgroup")?;
    }
    domain.map_or(Ok(()), Domain::enter)?;
    let listener = match start.plan.intercepts.supervises {
        true => Listener::install(start.filter).map(Some).map_err(io::Error::from),
        false => seccompiler::apply_filter(start.filter).map(|()| None).map_err(io::Error::other),
    };
    let listener = listener.step("load the seccomp filter")?;
    keep_only_standard_descriptors().step("close inherited descriptors")?;
    connect_streams(streams)?;

    wait_for_go(start.channel)?;
    let caps = &start.plan.caps;
    // The kernel counts this limit for each user namespace, so it holds for the run as a whole.
    let processes = (
        Resource::RLIMIT_NPROC,
        u64::from(caps.processes) + start.tree.own_tasks() + start.plan.other_tasks,
    );
    caps.rlimits
        .iter()
        .chain([&processes])
        .try_for_each(|(resource, bound)| lower(*resource, *bound))?;
    restore_signals(start.signal_mask)?;
    Ok(listener)
}
