//! The keeper's notes on what each of the run's changes left, from which [`Authors`] is built.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use nix::fcntl::OFlag;

use super::authors::{Authors, Claim, Fact, Stamp};
use super::log::Log;
use super::node::{Inode, Node};
use super::open_files::{Claims, OpenFiles, Opening};
use super::tree::{self, Closed};
use crate::base::entry::{Change, Entry};
use crate::sys::handles;
use crate::sys::lease::has_writer;

/// The file is started afresh once this many of its facts are out of date.
const MAX_STALE_FACTS: usize = 20_000;

/// A name that the call in progress may change.
pub struct Target {
    entry: Entry,
    /// What was there before the call.
    old: Option<Node>,
    /// The journal has a record of this very path, so it matters who removes it.
    is_recorded: bool,
    /// What is there is the host's.
    pub is_hosts: bool,
    /// It arrives from where the journal does not follow, with all that it holds.
    pub is_imported: bool,
    had_writer: Option<bool>,
    /// The call is known to have removed this name.
    is_gone: bool,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Written,
    /// An `O_TMPFILE` file gets this name.
    Linked,
    Removed,
    /// Another file is renamed over what is there.
    Replaced,
    /// Its mode, owner, times or attributes change.
    Restamped,
    Other,
}

impl Target {
    pub fn new(change: &Change, entry: &Entry, is_recorded: bool) -> Self {
        let role = match *change {
            Change::Open { flags, .. } if flags.intersects(OFlag::O_ACCMODE) => Role::Written,
            Change::Link { from: None, .. } => Role::Linked,
            Change::Remove { .. } => Role::Removed,
            Change::Metadata { .. } => Role::Restamped,
            Change::Rename { to, exchange: false, .. } if to.path() == entry.path() => {
                Role::Replaced
            }
            _ => Role::Other,
        };
        let (entry, old) = (entry.clone(), entry.stat.as_ref().map(Node::of));
        Self {
            entry,
            old,
            is_recorded,
            is_hosts: false,
            is_imported: false,
            had_writer: None,
            is_gone: false,
            role,
        }
    }
}

#[derive(Default)]
pub struct Tracker {
    pub authors: Authors,
    pub log: Option<Log>,
    /// Applied to `authors`, but not yet in the log.
    unwritten: Vec<Fact>,
    /// Those facts say more than the log's last ones do.
    has_news: bool,
    written: usize,
    open: OpenFiles,
    targets: Vec<Target>,
    /// The call in progress would destroy this file, which the host may have written.
    doubted: Option<Inode>,
    /// The call in progress restamps this file, which the command has open.
    restamped: Option<Inode>,
}

impl Tracker {
    /// Brings the claims up to date, and settles those on the files that are about to change.
    pub fn catch_up(&mut self, change: &Change, inodes: impl Iterator<Item = Inode>) {
        self.end_doubt();
        self.with_open_files(|open, claims| {
            open.catch_up(claims);
            inodes.for_each(|inode| open.decide(inode, claims));
        });
        let destroyed = match *change {
            Change::Open { entry, flags, .. } if flags.contains(OFlag::O_TRUNC) => entry.stat,
            Change::Remove { entry } | Change::Rename { to: entry, exchange: false, .. } => {
                entry.stat
            }
            _ => None,
        };
        self.doubted =
            destroyed.map(|stat| Node::of(&stat).inode).filter(|it| self.open.is_doubtful(*it));
        self.doubted
            .into_iter()
            .for_each(|inode| self.note(Fact::Claim(inode, Some(Claim::Doubtful))));
    }

    pub fn expect(&mut self, mut target: Target) {
        self.end_doubt();
        if let Some(old) = target.old.as_ref().filter(|_| target.role == Role::Restamped)
            && !old.has_other_names()
            && self.open.contains(old.inode)
            && self.authors.claims.get(&old.inode) == Some(&Claim::Open)
            && self.restamped.is_none()
        {
            // Any state of it is the run's already.
            self.restamped = Some(old.inode);
            return;
        }
        let is_new_to_us =
            |old: &Node| !self.authors.is_claimed(old) && !self.open.contains(old.inode);
        if target.role == Role::Written && target.old.as_ref().is_some_and(is_new_to_us) {
            let handle = handles::open(target.entry.folder(), target.entry.name());
            let file = handle.and_then(|handle| handles::reopen(handle.as_fd()));
            target.had_writer = file.ok().and_then(|file| has_writer(file.as_fd()));
        }
        // A removal leaves nothing to claim. It only must not pass for the host's.
        let path = target.entry.path();
        if target.role != Role::Removed || self.authors.occupied.has_within(path) {
            self.note(Fact::Changing(path.into()));
        }
        self.targets.push(target);
    }

