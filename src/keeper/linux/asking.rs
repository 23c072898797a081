//! Holds a call that the user could allow, until the supervisor has their answer.
//!
//! The call is refused as usual, but its caller does not hear of that yet. After the answer it
//! starts over, and is judged by the rules as they are then.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use libc::*;
use nix::fcntl::OFlag;

use super::caller::{Caller, read_text};
use super::calls::Reply;
use super::resolve::{PathArgument, Resolver};
use crate::base::denial::{Denial, Guarantee};
use crate::base::descriptors::open_entry;
use crate::base::entry::Kind;
use crate::base::paths::read_open;
use crate::keeper::channel::{KeeperMessage, MAX_PROPOSED, Verdict};
use crate::keeper::denials::Denials;
use crate::sys::lease::has_no_writer;

/// Each takes a thread.
const MAX_HELD: usize = 64;
/// After this many different refusals, no call is held any more.
const MAX_SETTLED: usize = 1000;

pub struct Asking {
    denials: Denials,
    /// By the call's id.
    held: HashMap<u64, Held>,
    /// Flags that have had their answer.
    settled: HashSet<Vec<String>>,
}

struct Held {
    flag: Vec<String>,
    proposed: Option<Vec<u8>>,
    /// The call starts over when this closes. Gone once the answer is `once`.
    release: Option<OwnedFd>,
}

impl Asking {
    pub fn new(denials: Denials) -> Self {
        Self { denials, held: HashMap::new(), settled: HashSet::new() }
    }

    /// What makes the call wait, unless it is to be refused now.
    pub fn hold(&mut self, caller: &Caller, denial: &Denial) -> Option<Reply> {
        let is_open = self.held.len() < MAX_HELD
            && self.settled.len() < MAX_SETTLED
            && !self.settled.contains(&denial.flag);
        if !is_open || denial.flag.is_empty() || !can_start_over(caller, denial) {
            return None;
        }
        let proposed = proposed(caller, denial.target.as_ref());
        let copy = proposed.as_ref().map(|content| {
            let mut file = crate::sys::files::scratch("proposed")?;
            file.write_all(content).map(|()| file)
        });
        let (copy, call) = (copy.transpose().ok()?, caller.call.id);
        let (awaited, release) = nix::unistd::pipe2(OFlag::O_CLOEXEC).ok()?;
        let handed = Vec::from_iter(copy.as_ref().map(File::as_fd));
        self.denials.send(&KeeperMessage::Ask { call, denial: denial.clone() }, &handed).ok()?;
        self.held
            .insert(call, Held { flag: denial.flag.clone(), proposed, release: Some(release) });
        Some(Reply::Later(awaited))
    }

    pub fn hear(&mut self, call: u64, verdict: Verdict) {
        if verdict == Verdict::Once {
            self.held.entry(call).and_modify(|held| held.release = None);
        } else {
            self.settled.extend(self.held.remove(&call).map(|held| held.flag));
        }
    }

    /// The protected path that this very call may change, if it would still write what was shown.
    pub fn permit(&self, caller: &Caller) -> Option<PathBuf> {
        let held = self.held.get(&caller.call.id).filter(|held| held.release.is_none())?;
        let path = PathBuf::from(held.flag.last()?);
        (held.proposed.is_none() || held.proposed == proposed(caller, &path)).then_some(path)
    }

    pub fn forget(&mut self, caller: &Caller) {
        self.held.remove(&caller.call.id);
    }
}

/// A draft is put back when its `close` is refused, and git's work in the tree is rolled back.
fn can_start_over(caller: &Caller, denial: &Denial) -> bool {
    let name = || read_text(caller.processes, &format!("{}/comm", caller.call.thread));
    match denial.guarantee {
        Guarantee::Files => denial.action == "read",
        Guarantee::Protected if caller.call.number == SYS_close => false,
        Guarantee::Protected if name().is_ok_and(|name| name == "git\n") => {
            denial.target.ends_with(".git/config") && denial.action != "change"
        }
        guarantee => guarantee == Guarantee::Protected,
    }
}

/// What a rename would put at `target`. Nobody has it open for writing, and only the keeper could
/// open it, so it cannot change between this look and the call.
#[allow(non_upper_case_globals)]
fn proposed(caller: &Caller, target: &Path) -> Option<Vec<u8>> {
    let argument = |base, index| Some(PathArgument { base, path: caller.string(index).ok()? });
    let (from, to) = match caller.call.number {
        SYS_renameat | SYS_renameat2 => (argument(caller.int(0), 1)?, argument(caller.int(2), 3)?),
        #[cfg(target_arch = "x86_64")]
        SYS_rename => (argument(AT_FDCWD, 0)?, argument(AT_FDCWD, 1)?),
        _ => return None,
    };
    let entry = |argument: PathArgument| {
        argument.has_name().then(|| Resolver::for_reading(caller).entry(&argument).ok())?
    };
    let (from, to) = (entry(from)?, entry(to)?);
    let is_draft = from.kind() == Some(Kind::File) && to.path() == target;
    let draft = is_draft.then(|| open_entry(&from, OFlag::O_RDONLY).ok())??;
    has_no_writer(draft.as_fd()).then(|| read_open(&draft, MAX_PROPOSED).ok())?
}
