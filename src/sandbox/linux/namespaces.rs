//! Setting up the namespaces that the keeper was cloned into.

use std::fs;
use std::io::{self, Write};
use std::thread::JoinHandle;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::wait::waitpid;
use nix::unistd::{Gid, Uid, getegid, geteuid};

use crate::base::text::with_causes;
use crate::sandbox::{ApplyError, Step};
use crate::sys;
use crate::sys::process::{exit_now, fork};

/// The network namespace is the costliest, and comes later so that the supervisor need not wait.
pub const AT_CLONE: CloneFlags =
    CloneFlags::CLONE_NEWUSER.union(CloneFlags::CLONE_NEWNS).union(CloneFlags::CLONE_NEWPID);

/// Where a PID namespace starts again after `pid_max`.
const FIRST_REUSED_PID: u32 = 300;
const LARGEST_PID_MAX: u32 = 4 << 20;

/// Keeps the user's ids. It ends with a mount, since some hosts allow everything up to that.
pub fn settle_in(user: Uid, group: Gid) -> Result<(), ApplyError> {
    fs::write("/proc/self/setgroups", "deny").step("fix the groups")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1")).step("write the uid map")?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1")).step("write the gid map")?;
    let none = None::<&str>;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)
        .step("make the mounts private")?;
    let inert = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), inert, none).step("mount a private /proc")
}

/// A network namespace in the making. That takes as long as all the mounts, so a thread does it.
pub struct NewNetwork(JoinHandle<Result<fs::File, ApplyError>>);

impl NewNetwork {
    pub fn start() -> Result<Self, ApplyError> {
        let make = || {
            unshare(CloneFlags::CLONE_NEWNET).step("make a network namespace")?;
            sys::mount::bring_loopback_up().step("bring up the private loopback")?;
            fs::File::open("/proc/thread-self/ns/net").step("open the network namespace")
        };
        std::thread::Builder::new().spawn(make).map(Self).step("start a thread")
    }

    /// Moves this thread into it, and into a new IPC namespace.
    pub fn enter(self) -> Result<(), ApplyError> {
        unshare(CloneFlags::CLONE_NEWIPC).step("make an IPC namespace")?;
        let network =
            self.0.join().map_err(|_| nix::Error::EIO).step("make a network namespace")??;
        setns(network, CloneFlags::CLONE_NEWNET).step("enter the network namespace")
    }
}

/// Leaves `count` ids for the processes and threads that start from now on.
pub fn shrink_pid_space(count: u32) -> Result<(), ApplyError> {
    let pid_max = FIRST_REUSED_PID.saturating_add(count).min(LARGEST_PID_MAX);
    fs::write("/proc/sys/kernel/pid_max", pid_max.to_string()).step("limit the process ids")?;
    // Where this file is missing the first 300 ids come on top, and the keeper's watch holds the cap.
    let _ = fs::write("/proc/sys/kernel/ns_last_pid", (FIRST_REUSED_PID - 1).to_string());
    Ok(())
}

/// The keeper's own first steps, in a child that then exits.
pub fn try_out() -> io::Result<()> {
    let ((user, group), (complaint, mut complain)) = ((geteuid(), getegid()), io::pipe()?);
    let forked = fork(AT_CLONE).step("make a user namespace");
    let Some(child) = forked.map_err(io::Error::other)? else {
        if let Err(error) = settle_in(user, group) {
            let _ = complain.write_all(with_causes(&error).as_bytes());
        }
        exit_now(0)
    };
    drop(complain);
    let complaint = io::read_to_string(complaint)?;
    waitpid(child, None)?;
    if complaint.is_empty() { Ok(()) } else { Err(io::Error::other(complaint)) }
}