    pub fn removed(&mut self, path: &Path) {
        if let Some(target) = self.targets.last_mut() {
            target.is_gone = target.entry.path().as_os_str() == path.as_os_str();
        }
    }

    /// Notes what the expected changes left. `opened` is the descriptor that the command gets.
    /// Returns the files that are new.
    pub fn observe(&mut self, opened: Option<BorrowedFd>) -> Vec<Inode> {
        self.end_doubt();
        let mut created = Vec::new();
        if let Some(inode) = self.restamped.take() {
            self.with_open_files(|open, claims| open.excuse(inode, claims));
            let _ = self.flush_news();
        }
        if self.targets.is_empty() {
            return created;
        }
        let opened = opened.and_then(|file| Some((file, Node::of_open(file).ok()?)));
        let (mut opened, mut is_counted) = (opened.as_ref(), false);
        let targets = std::mem::take(&mut self.targets);
        for target in &targets {
            let entry = &target.entry;
            let now = match opened {
                Some((_, node)) if targets.len() == 1 => Some(node.clone()),
                _ if target.is_gone => None,
                _ => entry.look_again().as_ref().map(Node::of),
            };
            let inode = |node: &Option<Node>| node.as_ref().map(|node| node.inode);
            let loses_name = matches!(target.role, Role::Removed | Role::Replaced);
            if loses_name && inode(&target.old) != inode(&now) {
                target.old.iter().for_each(|old| self.unlinked(old, target.is_hosts));
            }
            let Some(now) = now else { continue };
            if target.old.is_none() && matches!(target.role, Role::Written | Role::Linked) {
                created.push(now.inode);
            }
            if target.is_recorded && !now.is_folder() {
                self.note(Fact::Occupied(entry.path().into()));
            }
            let is_written = |(_, node): &mut &(_, Node)| {
                target.role == Role::Written && node.inode == now.inode
            };
            if let Some((file, _)) = opened.take_if(is_written) {
                let opening = match &target.old {
                    Some(old) => Opening::Existing {
                        hosts: target.is_hosts.then(|| old.clone()),
                        had_writer: target.had_writer,
                    },
                    None => Opening::Created,
                };
                self.opened(now.inode, *file, entry, opening);
                is_counted = true;
            } else if target.old.as_ref().is_some_and(|old| old.is_untouched(&now)) {
                // The call failed, or changed nothing.
            } else if self.open.contains(now.inode) {
                if !is_counted {
                    self.with_open_files(|open, claims| open.excuse(now.inode, claims));
                }
            } else if (target.role == Role::Linked || (target.is_imported && now.is_file()))
                && let Ok(handle) = handles::open(entry.folder(), entry.name())
            {
                self.opened(now.inode, handle.as_fd(), entry, Opening::Unseen);
                self.with_open_files(|open, claims| open.settle(now.inode, claims));
            } else {
                self.left(&now);
                self.open.note_name(now.inode, entry.path());
                if target.is_imported && now.is_folder() {
                    self.claim_below(entry.path());
                }
            }
        }
        if !self.authors.changing.is_empty() {
            self.note(Fact::Changed);
        }
        if is_counted {
            // After an open, the last fact in the log says as much as these do.
            self.has_news = false;
        } else {
            let _ = self.flush();
        }
        created
    }

    /// [`Self::observe`] for one of the call's names. The others are still to change.
    pub fn observe_one(&mut self, path: &Path) -> Vec<Inode> {
        let others = Vec::from_iter(self.targets.extract_if(.., |it| it.entry.path() != path));
        let created = self.observe(None);
        others.iter().for_each(|other| self.note(Fact::Changing(other.entry.path().into())));
        self.targets = others;
        let _ = self.flush_news();
        created
    }

