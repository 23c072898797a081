//! Without namespaces, /dev/pts holds the user's other terminals too. The command has no right
//! there, and the keeper opens only those whose outer end is the run's own.

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::minor;
use nix::unistd::{Pid, getsid};

use super::caller::{Caller, number_in};
use super::calls::Answer;
use super::files::{hand_over, open_existing};
use super::tree::Tree;
use crate::base::entry::Entry;

pub struct Terminals {
    tree: Tree,
    /// The device of the command's private terminal.
    own_terminal: Option<libc::dev_t>,
    shares_host: bool,
}

impl Terminals {
    pub fn new(tree: Tree, own_terminal: Option<libc::dev_t>, shares_host: bool) -> Self {
        Self { tree, own_terminal, shares_host }
    }

    pub fn is_hosts(&self, entry: &Entry) -> bool {
        self.shares_host && (entry.path().starts_with("/dev/pts") || entry.path() == "/dev/tty")
    }

    pub fn open(&self, caller: &Caller, entry: &Entry, flags: OFlag) -> Answer {
        let device = entry.stat.ok_or(Errno::ENOENT)?.st_rdev;
        let holds_outer_end = |process: Pid| {
            let descriptors = std::fs::read_dir(format!("/proc/{process}/fdinfo"))
                .into_iter()
                .flatten()
                .flatten();
            let mut details = descriptors
                .filter_map(|descriptor| std::fs::read_to_string(descriptor.path()).ok());
            details.any(|text| number_in(&text, "tty-index", 10) == Some(minor(device)))
        };
        if entry.path() == "/dev/tty" {
            // To the keeper this name means the terminal of its own session.
            (getsid(Some(caller.call.thread))? == Pid::this()).then_some(()).ok_or(Errno::ENXIO)?;
        } else if entry.name() != "ptmx"
            && self.own_terminal != Some(device)
            && !holds_outer_end(caller.call.thread)
            && !self.tree.members().into_iter().any(holds_outer_end)
        {
            return Err(Errno::EACCES);
        }
        caller.confirm()?;
        let own_flags = flags.difference(OFlag::O_CREAT | OFlag::O_TRUNC) | OFlag::O_NOCTTY;
        Ok(hand_over(open_existing(entry, own_flags)?, flags))
    }
}
