//! The command's last steps before `execve`.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::signal::SigSet;
use nix::unistd::{Pid, chdir, execve};

use super::SANDBOX_EXEC;
use crate::base::text::{tell, with_causes};
use crate::keeper::invocation::Invocation;
use crate::keeper::pty::Pty;
use crate::keeper::start::{connect_streams, lead_job, restore_signals};
use crate::sandbox::caps::{Caps, lower};
use crate::sandbox::{ApplyError, Step};
use crate::sys::process::{exit_now, keep_only_standard_descriptors_and, plain_fork};

/// Says that the sandbox is in place, so that a refused profile is not taken for the command's own
/// failure. A program that cannot be run gives 126 or 127.
const ANNOUNCE: &str = r#"printf + >&3 && exec "$@" 3>&-"#;

pub struct Start<'a> {
    pub profile: &'a str,
    pub caps: &'a Caps,
    pub pty: Option<&'a Pty>,
    /// As the supervisor had it.
    pub signal_mask: SigSet,
}

/// Returns once the command is confined.
pub fn start(
    invocation: Invocation,
    streams: [OwnedFd; 3],
    start: &Start,
) -> Result<Pid, ApplyError> {
    let terminal = start.pty.map(Pty::path).transpose().step("name the private terminal")?;
    let terminal = format!("TERMINAL={}", terminal.unwrap_or("/dev/tty".into()).display());
    // With -p, the shell takes no functions and no options from the variables.
    let wrapper = [
        SANDBOX_EXEC,
        "-D",
        &terminal,
        "-p",
        start.profile,
        "/bin/sh",
        "-pc",
        ANNOUNCE,
        "ari-supervise",
    ];
    let words = wrapper.map(OsString::from).into_iter().chain([invocation.program.into()]);
    let arguments = words.chain(invocation.arguments.into_iter().skip(1)).collect();
    let invocation = Invocation { program: SANDBOX_EXEC.into(), arguments, ..invocation };

    let (mut announced, announce) = io::pipe().step("make a pipe")?;
    let Some(command) = plain_fork().step("start the command")? else {
        let Err(error) = execute(&invocation, &streams, announce.as_fd(), start);
        tell(&with_causes(&error));
        exit_now(1)
    };
    drop((announce, streams));
    let refused = |_| {
        io::Error::other(
            "the reason is above; a profile that is too large needs fewer hidden files",
        )
    };
    announced.read_exact(&mut [0]).map_err(refused).step("put the command in its sandbox")?;
    Ok(command)
}

fn execute(
    invocation: &Invocation,
    streams: &[OwnedFd; 3],
    announce: BorrowedFd<'_>,
    start: &Start,
) -> Result<Infallible, ApplyError> {
    let (program, arguments, variables) = invocation.for_exec()?;
    lead_job(start.pty)?;
    chdir(&invocation.working_folder).step_on("enter", &invocation.working_folder)?;
    connect_streams(streams)?;
    keep_only_standard_descriptors_and(announce).step("close inherited descriptors")?;
    // RLIMIT_NPROC counts all of the user's processes, and no limit on memory is honoured.
    start.caps.rlimits.iter().try_for_each(|(resource, bound)| lower(*resource, *bound))?;
    restore_signals(start.signal_mask)?;
    execve(&program, &arguments, &variables).step("run sandbox-exec")
}
