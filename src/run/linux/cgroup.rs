//! Memory and process caps held by the kernel, where a cgroup v2 subtree has been delegated to us.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{AccessFlags, Pid, access};

use crate::base::run_id::RunId;
use crate::keeper::channel::Limit;
use crate::sandbox::caps::Caps;
use crate::sys::attributes;

const ROOT: &str = "/sys/fs/cgroup";
/// A cgroup that hands out controllers cannot hold processes, so we move into this child.
const OWN_LEAF: &str = "supervisor";
/// Says that our cgroup is ours to divide. A user's systemd leaves no mark that would.
const DELEGATION_VARIABLE: &str = "ARI_DELEGATED_CGROUP";

pub struct Cgroup {
    path: PathBuf,
    pub members: File,
}

impl Cgroup {
    /// `None` leaves the caps to rlimits and the keeper's watch, which apply in any case.
    pub fn create(run: &RunId, caps: &Caps) -> Option<Self> {
        let parent = delegated()?;
        remove_orphans(&parent);
        let path = parent.join(format!("run-{run}-{}", Pid::this()));
        fs::create_dir(&path).ok()?;
        let members = configure(&path, caps).inspect_err(|_| _ = fs::remove_dir(&path)).ok()?;
        Some(Self { path, members })
    }

    pub fn limits_hit(&self) -> impl Iterator<Item = Limit> {
        let happened = |file, event| {
            let events = fs::read_to_string(self.path.join(file)).unwrap_or_default();
            events.lines().any(|line| {
                line.split_once(' ').is_some_and(|(name, count)| name == event && count != "0")
            })
        };
        let memory = happened("memory.events", "oom_kill").then_some(Limit::Memory);
        memory.into_iter().chain(happened("pids.events", "max").then_some(Limit::Processes))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.path);
    }
}

/// For a process that will fork supervisors: a cgroup can only be divided while we are alone in it.
pub fn claim() {
    delegated();
}

/// A supervisor that was killed leaves its run's cgroup. Only an empty one can be removed.
fn remove_orphans(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let supervisor = || {
            let name = entry.file_name();
            name.to_str()?.strip_prefix("run-")?.split_once('-')?.1.parse().ok()
        };
        if supervisor().is_some_and(|pid| kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH)) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

/// A cgroup that we may make children of, with both controllers switched on for them.
fn delegated() -> Option<PathBuf> {
    let listing = fs::read_to_string("/proc/self/cgroup").ok()?;
    // On a host with cgroup v1 controllers, the v2 line is not the first.
    let own = Path::new(ROOT).join(listing.strip_prefix("0::/")?.trim_end());
    let parent = if own.ends_with(OWN_LEAF) { own.parent()? } else { &own };
    let controllers = parent.join("cgroup.subtree_control");
    access(&controllers, AccessFlags::W_OK).ok()?;
    let enabled = fs::read_to_string(&controllers).ok()?;
    if !["memory", "pids"].iter().all(|name| enabled.split_whitespace().any(|on| on == *name)) {
        // Being able to write is not enough: systemd marks the cgroups that it will leave alone.
        let is_marked = [c"user.delegate", c"trusted.delegate"]
            .iter()
            .any(|mark| attributes::exists(parent, mark))
            || std::env::var_os(DELEGATION_VARIABLE).is_some_and(|value| value == "1");
        let members = fs::read_to_string(parent.join("cgroup.procs")).ok()?;
        if !is_marked || members.trim() != std::process::id().to_string() {
            return None;
        }
        fs::create_dir_all(parent.join(OWN_LEAF)).ok()?;
        fs::write(parent.join(OWN_LEAF).join("cgroup.procs"), "0").ok()?;
        fs::write(controllers, "+memory +pids").ok()?;
    }
    Some(parent.to_owned())
}

fn configure(path: &Path, caps: &Caps) -> io::Result<File> {
    fs::write(path.join("memory.max"), caps.memory.to_string())?;
    fs::write(path.join("memory.oom.group"), "1")?;
    fs::write(path.join("pids.max"), caps.processes.to_string())?;
    // Or the cap would only move the excess to swap. The file is missing on a host without any.
    let _ = fs::write(path.join("memory.swap.max"), "0");
    File::options().write(true).open(path.join("cgroup.procs"))
}