    /// Whether the host is known to have written this file since the run opened it.
    pub fn was_written_by_host(&mut self, inode: Inode) -> bool {
        self.with_open_files(OpenFiles::catch_up);
        matches!(self.authors.claims.get(&inode), Some(Claim::Shared | Claim::Overwritten))
    }

    /// While the command makes no calls.
    pub fn tick(&mut self) {
        self.with_open_files(|open, claims| {
            open.catch_up(claims);
            open.settle_all(claims);
        });
        let _ = self.flush();
    }

    /// Settles who wrote what, but for the files that the command still has open.
    pub fn end_turn(&mut self) -> io::Result<()> {
        self.with_open_files(|open, claims| {
            open.catch_up(claims);
            open.decide_all(claims);
        });
        self.flush()
    }

    pub fn finish(&mut self) {
        self.observe(None);
        self.with_open_files(OpenFiles::finish);
        let _ = self.flush();
    }

    pub fn is_watching(&self, inode: Inode) -> bool {
        self.open.contains(inode)
    }

    pub fn lacked_watch(&self) -> bool {
        self.open.lacked_watch
    }

    /// What cannot be written now is tried again. Until then the log gives the run more, not less.
    pub fn flush(&mut self) -> io::Result<()> {
        if let Some(log) = self.log.as_mut().filter(|_| !self.unwritten.is_empty()) {
            log.append(&self.unwritten)?;
            self.written += self.unwritten.drain(..).count();
            self.has_news = false;
        }
        Ok(())
    }

    pub fn flush_news(&mut self) -> io::Result<()> {
        if self.has_news { self.flush() } else { Ok(()) }
    }

    /// True once each time that the log has outgrown what it says.
    pub fn wants_compacting(&mut self) -> bool {
        let current = self.authors.claims.len() + self.authors.occupied.count();
        let is_due = self.written > MAX_STALE_FACTS + 4 * current;
        if is_due {
            self.written = 0;
        }
        is_due
    }

    /// The doubtful file's bytes are kept by now, or else the call is not made.
    fn end_doubt(&mut self) {
        if let Some(inode) = self.doubted.take() {
            self.note(Fact::Claim(inode, Some(Claim::Open)));
        }
    }

    fn opened(&mut self, inode: Inode, file: BorrowedFd, entry: &Entry, opening: Opening) {
        let claim = self.open.add(inode, file, entry, opening);
        self.note(Fact::Claim(inode, Some(claim)));
    }

    fn left(&mut self, node: &Node) {
        // A file that could not be watched may still be open.
        if !node.is_file() || self.authors.claims.get(&node.inode) != Some(&Claim::Open) {
            self.note(Fact::Claim(node.inode, Some(Claim::Left(Stamp::of(node)))));
        }
    }

    fn unlinked(&mut self, old: &Node, is_hosts: bool) {
        if !old.has_other_names() {
            self.open.forget(old.inode);
            if self.authors.claims.contains_key(&old.inode) {
                self.note(Fact::Claim(old.inode, None));
            }
        } else if !is_hosts && self.authors.claims.get(&old.inode) != Some(&Claim::Open) {
            let mut stamp = Stamp::of(old);
            stamp.touched = None;
            self.note(Fact::Claim(old.inode, Some(Claim::Left(stamp))));
        }
    }

    fn claim_below(&mut self, top: &Path) {
        // What is missed counts as the host's, and so stays.
        let _ = tree::walk(top, Closed::Skip, |folder, name, _| {
            let node = folder.glance(name)?;
            node.iter().for_each(|node| self.left(node));
            Ok(node.is_some_and(|node| node.is_folder()))
        });
    }

    fn with_open_files(&mut self, action: impl FnOnce(&mut OpenFiles, &mut Claims)) {
        let mut claims = Claims::new();
        action(&mut self.open, &mut claims);
        claims.into_iter().for_each(|(inode, claim)| self.note(Fact::Claim(inode, claim)));
    }

    fn note(&mut self, fact: Fact) {
        self.authors.apply(&fact);
        self.unwritten.push(fact);
        self.has_news = true;
    }
}
