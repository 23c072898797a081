//! Which file states are the run's own work. Any other state is the host's: the user's, or that of
//! a program outside the sandbox.
//!
//! The keeper holds these facts in memory and appends them to a file of their own. The supervisor
//! reads that before it keeps anything, and at the end folds the result into the journal's log.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::sys::stat::SFlag;
use serde::{Deserialize, Serialize};

use super::history::History;
use super::log::Log;
use super::node::{Inode, Node, Time};
use crate::base::atomic::{Draft, Durability};
use crate::base::paths::PathSet;

pub const AUTHORS: &str = "authors";

/// Enough of a file's status to tell whether anyone has changed it since.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    mode: u32,
    links: u64,
    size: u64,
    modified: Time,
    /// The change time. `None` after the run removed another name of the file, which moves it.
    pub touched: Option<Time>,
}

impl Stamp {
    pub fn of(node: &Node) -> Self {
        let Node { mode, links, size, modified, touched, .. } = *node;
        Self { mode, links, size, modified, touched: Some(touched) }
    }

    pub fn fits(&self, node: &Node) -> bool {
        // A link that comes or goes moves the change time, and so does the journal itself when it
        // lends the owner's rights to read a locked file.
        let is_explained = self.links != node.links || node.mode & 0o400 == 0;
        let is_untouched = is_explained || self.touched.is_none_or(|time| time == node.touched);
        match node.kind() {
            SFlag::S_IFREG | SFlag::S_IFLNK => {
                (self.mode, self.size, self.modified) == (node.mode, node.size, node.modified)
                    && is_untouched
            }
            // The times of a folder or a FIFO follow from its use.
            kind => SFlag::from_bits_truncate(self.mode as _) & SFlag::S_IFMT == kind,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Claim {
    /// The run left the file in this state.
    Left(Stamp),
    /// The command has the file open for writing, so any state is its own.
    Open,
    /// The host had the file open for writing while the command did.
    Shared,
    /// The host wrote the file after the command had closed it, and before its state was noted.
    Overwritten,
    /// Like `Open`, but it was written while another program had it open, to read or to write.
    Doubtful,
}

/// Variants are stored by position: add new ones at the end.
#[derive(Debug, Serialize, Deserialize)]
pub enum Fact {
    /// A call is about to change this path. If the keeper dies now, whatever is there is the run's.
    Changing(OsString),
    /// The outcome of those calls is on record.
    Changed,
    Claim(Inode, Option<Claim>),
    /// The run left something other than a folder at this path.
    Occupied(OsString),
}

#[derive(Default)]
pub struct Authors {
    pub claims: HashMap<Inode, Claim>,
    pub changing: Vec<PathBuf>,
    /// If one of these is missing, the host removed it.
    pub occupied: PathSet,
}

impl Authors {
    pub fn apply(&mut self, fact: &Fact) {
        match fact {
            Fact::Changing(path) => {
                let path = PathBuf::from(path);
                self.occupied.within(&path).iter().for_each(|path| _ = self.occupied.remove(path));
                self.changing.push(path);
            }
            Fact::Changed => self.changing.clear(),
            Fact::Claim(inode, Some(claim)) => _ = self.claims.insert(*inode, *claim),
            Fact::Claim(inode, None) => _ = self.claims.remove(inode),
            Fact::Occupied(path) => _ = self.occupied.insert(path.as_ref()),
        }
    }

    /// Whether the run's last change to this file gave this state.
    pub fn is_claimed(&self, node: &Node) -> bool {
        match self.claims.get(&node.inode) {
            Some(Claim::Left(stamp)) => stamp.fits(node),
            Some(Claim::Open) => true,
            Some(Claim::Shared | Claim::Overwritten | Claim::Doubtful) | None => false,
        }
    }

    pub fn is_doubtful(&self, node: &Node) -> bool {
        self.claims.get(&node.inode) == Some(&Claim::Doubtful)
    }

    /// For a node at a path that is on record: neither the run's work nor what the run found.
    pub fn is_hosts(&self, node: &Node, history: &History) -> bool {
        let is_as_found = || history.found.get(&node.inode).is_some_and(|stamp| stamp.fits(node));
        !self.is_claimed(node) && !is_as_found()
    }

    /// A keeper that was killed in the middle of a call could not say what that left.
    pub fn claim_unfinished(&mut self, nodes: &BTreeMap<OsString, Node>) {
        let left = self.changing.iter().filter_map(|path| nodes.get(path.as_os_str()));
        let unclaimed: Vec<_> = left.filter(|node| !self.is_claimed(node)).collect();
        self.claims.extend(unclaimed.iter().map(|node| (node.inode, Claim::Open)));
    }

    /// The fewest facts that say the same.
    fn facts(&self) -> Vec<Fact> {
        let changing = self.changing.iter().map(|path| Fact::Changing(path.into()));
        let claims = self.claims.iter().map(|(inode, claim)| Fact::Claim(*inode, Some(*claim)));
        let occupied = self.occupied.iter().map(|path| Fact::Occupied(path.into()));
        changing.chain(claims).chain(occupied).collect()
    }
}

/// The supervisor's view of the keeper's file.
pub struct AuthorsFile {
    log: Log,
    authors: Authors,
}

impl AuthorsFile {
    /// `None` in a journal for which no keeper told the run's changes from the host's.
    pub fn open(folder: &Path) -> io::Result<Option<Self>> {
        match File::open(folder.join(AUTHORS)) {
            Ok(file) => Ok(Some(Self::reading(file))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Starts the file afresh with what `authors` holds. With it comes the keeper's end, which is
    /// locked for as long as the keeper lives.
    pub fn create(folder: &Path, authors: &Authors) -> io::Result<(Self, File)> {
        let directory = File::open(folder)?;
        let (draft, file) = Draft::create(directory.as_fd(), OFlag::O_APPEND)?;
        let mut log = Log::new(file);
        log.file.lock()?;
        log.append(&authors.facts())?;
        let ours = Self::reading(File::open(folder.join(draft.name()))?);
        draft.commit(&log.file, AUTHORS.as_ref(), Durability::Kill)?;
        Ok((ours, log.file))
    }

    fn reading(file: File) -> Self {
        Self { log: Log::new(file), authors: Authors::default() }
    }

    pub fn catch_up(&mut self) -> io::Result<&mut Authors> {
        self.log.catch_up(|fact| self.authors.apply(&fact))?;
        Ok(&mut self.authors)
    }

    /// For a keeper that is gone. The file keeps its time, which tells when the run ended.
    pub fn add_claim(&self, folder: &Path, node: &Node) -> io::Result<()> {
        let ended = self.last_written()?;
        let mut log = Log::new(File::options().read(true).write(true).open(folder.join(AUTHORS))?);
        log.catch_up(|_: Fact| {})?;
        log.drop_torn_tail()?;
        let added = log.append(&[Fact::Claim(node.inode, Some(Claim::Left(Stamp::of(node))))]);
        log.file.set_modified(ended).and(added)
    }

    pub fn keeper_lives(&self) -> bool {
        self.log.file.try_lock_shared().is_err()
    }

    pub fn last_written(&self) -> io::Result<std::time::SystemTime> {
        self.log.file.metadata()?.modified()
    }
}
