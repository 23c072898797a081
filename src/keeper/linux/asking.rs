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
use super::zones::Zones;
use crate::base::denial::{Denial, Guarantee};
use crate::base::descriptors::open_entry;
use crate::base::entry::Kind;
use crate::base::paths::read_open;
use crate::keeper::channel::{KeeperMessage, MAX_PROPOSED, Verdict};
use crate::keeper::denials::Denials;
use crate::sandbox::linux::plan::Zone;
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
    target: PathBuf,
    proposed: Option<Vec<u8>>,
    /// The call starts over when this closes. Gone once the answer is `once`.
    release: Option<OwnedFd>,
}

/// What `once` allows the call that waited.
pub struct Permit {
    /// Not protected from this call.
    pub path: PathBuf,
    /// Set if the question had a diff. It is made in place of the call, whose arguments another
    /// thread could have changed since they were checked.
    pub save: Option<Save>,
}

/// A save by rename.
pub struct Save {
    pub draft: PathArgument,
    pub target: PathArgument,
    pub flags: i32,
    content: Vec<u8>,
}

impl Asking {
    pub fn new(denials: Denials) -> Self {
        Self { denials, held: HashMap::new(), settled: HashSet::new() }
    }

    /// What makes the call wait, unless it is to be refused now.
    pub fn hold(&mut self, caller: &Caller, denial: &Denial, zones: &Zones) -> Option<Reply> {
        let is_open = self.held.len() < MAX_HELD
            && self.settled.len() < MAX_SETTLED
            && !self.settled.contains(&denial.flag);
        if !is_open || denial.flag.is_empty() || !can_start_over(caller, denial) {
            return None;
        }
        let target = PathBuf::from(&denial.target);
        let proposed = Save::by(caller, &target, zones).map(|save| save.content);
        let copy = proposed.as_ref().map(|content| {
            let mut file = crate::sys::files::scratch("proposed")?;
            file.write_all(content).map(|()| file)
        });
        let (copy, call) = (copy.transpose().ok()?, caller.call.id);
        let (awaited, release) = nix::unistd::pipe2(OFlag::O_CLOEXEC).ok()?;
        let handed = Vec::from_iter(copy.as_ref().map(File::as_fd));
        self.denials.send(&KeeperMessage::Ask { call, denial: denial.clone() }, &handed).ok()?;
        let flag = denial.flag.clone();
        self.held.insert(call, Held { flag, target, proposed, release: Some(release) });
        Some(Reply::Later(awaited))
    }

    pub fn hear(&mut self, call: u64, verdict: Verdict) {
        if verdict == Verdict::Once {
            self.held.entry(call).and_modify(|held| held.release = None);
        } else {
            self.settled.extend(self.held.remove(&call).map(|held| held.flag));
        }
    }

    /// For this very call, if it would still write what was shown.
    pub fn permit(&self, caller: &Caller, zones: &Zones) -> Option<Permit> {
        let held = self.held.get(&caller.call.id).filter(|held| held.release.is_none())?;
        let path = PathBuf::from(held.flag.last()?);
        let Some(shown) = &held.proposed else { return Some(Permit { path, save: None }) };
        let save = Save::by(caller, &held.target, zones).filter(|save| save.content == *shown)?;
        Some(Permit { path, save: Some(save) })
    }

    pub fn forget(&mut self, caller: &Caller) {
        self.held.remove(&caller.call.id);
    }
}

/// A draft is put back when its `close` is refused, and git's work in the tree is rolled back.
fn can_start_over(caller: &Caller, denial: &Denial) -> bool {
    let name = || read_text(caller.processes, &format!("{}/comm", caller.call.thread));
    match denial.guarantee {
        // Git takes a lock even to look at a repository, and does without it.
        Guarantee::Files => denial.action == "read" || !denial.target.ends_with("/index.lock"),
        Guarantee::Protected if caller.call.number == SYS_close => false,
        Guarantee::Protected if name().is_ok_and(|name| name == "git\n") => {
            denial.target.ends_with(".git/config") && denial.action != "change"
        }
        guarantee => guarantee == Guarantee::Protected,
    }
}

impl Save {
    /// The call, if it renames a draft to `target`. The draft has no writer and no other name, and
    /// lies where only the keeper could give it either, so what is read here is what arrives.
    #[allow(non_upper_case_globals)]
    fn by(caller: &Caller, target: &Path, zones: &Zones) -> Option<Self> {
        let entry = |base, index| {
            let argument = PathArgument { base, path: caller.string(index).ok()? };
            argument.has_name().then(|| Resolver::for_reading(caller).entry(&argument).ok())?
        };
        let (from, to, flags) = match caller.call.number {
            SYS_renameat => (entry(caller.int(0), 1)?, entry(caller.int(2), 3)?, 0),
            SYS_renameat2 => (entry(caller.int(0), 1)?, entry(caller.int(2), 3)?, caller.int(4)),
            #[cfg(target_arch = "x86_64")]
            SYS_rename => (entry(AT_FDCWD, 0)?, entry(AT_FDCWD, 1)?, 0),
            _ => return None,
        };
        let is_draft = from.kind() == Some(Kind::File)
            && from.stat.is_some_and(|stat| stat.st_nlink == 1)
            && zones.of(from.path()) == Zone::Supervised
            && to.path() == target;
        let file = is_draft.then(|| open_entry(&from, OFlag::O_RDONLY).ok())??;
        let content =
            has_no_writer(file.as_fd()).then(|| read_open(&file, MAX_PROPOSED).ok())??;
        let real = |path: &Path| PathArgument { base: AT_FDCWD, path: path.into() };
        Some(Self { draft: real(from.path()), target: real(target), flags, content })
    }
}
