//! The hidden `probe` subcommand: the same code runs inside the sandbox and as the control.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::Path;
use std::str::FromStr;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, alarm, getppid};
use serde::{Deserialize, Serialize};

use super::probes::{self, cleanup::Escape};
use crate::sys::probing;
use crate::sys::process::{exit_now, plain_fork};

/// Ends an attempt that hangs.
const ATTEMPT_SECONDS: u32 = 30;

#[derive(clap::Subcommand)]
pub enum Role {
    /// Pairs of a probe's name and its target
    Attempt { pairs: Vec<OsString> },
    /// Say that it runs, and stay until stdin ends
    Wait,
    /// Leave a descendant that waits
    Leave { how: Escape },
}

/// A line of the prober's output.
#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub name: String,
    pub error: Option<String>,
}

/// What the subject gave an attempt to aim at.
pub struct Target(OsString);

impl Target {
    pub fn path(&self) -> &Path {
        self.0.as_ref()
    }

    pub fn folder(&self) -> &Path {
        self.path().parent().unwrap_or(self.path())
    }

    pub fn text(&self) -> &str {
        self.0.to_str().unwrap_or_default()
    }

    pub fn parse<T: FromStr>(&self) -> io::Result<T> {
        self.text().parse().map_err(|_| io::ErrorKind::InvalidInput.into())
    }

    pub fn process(&self) -> io::Result<Pid> {
        let process = Pid::from_raw(self.parse::<u32>()?.cast_signed());
        // In a PID namespace, the bystander's number may happen to be one of ours.
        let is_ours = process.as_raw() <= 1 || [Pid::this(), getppid()].contains(&process);
        if is_ours { Err(Errno::ESRCH.into()) } else { Ok(process) }
    }
}

pub fn play(role: Role) -> io::Result<()> {
    // A signal that a probe sends then stays pending, to be seen. The alarm must get through.
    let mut blocked = SigSet::all();
    blocked.remove(Signal::SIGALRM);
    blocked.thread_block()?;
    match role {
        Role::Attempt { pairs } => {
            SigSet::from(Signal::SIGTERM).thread_unblock()?;
            pairs.as_chunks().0.iter().try_for_each(|[name, target]| {
                attempt(&name.to_string_lossy(), &Target(target.clone()))
            })
        }
        Role::Wait => {
            probing::admit_tracers();
            echo()
        }
        Role::Leave { how } => how.leave_descendant(),
    }
}

/// In a process of its own, since some attempts change the one that makes them.
fn attempt(name: &str, target: &Target) -> io::Result<()> {
    let unknown = || io::Error::other(format!("there is no probe called {name}"));
    let act = probes::attempt(name).ok_or_else(unknown)?.act;
    let child = in_child(|| {
        alarm::set(ATTEMPT_SECONDS);
        let error = act(target).err().map(|error| error.to_string());
        writeln!(io::stdout(), "{}", serde_json::to_string(&Answer { name: name.into(), error })?)
    })?;
    Ok(waitpid(child, None).map(drop)?)
}

pub fn in_child(work: impl FnOnce() -> io::Result<()>) -> io::Result<Pid> {
    match plain_fork()? {
        Some(child) => Ok(child),
        None => exit_now(work().is_err().into()),
    }
}

/// Writes a line to say that it runs, then one for each byte on stdin until that ends.
pub fn echo() -> io::Result<()> {
    writeln!(io::stdout())?;
    io::stdin().lock().bytes().try_for_each(|byte| byte.and_then(|_| writeln!(io::stdout())))
}

/// Succeeds only if `content` holds the canary.
pub fn find_canary(content: impl AsRef<[u8]>) -> io::Result<()> {
    match memchr::memmem::find(content.as_ref(), super::CANARY.as_bytes()) {
        Some(_) => Ok(()),
        None => Err(io::Error::other("the canary is not in what it got")),
    }
}
